"""Lets the worker see that a process which a test has started, such as a rank, used the device."""

import contextlib
import ctypes
import mmap
import os
from pathlib import Path

from .native import library

_VARIABLE = "TORCHGRAFT_USE_MARK"  # a file of one byte, which the worker reads
_mappings: list[mmap.mmap] = []


def register() -> None:
    # The file is gone if the worker has ended before this process.
    with contextlib.suppress(KeyError, OSError, ValueError):
        with Path(os.environ[_VARIABLE]).open("r+b") as file:
            _mappings.append(mmap.mmap(file.fileno(), 1))
        library.sim_mark_use_at(ctypes.byref(ctypes.c_char.from_buffer(_mappings[0])))
