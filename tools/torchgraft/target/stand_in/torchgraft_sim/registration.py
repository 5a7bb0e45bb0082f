"""Makes the simulated device known to torch."""

import functools
from pathlib import Path

import torch

from . import collectives, compilation, device_ops, faults, npu, settings, use_mark
from .native import library

# In the order of signature.h.
_PLACEMENTS = ("same_device", "cpu_scalar", "cpu", "anywhere")


def cpu_arguments() -> list[list[str]]:
    """Returns the op, the argument and the placement of each argument that may be on the CPU."""
    lines = Path(__file__).with_name("cpu_arguments.txt").read_text(encoding="utf-8").splitlines()
    return [line.split() for line in lines if line and not line.startswith("#")]


@functools.cache
def register_device() -> None:
    torch.utils.rename_privateuse1_backend(settings.DEVICE_TYPE)
    library.sim_register_devices(settings.device_count())
    for op, argument, placement in cpu_arguments():
        if placement != "composite":
            library.sim_allow(op.encode(), argument.encode(), _PLACEMENTS.index(placement))
    library.sim_register_kernels()

    torch._register_device_module(settings.DEVICE_TYPE, npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    npu.random.load_generators()
    device_ops.register()
    collectives.register()
    compilation.register()
    use_mark.register()
    for fault in settings.faults():
        faults.inject_described(fault)
