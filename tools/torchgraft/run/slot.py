"""One place where tests run: a host process, whose worker is watched from outside."""

import contextlib
import os
import signal
import socket
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import psutil

from torchgraft.backends.profile import Profile
from torchgraft.errors import TorchgraftError, last_words
from torchgraft.report.results import Outcome
from torchgraft.run.host_process import HostProcess
from torchgraft.run.host_process import Message as Message
from torchgraft.run.limits.model import Limit
from torchgraft.run.limits.on_slot import SlotLimits, holding_on
from torchgraft.run.memory import MemoryWatch, default_memory_limit
from torchgraft.run.native import build_interceptor, recorder_or_problem
from torchgraft.run.pool import Seat
from torchgraft.run.ports import PortLock, port_variables
from torchgraft.simulator.launch import Simulation, backend_variables, with_python_path
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.overlay import torch_overlay
from torchgraft.upstream.target import Target, inspect_target

_TICK = 0.1
# Importing a file may take this much longer than a test.
_IMPORT_ALLOWANCE = 60.0
_START_ALLOWANCE = 600.0
# A probe may take as long as a test, within these bounds. The first one also starts the device.
_SHORTEST_PROBE, _LONGEST_PROBE = 10.0, 60.0
# For clean-up, which a stray thread may hold up, and for a killed worker to die.
_EXIT_ALLOWANCE = 10.0


@dataclass(frozen=True)
class SlotSpec:
    python: Path
    tree: Path
    profile: Profile
    simulation: Simulation
    timeout: float
    memory_bytes: int | None  # by default, the worker's share of its machine
    keyword: str = ""
    preload: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    watch: tuple[str, ...] = ()
    records_ops: bool = True
    compares_ops: bool = False  # its workers can compare ops with the CPU, or send them there
    limits: tuple[Limit, ...] = ()
    matrix: Message | None = None  # with these options, its jobs are dtypes and not files
    hw_classification: tuple[str, ...] = ()
    confinement: Confinement | None = None


class SlotLost(Exception):
    """The machine went away. No test is to blame."""


class Slot(Protocol):
    def seat(self) -> Seat:
        """Waits until the slot has a machine."""

    def start(self, cards: tuple[str, ...] = ()) -> Message:
        """Describes and probes the device in a new process. `problem` says if a card is bad."""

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


def _after_its_probe(result: Message, problem: str) -> Message:
    """What a failed device did proves no limit."""
    if not problem or "details" not in result:
        return result | {"poisoned": problem}
    return result | {"poisoned": problem, "limit": "", "other_limits": []}


