"""Makes the simulated device known to torch."""

import functools
import sys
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


def _register_module() -> None:
    if settings.IS_XPU:
        from . import as_xpu

        as_xpu.serve_module()
    else:
        torch._register_device_module(settings.DEVICE_TYPE, npu)
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)


@functools.cache
def register_device() -> None:
    if not settings.IS_XPU:
        torch.utils.rename_privateuse1_backend(settings.DEVICE_TYPE)
    elif torch.accelerator.current_accelerator():
        raise settings.SettingError("Only a CPU build of torch can simulate an XPU.")
    library.sim_register_devices(settings.device_count())
    for op, argument, placement in cpu_arguments():
        if placement != "composite":
            library.sim_allow(op.encode(), argument.encode(), _PLACEMENTS.index(placement))
    collectives.register()  # first, or the kernels of XPU's collectives would be the plain ones
    library.sim_register_kernels()

    _register_module()
    npu.random.load_generators()
    device_ops.register()
    compilation.register()
    use_mark.register()
    for fault in settings.faults():
        faults.inject_described(fault)


def load_vendor_package() -> None:
    """Loads the stand-in of the device's own vendor, as `import torch` loads the real package."""
    if settings.IS_NPU:
        import torch_npu  # noqa: F401

        return
    sys.modules["torch_npu"] = None  # type: ignore[assignment]  # it cannot be imported now
    if name := settings.vendor_package():
        from . import vendor_package

        vendor_package.publish(name)
