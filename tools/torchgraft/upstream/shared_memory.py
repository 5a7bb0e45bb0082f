"""Removes what a target interpreter leaves in /dev/shm."""

import contextlib
import os
from pathlib import Path

# The clock of files is coarser than Python's.
_TICK = 1.0


def remove_openmp_marks(since: float) -> None:
    """LLVM's OpenMP keeps a file for each process, and removes it only on an orderly exit.

    Workers are forks, or are killed, so they never have one. Older files are not ours.
    """
    for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"):
        has_ended = not Path("/proc", file.name.split("_")[-2]).exists()
        with contextlib.suppress(OSError):
            if has_ended and file.stat().st_mtime > since - _TICK:
                file.unlink()
