"""Runs work in a child, since a kernel may crash or hang on inputs that were guessed."""

from __future__ import annotations

import gc
import json
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

_SECONDS = 120
# A docstring's example may download and run code, as those of torch.hub do.
_REFUSED = ("socket.connect", "socket.getaddrinfo", "socket.bind", "os.system")


class Died(Exception):
    pass


def _refuse_network(event: str, arguments: object) -> None:
    if event in _REFUSED:
        raise PermissionError(f"{event} is not allowed while inputs are tried")


def restart_clock() -> None:
    signal.alarm(_SECONDS)


def isolated(work: Callable[[], Any]) -> Any:
    """What `work` returns, through JSON. Raises Died if it does not return."""
    gc.freeze()  # or the child's first collection would copy every page
    with tempfile.TemporaryFile("w+") as answer:
        if not (child := os.fork()):
            try:
                restart_clock()
                sys.addaudithook(_refuse_network)
                warnings.simplefilter("ignore")
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                try:
                    outcome = {"value": work()}
                except Exception as error:
                    outcome = {"error": f"{type(error).__name__}: {error}"}
                answer.write(json.dumps(outcome))
                answer.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        text = answer.read()
    if status or not text:
        raise Died("it takes too long" if status == -signal.SIGALRM else "it crashes the process")
    if "error" in (outcome := json.loads(text)):
        raise Died(outcome["error"])
    return outcome["value"]
