"""Runs code in a child process, which may crash or spoil its device, and says how that ended."""

import faulthandler
import functools
import importlib
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..device import Device
from ..encoding import Message, decode, encode
from ..errors import described
from ..processes import keep_simulated_device, restart_clock, run_in_child

_START_SECONDS, _SLOW_START = 120, 1.5
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_SERVER = f"import sys; sys.path[0] = sys.argv[1]; import {__name__} as trial; trial.serve()"

# It does all that must succeed, and returns the step that is on trial.
Prepare = Callable[[], Callable[[], object]]


@dataclass(frozen=True)
class TrialSettings(Message):
    device: str
    probes: bool  # the device is probed before and after
    seconds: int  # for the step, each time
    repeats: int = 1


@dataclass
class TrialEnd(Message):
    obstacle: str = ""  # why the step was never tried
    status: int | None = None  # if the process died in the step
    hangs: bool = False  # it was killed for that
    errors: list[str] = field(default_factory=list)  # of each time that it raised one
    problem: str = ""  # with the device, afterwards


def _try(prepare: Prepare, terms: TrialSettings) -> Iterator[TrialEnd]:
    import torch

    keep_simulated_device()
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    torch.set_num_threads(1)  # the parent's threads are not here
    try:
        step, device = prepare(), Device.named(terms.device)
        device.wait()
    except Exception as error:
        yield TrialEnd(obstacle=described(error))
        return
    if terms.probes and (problem := device.probe()):
        yield TrialEnd(obstacle=problem)
        return
    yield TrialEnd(status=0)
    ending = TrialEnd()
    for _ in range(terms.repeats):
        restart_clock(terms.seconds)
        try:
            step()
        except Exception as error:
            ending.errors.append(described(error))
    ending.problem = device.probe() if terms.probes else ""
    yield ending


def in_fork(prepare: Prepare, terms: TrialSettings) -> TrialEnd:
    end = run_in_child(lambda: _try(prepare, terms), _START_SECONDS)
    if not end.answer:
        obstacle = f"the process ended with status {end.status} before it came to the call"
        return TrialEnd(obstacle=obstacle)
    ending: TrialEnd = end.answer
    if ending.status is not None:
        ending.status, ending.hangs = end.status, not end.in_time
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
    importlib.import_module("torch")
    for tried, line in enumerate(sys.stdin):
        script, on_cpu_first, terms = decode(line)
        if "autograd" in script:  # or each fork would take a second to import it
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
        if tried and os.times().children_user > _SLOW_START * tried:
            importlib.import_module("torch._dynamo")  # most of what a vendor's package imports
        prepare = functools.partial(_prepare_script, script, on_cpu_first, loads_backend)
        print(encode(in_fork(prepare, terms)), file=answers, flush=True)


@functools.cache
def _server() -> subprocess.Popen[str]:
    """Starts the process that `serve`s. It ends with the worker, whose family the host kills."""
    command = [sys.executable, "-c", _SERVER, str(Path(__file__).parents[2])]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)


def in_new_process(script: str, on_cpu_first: bool, terms: TrialSettings) -> TrialEnd:
    """Tries a script's last part where nothing that a test has set or imported is there."""
    if _server().poll() is not None:
        _server.cache_clear()
    server = _server()
    assert server.stdin and server.stdout
    print(encode([script, on_cpu_first, terms]), file=server.stdin, flush=True)
    ending: TrialEnd | None = decode(server.stdout.readline())
    return ending or TrialEnd(obstacle=f"a new interpreter ended with status {server.wait()}")