class LocalSlot:
    def __init__(self, spec: SlotSpec, cards: tuple[str, ...] = ()) -> None:
        self._spec, self._own_cards = spec, cards
        self._host: HostProcess | None = None
        # Until a probe has passed: a vendor's package may start its runtime as it is imported.
        self._may_blame_the_fork = bool(spec.preload) and not spec.profile.fork_safe
        self._visible: tuple[str, ...] = ()
        self._needs_import = self._probes = False
        self._recorder_problem = ""
        self._ports = PortLock()
        self._limits = SlotLimits([])
        self._fallbacks: Message = {}  # what its workers have found out, for the next one
        self._waiting_job: Message | None = None
        self._begin(0.0)

    def _begin(self, allowance: float, workers: int = 1) -> None:
        self._memory_limit = self._spec.memory_bytes or default_memory_limit(workers)
        self._watch: MemoryWatch | None = None
        self._test: str | None = None
        self._standing: Message | None = None  # the test's result, while limits are tried on it
        self._probed_result: Message | None = None  # held back until its probe has answered
        self._verdict: Message | None = None
        self._answered = False
        self._measured = time.monotonic()
        self._allow(allowance)

    def _allow(self, seconds: float) -> None:
        self._since, self._allowance = time.monotonic(), seconds

    def _native_settings(self, target: Target) -> Message:
        """The libraries are built here, as this may be a node of a cluster."""
        spec, settings = self._spec, Message()
        if spec.records_ops and spec.profile.device_type != "cpu":
            library, self._recorder_problem = recorder_or_problem(target)
            settings["recorder"] = str(library or "")
        if spec.compares_ops:
            settings["comparing"] = {
                "library": str(build_interceptor(target)),
                "may_fork": spec.profile.fork_safe,
                "timeout": spec.timeout,
            }
        return settings

    def _host_seeing(self, cards: tuple[str, ...]) -> HostProcess:
        """A driver reads which cards are visible only once, so other cards take another host."""
        if self._host and cards == self._visible:
            return self._host
        self._close_host()
        spec = self._spec
        target = inspect_target(spec.python)
        variables = backend_variables(target, spec.profile, spec.simulation, check=False)
        variables |= spec.variables
        if overlay := torch_overlay(spec.tree, target):
            variables = with_python_path(variables, [overlay])
        if cards and spec.profile.visible_devices:
            variables[spec.profile.visible_devices] = ",".join(cards)
        settings = {
            "tree": str(spec.tree),
            "device_type": spec.profile.device_type,
            "vendor_import": spec.profile.vendor_import,
            "fork_safe": spec.profile.fork_safe,
            "keyword": spec.keyword,
            "hw_classification": spec.hw_classification,
            "preload": spec.preload,
            "watch": spec.watch,
            "wording": spec.profile.wording.for_worker(),
            "matrix": spec.matrix,
            **self._native_settings(target),
        }
        host = HostProcess(spec.python, spec.tree, variables, settings, spec.confinement)
        self._host, self._visible = host, cards
        return self._host

    def seat(self) -> Seat:
        return Seat("local", socket.gethostname(), self._own_cards)

    def _describe(self, cards: tuple[str, ...], probe: bool) -> tuple[Message, Message | None]:
        """What is known of the device, and the fault that kept the rest unknown."""
        self._host_seeing(cards).send({"kind": "job", "describe": True, "probe": probe})
        self._begin(self._spec.timeout + _IMPORT_ALLOWANCE if cards else _START_ALLOWANCE)
        device: Message = {}
        seen: dict[str, Message] = {}
        while "ended" not in seen:
            for event in self.exchange(None):
                seen[event["kind"]] = event
                device |= event.get("facts", {})
        return device, seen.get("file")

    def _cannot_start(self, fault: Message) -> str:
        spec = self._spec
        # This raises if the simulator does not load, and names the setting that is to blame.
        backend_variables(inspect_target(spec.python), spec.profile, spec.simulation)
        return (
            f"{spec.python} cannot start the {spec.profile.name} backend: "
            f"{fault['message']}.\n{last_words(fault['details'])}"
        ).strip()

    def _other_backend(self, device: Message) -> str:
        """What to say if the interpreter has another device than the one asked for."""
        profile = self._spec.profile
        if device["device_type"] == profile.device_type:
            return ""
        found = "no accelerator" if device["device_type"] == "cpu" else device["device_type"]
        return (
            f"{self._spec.python} has {found}, but the backend is {profile.name}. "
            "Pass --python with an interpreter that has that backend, or another --backend."
        )

    def count_devices(self) -> int:
        """It touches none of them, as one may be bad."""
        device, fault = self._describe((), probe=False)
        if refusal := self._cannot_start(fault) if fault else self._other_backend(device):
            raise TorchgraftError(refusal)
        return int(device["count"])

    def start(self, cards: tuple[str, ...] = ()) -> Message:
        device = self._start(cards)
        if device["problem"] and self._may_blame_the_fork:
            forking, self._spec = self._spec, replace(self._spec, preload=())
            if (unforked := self._start(cards))["problem"]:
                self._spec = forking
            return unforked
        self._may_blame_the_fork = False
        return device

    def _start(self, cards: tuple[str, ...]) -> Message:
        self._close_host()
        device, fault = self._describe(cards, probe=True)
        unknown = fault if "device_type" not in device else None
        refusal = self._cannot_start(unknown) if unknown else self._other_backend(device)
        if refusal and not cards:
            raise TorchgraftError(refusal)
        problem = refusal or (fault["message"] if fault else device["problem"])
        if not refusal:
            self._needs_import = device["needs_import"]
            self._limits = SlotLimits(holding_on(self._spec.limits, self._spec.profile, device))
        # A fault that was put into the simulator on purpose may fail every probe.
        self._probes = device.get("device_type") != "cpu" and bool(cards or not problem)
        device["recorder_problem"] = self._recorder_problem or device.get("recorder_problem", "")
        return {"name": "", **device, "problem": problem if cards else ""}

    def _send_job(self, job: Message) -> None:
        if job.get("locks_ports") and not self._ports.take(_TICK):
            return
        self._waiting_job = None
        facts = {
            "needs_import": self._needs_import,
            "probe": self._probes,
            "fallbacks": self._fallbacks,
            **self._limits.for_job(),
        }
        variables = port_variables() if job.get("ranks") else {}
        self._host_seeing(tuple(job.get("cards", ()))).send(job | facts | {"variables": variables})
        self._begin(self._spec.timeout + _IMPORT_ALLOWANCE, job.get("workers", 1))

    def _stop_worker(self, outcome: str, message: str, patience: float) -> None:
        seconds = time.monotonic() - self._since
        self._verdict = {"outcome": outcome, "message": message, "seconds": seconds}
        self._allow(_EXIT_ALLOWANCE)
        victim = self._watch.worker if self._watch else self._host and self._host.process
        with contextlib.suppress(OSError):
            if victim and patience:
                os.kill(victim.pid, signal.SIGUSR2)  # asks for a stack dump
                time.sleep(patience)
            if victim:
                os.kill(victim.pid, signal.SIGKILL)

    def _enforce_limits(self, host: HostProcess) -> None:
        now = time.monotonic()
        if now - self._measured < _TICK / 2:
            return
        self._measured = now
        host.limit_log()
        overdue = now - self._since > self._allowance
        if self._verdict:
            if overdue:  # a worker that waits in a driver may never die, and its host waits for it
                host.process.kill()
        elif overdue:
            self._stop_worker(Outcome.TIMEOUT, f"no end after {self._allowance:g} s", 0.3)
        elif self._watch and (message := self._watch.excess(self._watch.used(now))):
            self._stop_worker(Outcome.CRASHED, message, 0.05)

    def _after_exit(self, host: HostProcess, ending: Message) -> list[Message]:
        seconds = time.monotonic() - self._since
        fault = self._verdict or {
            "outcome": Outcome.CRASHED,
            "message": _ending(ending["status"]),
            "seconds": seconds,
        }
        events: list[Message] = []
        if self._probed_result:
            events.append(_after_its_probe(self._probed_result, fault["message"]))
        elif self._test is not None and self._standing:
            details = (
                f"{self._standing['details']}\nWhen limits were tried on it: {fault['message']}."
            )
            events.append(
                self._standing | {"kind": "result", "name": self._test, "details": details}
            )
        elif self._test is not None:
            ops = {key: ending[key] for key in ("ops", "in_op") if key in ending}
            result = {"kind": "result", "name": self._test, "details": host.log_tail()}
            in_op = "" if self._verdict else ops.get("in_op", "")
            excuse = self._limits.for_death(in_op, ending["status"])
            events.append(result | ops | fault | excuse)
        elif not self._answered:
            events.append({"kind": "file", "details": host.log_tail(), **fault})
        if host.process.poll() is not None:
            self._close_host()
        self._ports.release()
        self._begin(float("inf"))
        return [*events, {"kind": "ended"}]

    def _after_test(self, result: Message) -> list[Message]:
        self._test = None
        self._limits.hear(result)
        self._allow(self._spec.timeout + _IMPORT_ALLOWANCE)
        # A peak may be too quick to be seen from outside.
        if self._watch and (message := self._watch.excess(result["peak_bytes"])):
            self._answered = True
            self._stop_worker(Outcome.CRASHED, message, 0)
            return [result | {"outcome": Outcome.CRASHED, "message": message, "limit": ""}]
        if result["probe"]:
            self._probed_result = result
            self._allow_probe()
            return []
        return [result]

    def _allow_probe(self) -> None:
        self._allow(min(max(self._spec.timeout, _SHORTEST_PROBE), _LONGEST_PROBE))

    def _after_probe(self, problem: str) -> list[Message]:
        result, self._probed_result = self._probed_result, None
        self._allow(self._spec.timeout + _IMPORT_ALLOWANCE)
        return [_after_its_probe(result, problem)] if result else []

    def _follow(self, event: Message) -> list[Message]:
        """Keeps track of what the worker does, and returns what the controller needs to know."""
        match event["kind"]:
            case "forked":
                with contextlib.suppress(psutil.Error):
                    worker = psutil.Process(event["pid"])
                    self._watch = MemoryWatch(worker, self._memory_limit, time.monotonic())
            case "started":
                self._test, self._standing = event["name"], event.get("standing")
                self._allow(self._spec.timeout)
            case "result":
                return self._after_test(event)
            case "fallbacks":
                self._fallbacks = event["known"]
            case "withdrawn":
                self._test = None
            case "probing":
                self._allow_probe()
            case "probed":
                return self._after_probe(event["problem"])
            case "done" | "file" | "fatal":
                self._answered = True
                self._allow(_EXIT_ALLOWANCE)
                return [] if event["kind"] == "done" else [event]
            case _:
                return [event]
        return []

    def exchange(self, message: Message | None) -> list[Message]:
        if message and message["kind"] == "job":
            self._waiting_job = message
        elif message and self._host:
            self._host.send(message)
        if self._waiting_job:
            self._send_job(self._waiting_job)
        if self._waiting_job or not (host := self._host):
            return []
        events = []
        for event in host.read(_TICK):
            if event["kind"] == "exited":
                events += self._after_exit(host, event)
            elif not self._verdict:  # or it went on for a moment, but is being killed
                events += self._follow(event)
        if self._host:
            self._enforce_limits(self._host)
        return events

    def _close_host(self) -> None:
        if not self._host:
            return
        host, self._host = self._host, None
        host.close()
        if not (watch := self._watch):
            return
        for process in (watch.worker, *watch.family):  # in case the host was killed
            with contextlib.suppress(psutil.Error, OSError):
                if process.is_running():
                    if process is watch.worker:
                        os.killpg(process.pid, signal.SIGKILL)
                    process.kill()

    def close(self) -> None:
        self._close_host()
        self._ports.release()
