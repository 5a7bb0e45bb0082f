"""Forks children, keeps their time, and ends all that they leave behind."""

import contextlib
import ctypes
import os
import resource
import select
import signal
import struct
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .encoding import decode, encode

_PR_SET_CHILD_SUBREAPER = 36
# A child writes these to its parent: the seconds for its next step, or one of two signs.
_TIME, _SAME_TIME, _FINISHED = struct.Struct("d"), 0, -1

_clocks: list[int] = []  # the pipe to each ancestor that keeps time, the parent's last
own_children: set[int] = set()  # the only other processes that a confined one may signal


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # a test may have closed it
            stream.flush()


def exit_after(work: Callable[[], object]) -> NoReturn:
    status = 0
    try:
        work()
    except BaseException:
        traceback.print_exc()
        status = 70
    finally:
        flush_output()
        os._exit(status)


def fork(work: Callable[[], object]) -> int:
    """Starts `work` in a child, which ends with it, and returns the child's pid."""
    flush_output()  # or the child would write it again
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that this process has threads
        child = os.fork()
    return child or exit_after(work)


@dataclass(frozen=True)
class ChildEnd:
    answer: Any  # the last that the child gave, or None
    status: int
    in_time: bool


def restart_clock(seconds: float = _SAME_TIME) -> None:
    """Gives the next step in a child of `run_in_child` its own time."""
    for pipe in _clocks[-1:]:
        os.write(pipe, _TIME.pack(seconds))


def _ends_in_time(clock: int, seconds: float) -> bool:
    # The parent keeps the time, as a call may catch any alarm of its own process.
    waiting = select.poll()
    waiting.register(clock, select.POLLIN)
    while waiting.poll(seconds * 1000):
        data = os.read(clock, _TIME.size)
        if not data or (asked := _TIME.unpack(data)[0]) == _FINISHED:
            return True
        seconds = asked or seconds
    return False


def run_in_child(answers: Callable[[], Iterable[object]], seconds: float) -> ChildEnd:
    """Runs code that may crash or hang. It yields what is known, before each step that may."""
    clock, to_parent = os.pipe()
    with tempfile.TemporaryFile("w+") as file:

        def work() -> None:
            _clocks.append(to_parent)
            for answer in answers():
                print(encode(answer), file=file, flush=True)
            restart_clock(_FINISHED)

        child = fork(work)
        os.close(to_parent)
        in_time = _ends_in_time(clock, seconds)
        os.close(clock)
        own_children.add(child)
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        file.seek(0)
        lines = file.readlines()
    return ChildEnd(decode(lines[-1]) if lines else None, status, in_time)


def adopt_orphans() -> None:
    """Makes a test's daemons children of this process, where it can find them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def keep_simulated_device() -> None:
    """Lets the simulator go on in a child of our own, though it refuses the forks of a test."""
    if native := sys.modules.get("torchgraft_sim.native"):
        native.library.sim_survive_fork()


def peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            # The name in brackets may hold anything.
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def kill_all(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            # Killing a child hands its own children to this process.
            for pid in _children():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os.waitpid(-1, 0)
