"""One place where tests run: a host process, watched from outside."""

import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import psutil

from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError, last_words
from torchgraft.simulator.launch import Simulation, backend_variables, with_python_path
from torchgraft.upstream.overlay import torch_overlay
from torchgraft.upstream.target import inspect_target

Message = dict[str, Any]

_WORKER = Path(__file__).parent / "worker"
_HOST = "import sys; sys.path[0] = sys.argv[1]; from torchgraft_worker import host; host.main()"
_TICK = 0.1
# Importing a file may take this much longer than a test.
_IMPORT_ALLOWANCE = 60.0
_START_ALLOWANCE = 600.0
_DUMP_KEPT = 6000
_LOG_LIMIT = 64 << 20


@dataclass(frozen=True)
class SlotSpec:
    python: Path
    tree: Path
    profile: Profile
    simulation: Simulation
    timeout: float
    memory_bytes: int
    keyword: str = ""
    preload: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    watch: tuple[str, ...] = ()


class SlotLost(Exception):
    """The machine went away. No test is to blame."""


class Slot(Protocol):
    def start(self) -> Message:
        """Returns a description of the device."""

    def exchange(self, message: Message | None) -> list[Message]:
        """Sends a job or a batch of tests, and returns the events of the next moment."""

    def close(self) -> None: ...


