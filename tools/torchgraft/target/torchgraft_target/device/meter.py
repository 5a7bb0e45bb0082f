"""Measures whether a test used the device."""

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from typing import IO

from .device import Device


class Meter:
    """Tells whether a test used the device, by its ops.

    The backend's own counters, where it has any, also show kernels that go round the dispatcher.
    """

    def __init__(self, device: Device, recorded_uses: Callable[[], int | None]) -> None:
        self._device, self._recorded_uses = device, recorded_uses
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
        if self._device.type == "cpu":
            return None
        if "torch" not in sys.modules:
            return 0
        counts = [n for n in (self._recorded_uses(), self._device.activity()) if n is not None]
        return sum(counts) if counts else None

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
