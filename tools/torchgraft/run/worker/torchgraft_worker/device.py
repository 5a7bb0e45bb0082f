"""What a worker asks of the accelerator."""

from __future__ import annotations

import contextlib
import importlib
import resource
import sys
from typing import Any

from .channel import Message


def _accelerator() -> str:
    import torch

    found = torch.accelerator.current_accelerator(check_available=True)
    return str(found.type) if found else "cpu"


def probe(device_type: str) -> str:
    """A small sum on the device. A poisoned device gives another answer than a sound one."""
    try:
        import torch

        values = torch.ones(8, dtype=torch.float32, device=device_type)
        return repr((values + values).sum().item())
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:200]}"


def describe(settings: Message) -> Message:
    import torch

    needs_import = _accelerator() != settings["device_type"] and bool(settings["vendor_import"])
    if settings["vendor_import"] and settings["device_type"] == "cpu":
        needs_import = True  # no missing device would show that it failed
        importlib.import_module(settings["vendor_import"])
    elif needs_import:
        with contextlib.suppress(ImportError):
            importlib.import_module(settings["vendor_import"])
    device_type = _accelerator()
    module = torch.get_device_module(device_type)
    named = hasattr(module, "get_device_name")
    return {
        "device_type": device_type,
        "name": module.get_device_name() if named else "",
        "count": module.device_count(),
        "torch": str(torch.__version__),
        "needs_import": needs_import,
        "probe": probe(device_type),
    }


class Meter:
    """Tells whether a test used the device, by counters that cost the test nothing."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type

    def _count(self) -> int | None:
        if self._device_type == "cpu":
            return None
        module: Any = getattr(sys.modules.get("torch"), self._device_type, None)
        try:
            if hasattr(module, "kernel_launches"):
                return int(module.kernel_launches())
            if module is None or not module.is_initialized():
                return 0
            devices = range(module.device_count())
            return sum(module.memory_stats(i).get("allocation.all.allocated", 0) for i in devices)
        except Exception:
            return None

    def read(self) -> tuple[int | None, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return self._count(), children.ru_utime + children.ru_stime

    def used_since(self, reading: tuple[int | None, float]) -> bool | None:
        (before, child_time), (after, later_child_time) = reading, self.read()
        if before is None or after is None:
            return None
        if after != before:
            return True
        # A child that ran long enough to import torch may have used the device unseen.
        return None if later_child_time - child_time > 0.3 or _has_workers() else False


def _has_workers() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.active_children())
