"""Keeps a variant from taking all the machine's time or memory while the CPU computes it."""

import contextlib
import resource
import signal
from collections.abc import Iterator
from pathlib import Path

_SECONDS = 4.0  # of the processor
_ROOM = 1 << 30  # bytes


def _data_size() -> int:
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    return 1 << 40


@contextlib.contextmanager
def within_bounds() -> Iterator[None]:
    """Makes a huge allocation raise an error, and ends the process if it computes too long.

    An op may read a large value as a size or as a count, and no Python code can interrupt a kernel.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_data_size() + _ROOM, hard))
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
