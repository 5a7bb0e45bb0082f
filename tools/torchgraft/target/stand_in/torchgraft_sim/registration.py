"""Makes the simulated device known to torch."""

import functools

import torch

from . import collectives, compilation, device_ops, faults, npu, settings, use_mark
from .cpu_arguments import CPU_ARGUMENTS
from .native import library


@functools.cache
def register_device() -> None:
    torch.utils.rename_privateuse1_backend(settings.DEVICE_TYPE)
    library.sim_register_devices(settings.device_count())
    for placement, ops in CPU_ARGUMENTS.items():
        for op, arguments in ops.items():
            for argument in arguments:
                library.sim_allow(op.encode(), argument.encode(), int(placement))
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
