"""The process that stays: it forks a worker for each job, and cleans up after it."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import os
import select
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from torchgraft_target.device import meter as device
from torchgraft_target import processes
from torchgraft_target.device import recorder
from torchgraft_target.worker.channel import Channel, Message

_START = str(Path(__file__).with_name("start.py"))


def _work(channel: Channel, settings: Message, job: Message) -> None:
    os.environ.update(job["variables"])
    if settings["matrix"]:
        from torchgraft_target.worker.column import run_column

        run_column(channel, settings, job)
    else:
        from torchgraft_target.worker.session import run_file

        run_file(channel, settings, job)
    atexit._run_exitfuncs()


def _exit_after(work: Callable[[], None]) -> NoReturn:
    status = 0
    try:
        work()
    except BaseException:
        traceback.print_exc()
        status = 70
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(status)


def _forget_own_path() -> list[str]:
    del sys.path[0]
    return sys.argv[2:]


def fresh() -> None:
    """A worker in a new interpreter, which has imported nothing yet."""
    requests, events, settings, job = map(json.loads, _forget_own_path())
    _exit_after(lambda: _work(Channel(requests, events), settings, job))


def _start(channel: Channel, settings: Message, job: Message) -> None:
    if settings["fork_safe"]:
        processes.keep_simulated_device()
    if job.get("describe"):
        device.describe(channel, settings, job["probe"])
        return
    if job["fresh"] and "torch" in sys.modules:
        channel.share(True)
        arguments = map(json.dumps, (channel.requests, channel.events, settings, job))
        os.environ.clear()
        os.environ.update(_ENVIRONMENT)
        os.execv(sys.executable, [sys.executable, _START, "fresh", *arguments])
    _work(channel, settings, job)


def _in_child(channel: Channel, work: Callable[[], None]) -> int:
    """Returns the child's status, once nothing that it started is left."""
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        channel.take_over()
        channel.send("forked", pid=os.getpid())
        _exit_after(work)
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


def _preload(modules: list[str]) -> None:
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    for name in modules:
        # A file that needs a broken module reports that itself.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    from torchgraft_target.worker import session  # noqa: F401

    gc.freeze()  # or a worker's first collection would copy every page
    gc.enable()


@contextlib.contextmanager
def _temporary_folders_kept() -> Iterator[None]:
    """Or the first worker to end would delete those that imports have made."""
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
    requests, events, settings = map(json.loads, _forget_own_path())
    channel = Channel(requests, events)
    sys.argv = ["torchgraft"]
    processes.adopt_orphans()
    _preload(settings["preload"])
    settings["notes"] = recorder.new_notes_file()
    notes = recorder.Notes(settings["notes"])
    with _temporary_folders_kept():
        while job := channel.receive("job"):
            notes.forget()
            status = _in_child(channel, lambda: _start(channel, settings, job))
            channel.send("exited", status=status, **notes.read())
    os._exit(0)


# Before any import has changed it.
_ENVIRONMENT = dict(os.environ)
