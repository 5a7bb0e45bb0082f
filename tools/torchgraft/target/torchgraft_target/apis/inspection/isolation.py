"""Runs work in a child, since a call may crash, hang, or change the process for good."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from ...encoding import decode, encode
from ...processes import keep_simulated_device, restart_clock, run_in_child
from .confinement import confine

Value = TypeVar("Value")

_SECONDS = 120
_MOST_DEATHS = 3
# Torch imports parts of these at their first use, which takes seconds in every child that does.
_LAZY = ("torch.", "sympy", "unittest")


class Died(Exception):
    """The work raised an error, crashed its process, or took too long."""


def _work_in_child(work: Callable[[], Any], scratch: Path) -> Iterator[object]:
    os.setpgid(0, 0)
    keep_simulated_device()
    known = set(sys.modules)
    confine(scratch)
    warnings.simplefilter("ignore")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        outcome = {"value": work()}
    except Exception as error:
        outcome = {"error": f"{type(error).__name__}: {error}"}
    outcome["imported"] = [n for n in sys.modules if n not in known and n.startswith(_LAZY)]
    yield outcome


def isolated(work: Callable[[], Value], seconds: float = _SECONDS, warms_up: bool = True) -> Value:
    """Returns what `work` does, which must be a message or plain. Raises Died if it does not return.

    With `warms_up`, this process imports the slow modules that the child needed.
    """
    gc.freeze()  # or the child's first collection would copy every page
    with tempfile.TemporaryDirectory() as scratch:
        end = run_in_child(lambda: _work_in_child(work, Path(scratch)), seconds)
    if not (outcome := end.answer):
        raise Died("it crashes the process" if end.in_time else "it takes too long")
    for name in outcome["imported"] if warms_up else ():
        with contextlib.suppress(Exception):  # not all that is listed there can be imported
            importlib.import_module(name)
    if "error" in outcome:
        raise Died(outcome["error"])
    return cast(Value, outcome["value"])


def each_isolated(jobs: Sequence[Callable[[], tuple[Any, bool]]], seconds: float) -> list[Any]:
    """Returns the value of each job, or None if it dies. Forks are slow, so jobs share a child.

    A job also returns whether it left the process as it was. If not, the next gets a new child.
    """
    values: list[Any] = []

    def work(file: Any) -> None:
        for job in jobs[len(values) :]:
            restart_clock()
            signal.setitimer(signal.ITIMER_PROF, seconds / 2)  # a busy machine gets more time
            value, is_clean = job()
            print(encode(value), file=file, flush=True)
            if not is_clean:
                return

    deaths = 0
    while len(values) < len(jobs) and deaths < _MOST_DEATHS:
        with tempfile.TemporaryFile("w+") as file:
            try:
                isolated(partial(work, file), seconds)
            except Died:
                deaths += 1
                print("null", file=file)
            file.seek(0)
            values += map(decode, file)
    return [*values, *[None] * len(jobs)][: len(jobs)]
