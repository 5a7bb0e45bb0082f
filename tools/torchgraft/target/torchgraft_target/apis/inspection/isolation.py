"""Runs work in a child, since a call may crash, hang, or change the process for good."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from torchgraft_target.apis.inspection.confinement import confine, own_children

_SECONDS = 120
# Torch imports these at their first use, which takes seconds in every child that does.
_LAZY = ("torch._dynamo", "torch._inductor", "torch.fx.experimental", "torch.export", "sympy")
_heartbeats: list[int] = []


class Died(Exception):
    pass


def restart_clock() -> None:
    for pipe in _heartbeats[-1:]:
        os.write(pipe, b".")


def _work_in_child(work: Callable[[], Any], scratch: Path, answer: IO[str]) -> None:
    os.setpgid(0, 0)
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
    answer.write(json.dumps(outcome))
    answer.flush()


def _ends_in_time(heartbeat: int, seconds: float) -> bool:
    """The parent keeps the time, as a call may catch any alarm of its own process."""
    while select.select([heartbeat], [], [], seconds)[0]:
        if os.read(heartbeat, 4096)[-1:] != b".":
            return True
    return False


def isolated(work: Callable[[], Any], seconds: float = _SECONDS, warms_up: bool = True) -> Any:
    """What `work` returns, through JSON. Raises Died if it does not return.

    With `warms_up`, this process imports the slow modules that the child needed.
    """
    gc.freeze()  # or the child's first collection would copy every page
    heard, beat = os.pipe()
    with tempfile.TemporaryFile("w+") as answer, tempfile.TemporaryDirectory() as scratch:
        if not (child := os.fork()):
            try:
                _heartbeats.append(beat)
                _work_in_child(work, Path(scratch), answer)
                os.write(beat, b"!")
            finally:
                os._exit(0)
        os.close(beat)
        in_time = _ends_in_time(heard, seconds)
        os.close(heard)
        own_children.add(child)
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        answer.seek(0)
        text = answer.read()
    if not (in_time and text):
        raise Died("it crashes the process" if in_time else "it takes too long")
    outcome = json.loads(text)
    for name in outcome["imported"] if warms_up else ():
        importlib.import_module(name)
    if "error" in outcome:
        raise Died(outcome["error"])
    return outcome["value"]
