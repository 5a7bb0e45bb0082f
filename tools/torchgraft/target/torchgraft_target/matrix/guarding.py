"""Keeps a variant from taking all the machine's time or memory while the CPU computes it."""

import contextlib
import resource
import signal
import time
from collections.abc import Iterator
from pathlib import Path

# Seconds of the processor: for one kernel, and for all the Python around it, which may import much.
_KERNEL_SECONDS, _SECONDS, _TICK = 1.0, 20.0, 0.1
_ROOM = 1 << 30  # bytes


def _data_size() -> int:
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    return 1 << 40


@contextlib.contextmanager
def within_bounds() -> Iterator[None]:
    """Makes a huge allocation raise an error, and ends the process if a kernel takes too long.

    An op may read a large value as a size or as a count, and no Python code can interrupt a kernel.
    """
    deadline = time.process_time() + _SECONDS

    def postpone_death(*_: object) -> None:
        if time.process_time() < deadline:
            signal.setitimer(signal.ITIMER_VIRTUAL, _KERNEL_SECONDS)

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_data_size() + _ROOM, hard))
    signal.signal(signal.SIGPROF, postpone_death)  # Python calls it only between two kernels
    signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
    postpone_death()
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
