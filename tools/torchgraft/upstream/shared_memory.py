"""Removes what a target interpreter leaves in /dev/shm."""

import contextlib
import os
import re
from pathlib import Path

# The clock of files is coarser than Python's.
_TICK = 0.02
_FOLDER = Path("/dev/shm")
_MARK = re.compile(rf"__KMP_REGISTERED_LIB_(\d+)_{os.getuid()}")


def remove_openmp_marks(since: float) -> None:
    """LLVM's OpenMP keeps a file for each process, and removes it only on an orderly exit.

    Workers are forks, or are killed, so they never have one. Older files are not ours.
    """
    began = since - _TICK
    if not _FOLDER.is_dir() or _FOLDER.stat().st_mtime < began:
        return
    with os.scandir(_FOLDER) as entries:  # there may be thousands, which others have left
        for entry in entries:
            if mark := _MARK.fullmatch(entry.name):
                with contextlib.suppress(OSError):
                    if entry.stat().st_mtime > began and not Path("/proc", mark[1]).exists():
                        Path(entry).unlink()