def _ending(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    try:
        return f"the process was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"the process was killed by signal {-status}"


class LocalSlot:
    def __init__(self, spec: SlotSpec) -> None:
        self._spec = spec
        self._host: subprocess.Popen[bytes] | None = None
        self._device: Message = {}
        self._begin(0.0)

    def _begin(self, allowance: float) -> None:
        self._worker: psutil.Process | None = None
        self._family: list[psutil.Process] = []
        self._test: str | None = None
        self._verdict: Message | None = None
        self._answered = False
        self._since = self._measured = self._counted = time.monotonic()
        self._allowance = allowance

    def _launch(self) -> None:
        spec = self._spec
        target = inspect_target(spec.python)
        variables = backend_variables(target, spec.profile, spec.simulation)
        if overlay := torch_overlay(spec.tree, target):
            variables = with_python_path(variables, [overlay])
        settings = {
            "tree": str(spec.tree),
            "device_type": spec.profile.device_type,
            "vendor_import": spec.profile.vendor_import,
            "keyword": spec.keyword,
            "preload": spec.preload,
            "watch": spec.watch,
        }
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        (requests, self._requests), (self._events, events) = os.pipe(), os.pipe()
        self._unread = bytearray()
        tests = spec.tree / "test"
        self._host = subprocess.Popen(
            [spec.python, "-c", _HOST, _WORKER, *map(json.dumps, (requests, events, settings))],
            cwd=tests if tests.is_dir() else spec.tree,
            env={"PYTHONHASHSEED": "0", **os.environ, **variables, **spec.variables},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=(requests, events),
            start_new_session=True,  # Ctrl-C is the controller's to handle
        )
        os.close(requests)
        os.close(events)

    def start(self) -> Message:
        self._launch()
        self._begin(_START_ALLOWANCE)
        seen: dict[str, Message] = {}
        while "ended" not in seen:
            seen |= {event["kind"]: event for event in self.exchange(None)}
        if "device" not in seen:
            tail = last_words(seen["file"]["details"])
            raise TorchgraftError(
                f"{self._spec.python} cannot start the {self._spec.profile.name} backend: "
                f"{seen['file']['message']}.\n{tail}"
            )
        self._device = seen["device"]
        return self._device

    def _send(self, message: Message) -> None:
        if message["kind"] == "job":
            if self._host is None:
                self.start()
            self._begin(self._spec.timeout + _IMPORT_ALLOWANCE)
            message = message | {key: self._device[key] for key in ("needs_import", "probe")}
        data = memoryview(f"\n{json.dumps(message)}\n".encode())
        with contextlib.suppress(BrokenPipeError):  # reading finds out why
            while data and self._host:
                data = data[os.write(self._requests, data) :]

    def _read(self) -> list[Message]:
        waiting = select.poll()
        waiting.register(self._events, select.POLLIN)
        data = os.read(self._events, 1 << 20) if waiting.poll(_TICK * 1000) else b""
        self._unread += data
        whole = self._unread.rfind(b"\n") + 1 if data else 0
        lines = self._unread[:whole].split(b"\n")
        del self._unread[:whole]
        events = []
        for line in filter(None, lines):
            with contextlib.suppress(ValueError):  # cut off by a kill
                events.append(json.loads(line))
        if self._host and not data and (status := self._host.poll()) is not None:
            events.append({"kind": "exited", "status": status})
        return events

    def _log_tail(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), 1 << 18, max(0, size - (1 << 18))).decode(
            errors="replace"
        )
        hidden = ("/_pytest/", "/pluggy/", "/torchgraft_worker/", "Extension modules:")
        lines = [line for line in text.splitlines() if not any(part in line for part in hidden)]
        text = "\n".join(lines).strip()
        # A dump has the innermost call first.
        dump = text.rfind("Current thread 0x")
        start = max(0, min(len(text) - _DUMP_KEPT, dump - 1000 if dump >= 0 else len(text)))
        return text[start : start + _DUMP_KEPT]

    def _stop_worker(self, outcome: str, message: str, patience: float) -> None:
        seconds = time.monotonic() - self._since
        self._verdict = {"outcome": outcome, "message": message, "seconds": seconds}
        victim = self._worker.pid if self._worker else self._host.pid if self._host else None
        with contextlib.suppress(OSError):
            if victim and patience:
                os.kill(victim, signal.SIGUSR2)  # asks for a stack dump
                time.sleep(patience)
            if victim:
                os.kill(victim, signal.SIGKILL)

    def _over_memory(self, used: int) -> str:
        limit = self._spec.memory_bytes
        return f"over the memory limit: {used / 2**30:.2f} of {limit / 2**30:.2f} GB" * (
            used > limit
        )

    def _memory_used(self, now: float) -> int:
        used = 0
        with contextlib.suppress(psutil.Error):
            if self._worker and now - self._counted > 5 * _TICK:
                self._family, self._counted = self._worker.children(recursive=True), now
            used = self._worker.memory_info().rss if self._worker else 0
        if used and self._family and self._over_memory(used + self._sum_of_family("rss")):
            # Forked children share most pages. Their own are slow to count, so only now.
            return used + self._sum_of_family("uss")
        return used

    def _sum_of_family(self, measure: str) -> int:
        total = 0
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                sizes = process.memory_info() if measure == "rss" else process.memory_full_info()
                total += getattr(sizes, measure)
        return total

    def _enforce_limits(self) -> None:
        now = time.monotonic()
        if self._verdict or now - self._measured < _TICK / 2:
            return
        self._measured = now
        if os.fstat(self._log.fileno()).st_size > _LOG_LIMIT:
            self._log.truncate(0)
        if now - self._since > self._allowance:
            self._stop_worker("timeout", f"no end after {self._allowance:g} s", 0.3)
        elif message := self._over_memory(self._memory_used(now)):
            self._stop_worker("crashed", message, 0.05)

    def _after_exit(self, status: int) -> list[Message]:
        seconds = time.monotonic() - self._since
        fault = self._verdict or {
            "outcome": "crashed",
            "message": _ending(status),
            "seconds": seconds,
        }
        events: list[Message] = []
        if self._test is not None:
            events.append(
                {"kind": "result", "name": self._test, "details": self._log_tail(), **fault}
            )
        elif not self._answered:
            events.append({"kind": "file", "details": self._log_tail(), **fault})
        if self._host and self._host.poll() is not None:
            self.close()
        self._begin(float("inf"))
        return [*events, {"kind": "ended"}]

    def _follow(self, event: Message) -> list[Message]:
        """Keeps track of what the worker does, and returns what the controller needs to know."""
        kind = event["kind"]
        if kind == "exited":
            return self._after_exit(event["status"])
        if self._verdict:
            return []  # it went on for a moment, but is being killed
        if kind == "forked":
            with contextlib.suppress(psutil.Error):
                self._worker = psutil.Process(event["pid"])
            return []
        if kind == "started":
            self._test, self._since = event["name"], time.monotonic()
            self._allowance = self._spec.timeout
            return []
        if kind == "result":
            self._test, self._since = None, time.monotonic()
            self._allowance = self._spec.timeout + _IMPORT_ALLOWANCE
            if message := self._over_memory(event["peak_bytes"]):  # too quick to be seen
                event |= {"outcome": "crashed", "message": message}
                self._answered = True
                self._stop_worker("crashed", message, 0)
        if kind in ("done", "file", "fatal", "device"):
            # What is left is clean-up, which a stray thread may hold up.
            self._answered, self._since, self._allowance = True, time.monotonic(), 10.0
        return [] if kind == "done" else [event]

    def exchange(self, message: Message | None) -> list[Message]:
        if message:
            self._send(message)
        events = [passed for event in self._read() for passed in self._follow(event)]
        if self._host:
            self._enforce_limits()
        return events

    def close(self) -> None:
        if not self._host:
            return
        host, self._host = self._host, None
        os.close(self._requests)  # the host kills what it started, and ends
        with contextlib.suppress(subprocess.TimeoutExpired):
            host.wait(2)
        host.kill()
        host.wait()
        for process in (self._worker, *self._family):  # in case the host was killed
            with contextlib.suppress(psutil.Error, OSError):
                if process and process.is_running():
                    if process is self._worker:
                        os.killpg(process.pid, signal.SIGKILL)
                    process.kill()
        os.close(self._events)
        self._log.close()
