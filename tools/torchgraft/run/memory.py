"""Limits and measures the memory of a worker."""

import contextlib

import psutil

from torchgraft.workspace.machine import memory_limits

# Finding a process's children reads all of /proc.
_SECONDS_BETWEEN_COUNTS = 0.5


def default_memory_limit(jobs: int) -> int:
    """Returns an even share, but 8 GB where the machine has it: few tests need much at the same time."""
    usable = 0.8 * min([psutil.virtual_memory().total, *memory_limits()])
    return int(max(usable / jobs, min(8 * 2**30, usable)))


class MemoryWatch:
    """Measures a worker together with the processes that it has started."""

    def __init__(self, worker: psutil.Process, limit: int, now: float) -> None:
        self.worker, self._limit, self._counted = worker, limit, now
        self.family: list[psutil.Process] = []

    def excess(self, used: int) -> str:
        """Returns what to say if that is too much, or nothing."""
        if used <= self._limit:
            return ""
        return f"over the memory limit: {used / 2**30:.2f} of {self._limit / 2**30:.2f} GB"

    def used(self, now: float) -> int:
        used = 0
        with contextlib.suppress(psutil.Error):
            if now - self._counted > _SECONDS_BETWEEN_COUNTS:
                self.family, self._counted = self.worker.children(recursive=True), now
            used = self.worker.memory_info().rss
        if used and self.family and self.excess(used + self._sum_of_family("rss")):
            # Forked children share most pages. Their own are slow to count, so only now.
            return used + self._sum_of_family("uss")
        return used

    def _sum_of_family(self, measure: str) -> int:
        total = 0
        for process in self.family:
            with contextlib.suppress(psutil.Error):
                sizes = process.memory_info() if measure == "rss" else process.memory_full_info()
                total += getattr(sizes, measure)
        return total
