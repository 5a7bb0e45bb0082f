"""Runs code in a child process, which may crash or spoil its device, and says how that ended."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchgraft_target.device.probe import probe
from torchgraft_target.processes import keep_simulated_device

_START_SECONDS = 120
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_SERVER = f"import sys; sys.path[0] = sys.argv[1]; import {__name__} as trial; trial.serve()"

# It does all that must succeed, and returns the step that is on trial.
Prepare = Callable[[], Callable[[], object]]


@dataclass(frozen=True)
class Terms:
    device: str
    probes: bool  # the device is probed before and after
    seconds: int  # for the step, each time
    repeats: int = 1


@dataclass
class Ending:
    obstacle: str = ""  # why the step was never tried
    status: int | None = None  # if the process died in the step
    errors: list[str] = field(default_factory=list)  # of each time that it raised one
    problem: str = ""  # with the device, afterwards


def described(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:500]}"


def wait_for(device: str) -> None:
    """A backend with no such function has no kernels that run in the background."""
    import torch

    getattr(torch.get_device_module(device), "synchronize", lambda: None)()


def _try(prepare: Prepare, terms: Terms, report: Callable[[Ending], None]) -> None:
    signal.alarm(_START_SECONDS)
    try:
        step = prepare()
        wait_for(terms.device)
    except Exception as error:
        report(Ending(obstacle=described(error)))
        return
    if terms.probes and (problem := probe(terms.device, every_device=False)):
        report(Ending(obstacle=problem))
        return
    report(Ending(status=0))
    ending = Ending()
    for _ in range(terms.repeats):
        signal.alarm(terms.seconds)
        try:
            step()
        except Exception as error:
            ending.errors.append(described(error))
    ending.problem = probe(terms.device, every_device=False) if terms.probes else ""
    report(ending)


def in_fork(prepare: Prepare, terms: Terms) -> Ending:
    import torch

    with tempfile.TemporaryFile("w+") as notes:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that this process has threads
            child = os.fork()
        if not child:
            try:
                keep_simulated_device()
                faulthandler.disable()
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                torch.set_num_threads(1)  # the parent's threads are not here
                _try(
                    prepare, terms, lambda it: print(json.dumps(asdict(it)), file=notes, flush=True)
                )
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        notes.seek(0)
        lines = notes.readlines()
    if not lines:
        return Ending(obstacle=f"the process ended with status {status} before it came to the call")
    ending = Ending(**json.loads(lines[-1]))
    if ending.status is not None:
        ending.status = status
    return ending


def _prepare_script(script: str, on_cpu_first: bool, loads_backend: bool) -> Callable[[], object]:
    import torch

    if loads_backend:
        del os.environ[_AUTOLOAD]
        torch._import_device_backends()
    definitions, _, check = script.rpartition("\n\n\n")
    names: dict[str, Any] = {}
    exec(definitions, names)
    if on_cpu_first:
        names["call"]("cpu")
    return lambda: exec(check, names)


def serve() -> None:
    """Runs each script in a fork. Only the forks load a backend, which may not survive one."""
    del sys.path[0]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    loads_backend = os.environ.get(_AUTOLOAD, "1") == "1"
    os.environ[_AUTOLOAD] = "0"
    for line in sys.stdin:
        script, on_cpu_first, terms = json.loads(line)
        if "autograd" in script:  # or each fork would take a second to import it
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
        prepare = functools.partial(_prepare_script, script, on_cpu_first, loads_backend)
        print(json.dumps(asdict(in_fork(prepare, Terms(**terms)))), file=answers, flush=True)


@functools.cache
def _server() -> subprocess.Popen[str]:
    """It ends with the worker, whose family the host kills."""
    command = [sys.executable, "-c", _SERVER, str(Path(__file__).parents[2])]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)


def in_new_process(script: str, on_cpu_first: bool, terms: Terms) -> Ending:
    """Nothing that a test has set or imported is there. The script's last part is the step."""
    if _server().poll() is not None:
        _server.cache_clear()
    server = _server()
    assert server.stdin
    assert server.stdout
    print(json.dumps([script, on_cpu_first, asdict(terms)]), file=server.stdin, flush=True)
    if answer := server.stdout.readline():
        return Ending(**json.loads(answer))
    return Ending(obstacle=f"a new interpreter ended with status {server.wait()}")
