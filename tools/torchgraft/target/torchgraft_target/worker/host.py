"""The process that stays: it forks a worker for each job, and cleans up after it."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
import select
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import processes
from ..device import recorder
from ..encoding import decode, encode
from ..messages import BACKEND_VARIABLE, Done, Exited, Forked, Job, Order, Settings
from .channel import Channel

_START = str(Path(__file__).with_name("start.py"))


def _work(channel: Channel, settings: Settings, job: Job) -> None:
    os.environ.update(job.variables)
    if settings.matrix:
        from .column import run_column

        run_column(channel, settings, job)
    elif settings.script:
        from .script_jobs import run_script_job

        run_script_job(channel, settings, job)
    else:
        from .session import run_file

        run_file(channel, settings, job)
    atexit._run_exitfuncs()


def _forget_own_path() -> list[str]:
    del sys.path[0]
    return sys.argv[2:]


def fresh() -> None:
    """Runs a worker in a new interpreter, which has imported nothing yet."""
    requests, events, settings, job = map(decode, _forget_own_path())
    processes.exit_after(lambda: _work(Channel(requests, events), settings, job))


def _start(channel: Channel, settings: Settings, job: Order) -> None:
    if settings.fork_safe:
        processes.keep_simulated_device()
    if not isinstance(job, Job):
        from ..device.description import describe

        for event in describe(settings, job.probes):
            channel.send(event)
        channel.send(Done())
        return
    if job.fresh and "torch" in sys.modules:
        channel.share(True)
        arguments = str(channel.requests), str(channel.events), encode(settings), encode(job)
        os.environ.clear()
        os.environ.update(_ENVIRONMENT)
        os.execv(sys.executable, [sys.executable, _START, "fresh", *arguments])
    _work(channel, settings, job)


def _in_child(channel: Channel, work: Callable[[], None]) -> int:
    """Returns the child's status, once nothing that it started is left."""

    def as_worker() -> None:
        os.setpgid(0, 0)
        channel.take_over()
        channel.send(Forked(os.getpid()))
        work()

    child = processes.fork(as_worker)
    hangup = select.poll()
    hangup.register(channel.requests, select.POLLHUP)
    try:
        while True:
            # Any child: those that a test orphaned are this process's to reap.
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == child:
                return os.waitstatus_to_exitcode(status)
            if not pid and hangup.poll(5):
                sys.exit(0)
    finally:
        processes.kill_all(group=child)


def _preload(settings: Settings) -> None:
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    for name in settings.preload:
        # A file that needs a broken module reports that itself.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    if not settings.script:  # whose interpreter may have no pytest
        from . import session  # noqa: F401

    gc.freeze()  # or a worker's first collection would copy every page
    gc.enable()


@contextlib.contextmanager
def _temporary_folders_kept() -> Iterator[None]:
    """Keeps the first worker that ends from deleting the folders that imports have made."""
    folders = []
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        owner, *_ = finalizer.peek() or [None]
        if isinstance(owner, tempfile.TemporaryDirectory):
            finalizer.atexit = False
            atexit.unregister(owner.cleanup)
            folders.append(owner)
    try:
        yield
    finally:
        for folder in folders:
            folder.cleanup()


def main() -> None:
    requests, events, settings = map(decode, _forget_own_path())
    channel = Channel(requests, events)
    sys.argv = ["torchgraft"]
    processes.adopt_orphans()
    # A script that starts the interpreter may have set another backend's.
    os.environ[BACKEND_VARIABLE] = _ENVIRONMENT[BACKEND_VARIABLE] = encode(settings.backend)
    for name in settings.backend.unset_variables:
        os.environ.pop(name, None)
        _ENVIRONMENT.pop(name, None)
    _preload(settings)
    settings.notes = recorder.new_notes_file()
    notes = recorder.Notes(settings.notes)
    with _temporary_folders_kept():
        while job := channel.receive(Order):
            notes.forget()
            status = _in_child(channel, lambda: _start(channel, settings, job))
            channel.send(Exited(status, *notes.read()))
    os._exit(0)


# Before any import has changed it.
_ENVIRONMENT = dict(os.environ)
