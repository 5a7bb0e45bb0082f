"""Runs work in a child, since a call may crash, hang, or change the process for good."""

import gc
import importlib
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from ...processes import keep_simulated_device, run_in_child
from .confinement import confine

Value = TypeVar("Value")

_SECONDS = 120
# Torch imports these at their first use, which takes seconds in every child that does.
_LAZY = ("torch._dynamo", "torch._inductor", "torch.fx.experimental", "torch.export", "sympy")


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
    outcome["imported"] = [name for name in _LAZY if name in sys.modules.keys() - known]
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
        importlib.import_module(name)
    if "error" in outcome:
        raise Died(outcome["error"])
    return cast(Value, outcome["value"])
