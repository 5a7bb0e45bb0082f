"""Finds out which device the interpreter has, and whether it is sound."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

import torch

from ..messages import Device, Probing, Settings
from .probe import probe
from .recorder import load_problem


def _accelerator() -> str:
    found = torch.accelerator.current_accelerator(check_available=True)
    return str(found.type) if found else "cpu"


def describe(settings: Settings, probes: bool) -> Iterator[Device | Probing]:
    """Yields the device each time that more is known, since a bad card may hang the next step."""
    needs_import = _accelerator() != settings.device_type and bool(settings.vendor_import)
    if settings.vendor_import and settings.device_type == "cpu":
        needs_import = True  # no missing device would show that it failed
        importlib.import_module(settings.vendor_import)
    elif needs_import:
        with contextlib.suppress(ImportError):
            importlib.import_module(settings.vendor_import)
    device_type = _accelerator()
    module = torch.get_device_module(device_type)
    device = Device(
        device_type,
        module.device_count(),
        torch=str(torch.__version__),
        needs_import=needs_import,
        simulated=hasattr(module, "kernel_launches"),
        recorder_problem=settings.recorder and load_problem(settings.recorder),
    )
    if vendor := sys.modules.get(settings.vendor_import):
        device.vendor = f"{vendor.__name__} {getattr(vendor, '__version__', '')}".strip()
    yield device
    if probes and device_type == settings.device_type != "cpu":
        yield Probing()
        with contextlib.suppress(Exception):  # the probe reports a device that does not answer
            device.name = module.get_device_name()
        yield device
        device.problem = probe(device_type, every_device=True)
        yield device
