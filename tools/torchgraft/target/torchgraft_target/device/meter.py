"""Measures whether a test used the device."""

import os
import resource
import sys
import tempfile
from typing import IO, Any

# Counters of memory_stats() that only grow. CUDA and the NPU have both, XPU only the second.
_CUMULATIVE = ("allocation.all.allocated", "allocated_bytes.all.allocated")
# The same of host_memory_stats(), in older and in newer releases.
_CUMULATIVE_PINNED = ("allocated_bytes.allocated", "active_requests.allocated")


def _allocations(module: Any) -> int | None:
    if not module.is_initialized():
        return 0
    stats = [module.memory_stats(index) for index in range(module.device_count())]
    key = next((key for key in _CUMULATIVE if any(key in each for each in stats)), None)
    pinned: dict[str, int] = getattr(module, "host_memory_stats", dict)()
    pinnings = sum(pinned.get(each, 0) for each in _CUMULATIVE_PINNED)
    return pinnings + sum(each.get(key, 0) for each in stats) if key else None


class Meter:
    """Tells whether a test used the device, by counters that cost the test nothing."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type
        self._mark: IO[bytes] | None = None

    def _take_mark(self) -> bool:
        """Returns whether a new interpreter has used the simulated device since the last call."""
        if not self._mark:
            self._mark = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  it lives as long as we do
            os.environ["TORCHGRAFT_USE_MARK"] = f"/proc/{os.getpid()}/fd/{self._mark.fileno()}"
        was_set = os.pread(self._mark.fileno(), 1, 0) == b"\1"
        os.pwrite(self._mark.fileno(), b"\0", 0)
        return was_set

    def _count(self) -> int | None:
        if self._device_type == "cpu":
            return None
        if "torch" not in sys.modules:
            return 0
        try:
            module: Any = getattr(sys.modules["torch"], self._device_type)
            if hasattr(module, "kernel_launches"):
                return int(module.kernel_launches())
            return _allocations(module)
        except Exception:
            return None

    @property
    def is_blind(self) -> bool:
        return self._count() is None

    def read(self) -> tuple[int | None, float]:
        self._take_mark()
        return self._count(), _time_of_children()

    def saw_a_child(self, reading: tuple[int | None, float]) -> bool:
        """Returns whether a child ran long enough to import torch, and so to use the device unseen."""
        return _time_of_children() - reading[1] > 0.3 or _has_workers()

    def used_since(self, reading: tuple[int | None, float]) -> bool | None:
        if self._take_mark():
            return True
        before, after = reading[0], self._count()
        if before is None or after is None:
            return None
        if after != before:
            return True
        return None if self.saw_a_child(reading) else False


def _time_of_children() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return children.ru_utime + children.ru_stime


def _has_workers() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.active_children())
