"""The host process in the target interpreter: its pipes, its log and its end."""

import contextlib
import fcntl
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from torchgraft.target.torchgraft_target.encoding import decode, encode
from torchgraft.target.torchgraft_target.messages import (
    Batch,
    Event,
    Exited,
    Forked,
    Order,
    Settings,
)
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.shared_memory import remove_openmp_marks
from torchgraft.upstream.target import TARGET_CODE
from torchgraft.workspace.upstream_layout import is_other_project, test_folders

_START = TARGET_CODE / "torchgraft_target/worker/start.py"
_DUMP_KEPT = 6000
_LOG_LIMIT = 64 << 20


def _innermost_pid(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_bytes().splitlines():
            if line.startswith(b"NSpid:"):
                return int(line.split()[-1])
    return None


class HostProcess:
    def __init__(
        self,
        python: Path,
        tree: Path,
        variables: Mapping[str, str],
        settings: Settings,
        confinement: Confinement | None = None,
    ) -> None:
        folders = [tree / name for name in test_folders(tree)]
        # PyTorch's tests start in test/, and another project's at its root, as under pytest.
        folder = folders[0] if folders and not is_other_project(tree) else tree
        command, environment = [str(python)], {**os.environ, **variables}
        if paths := environment.get("PYTHONPATH"):  # the user meant them from where we started
            absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
            environment["PYTHONPATH"] = os.pathsep.join(absolute)
        if confinement:
            libraries = (settings.recorder, settings.interceptor)
            readable = (tree, TARGET_CODE, *map(Path, filter(None, libraries)))
            # Tests write in their own folders. The rest of a tree holds results, and our own state.
            command, environment = replace(confinement, readable=readable).launch(
                python, variables, folder, writable=folders
            )
        self._in_sandbox, self._began = bool(confinement and confinement.sandbox), time.time()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        (requests, self._requests), (self._events, events) = os.pipe(), os.pipe()
        self._unread = bytearray()
        self.process = subprocess.Popen(
            [*command, _START, "host", str(requests), str(events), encode(settings)],
            cwd=folder,
            env={"PYTHONHASHSEED": "0", **environment},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=(requests, events),
            start_new_session=True,  # Ctrl-C is the controller's to handle
        )
        os.close(requests)
        os.close(events)

    def send(self, request: Order | Batch) -> None:
        data = memoryview(f"\n{encode(request)}\n".encode())
        with contextlib.suppress(BrokenPipeError):  # reading finds out why
            while data:
                data = data[os.write(self._requests, data) :]

    def _seen_from_outside(self, event: Event) -> list[Event]:
        # A sandbox numbers its processes anew. One that has ended meanwhile needs no watch.
        if not (self._in_sandbox and isinstance(event, Forked)):
            return [event]
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                if _innermost_pid(process.pid) == event.pid:
                    return [Forked(process.pid)]
        return []

    def read(self, seconds: float) -> list[Event]:
        """Returns the events that come within that time. The host's own end counts as its worker's."""
        waiting = select.poll()
        waiting.register(self._events, select.POLLIN)
        data = os.read(self._events, 1 << 20) if waiting.poll(seconds * 1000) else b""
        self._unread += data
        whole = self._unread.rfind(b"\n") + 1 if data else 0
        lines = self._unread[:whole].split(b"\n")
        del self._unread[:whole]
        decoded = filter(None, map(decode, filter(None, lines)))
        events = [seen for event in decoded for seen in self._seen_from_outside(event)]
        if not data and (status := self.process.poll()) is not None:
            events.append(Exited(status))
        return events

    def limit_log(self) -> None:
        if os.fstat(self._log.fileno()).st_size > _LOG_LIMIT:
            self._log.truncate(0)

    def log_tail(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), 1 << 18, max(0, size - (1 << 18))).decode(
            errors="replace"
        )
        hidden = ("/_pytest/", "/pluggy/", "/torchgraft_target/", "Extension modules:")
        lines = [line for line in text.splitlines() if not any(part in line for part in hidden)]
        text = "\n".join(lines).strip()
        # A dump has the innermost call first.
        dump = text.rfind("Current thread 0x")
        start = max(0, min(len(text) - _DUMP_KEPT, dump - 1000 if dump >= 0 else len(text)))
        return text[start : start + _DUMP_KEPT]

    def close(self) -> None:
        os.close(self._requests)  # the host kills what it started, and ends
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.wait()
        os.close(self._events)
        self._log.close()
        remove_openmp_marks(self._began)
