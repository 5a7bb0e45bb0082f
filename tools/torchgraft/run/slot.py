"""One place where tests run: a host process, whose worker is watched from outside."""

import contextlib
import math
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
from torchgraft.run.limits.model import Limit
from torchgraft.run.limits.on_slot import SlotLimits, holding_on
from torchgraft.run.memory import MemoryWatch, default_memory_limit
from torchgraft.run.native import build_interceptor, recorder_or_problem
from torchgraft.run.pool import Seat
from torchgraft.run.ports import PortLock, port_variables
from torchgraft.run.scheduler import FileTask
from torchgraft.simulator.launch import Simulation, backend_variables, with_python_path
from torchgraft.target.torchgraft_target import messages
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.overlay import torch_overlay
from torchgraft.upstream.target import Target, inspect_target
from torchgraft.workspace.config import DEFAULT_TIMEOUT

_TICK = 0.1
# Importing a file may take this much longer than a test.
_IMPORT_ALLOWANCE = 60.0
_START_ALLOWANCE = 600.0
# A probe may take as long as a test, within these bounds, and longer on a device that starts slowly.
_SHORTEST_PROBE, _LONGEST_PROBE = 10.0, 60.0
# For clean-up, which a stray thread may hold up, and for a killed worker to die.
_EXIT_ALLOWANCE = 10.0
# The default timeout is for a device that takes at most this long for a small op with a new shape.
_USUAL_OP_SECONDS = 0.01
_MOST_SLOWDOWN = 10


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
    matrix: messages.CellSettings | None = (
        None  # with these options, its jobs are dtypes and not files
    )
    script: messages.ScriptSettings | None = None  # with these, its jobs triage that script
    hw_classification: tuple[str, ...] = ()
    confinement: Confinement | None = None


@dataclass(frozen=True)
class Assignment:
    """A file for one slot's next worker."""

    task: FileTask
    cards: tuple[str, ...]
    workers: int  # how many share the machine's memory


class SlotLost(Exception):
    """The machine went away. No test is to blame."""


class Slot(Protocol):
    def seat(self) -> Seat:
        """Waits until the slot has a machine."""

    def start(self, cards: tuple[str, ...] = ()) -> messages.Device:
        """Describes and probes the device in a new process. `problem` says if a card is bad."""

    def exchange(self, message: Assignment | messages.Batch | None) -> list[messages.Event]:
        """Sends a job or a batch of tests, and returns the events of the next moment."""

    def close(self) -> None: ...


def _ending(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    try:
        return f"the process was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"the process was killed by signal {-status}"


def _after_its_probe(report: messages.Report, problem: str) -> messages.Report:
    """Adds what the probe found. What a failed device did proves no limit."""
    limits = () if problem and report.details else report.limits
    return replace(report, probe_problem=problem, limits=limits)


class LocalSlot:
    def __init__(self, spec: SlotSpec, cards: tuple[str, ...] = ()) -> None:
        self._spec, self._own_cards = spec, cards
        self._host: HostProcess | None = None
        # Until a probe has passed: a vendor's package may start its runtime as it is imported.
        self._may_blame_the_fork = bool(spec.preload) and not spec.profile.fork_safe
        self._visible: tuple[str, ...] = ()
        self._needs_import = self._hides_ops = self._probes = False
        self._recorder_problem = ""
        self._timeout = spec.timeout  # of a test
        self._import_allowance = _IMPORT_ALLOWANCE
        self._start_allowance = 0.0  # for a step in which the device may start in a worker
        self._ports = PortLock()
        self._limits = SlotLimits([])
        self._fallbacks: dict[
            str, messages.OpFallbacks
        ] = {}  # what its workers have found out, for the next one
        self._waiting_job: Assignment | None = None
        self._begin(0.0)

    def _begin(self, allowance: float, workers: int = 1) -> None:
        self._memory_limit = self._spec.memory_bytes or default_memory_limit(workers)
        self._watch: MemoryWatch | None = None
        self._test: str | None = None
        self._standing: messages.Report | None = (
            None  # the test's result, while limits are tried on it
        )
        self._probed_result: messages.Report | None = None  # held back until its probe has answered
        self._verdict: messages.Report | None = None
        self._answered = self._has_used_device = False
        self._measured = time.monotonic()
        self._allow(allowance)

    def _allow(self, seconds: float) -> None:
        self._since, self._allowance = time.monotonic(), seconds

    def _settings(self, target: Target) -> messages.Settings:
        """Builds the native libraries too, as this may be a node of a cluster."""
        spec, profile, recorder = self._spec, self._spec.profile, None
        words = profile.wording
        if spec.records_ops and profile.device_type != "cpu":
            recorder, self._recorder_problem = recorder_or_problem(target)
        return messages.Settings(
            tree=str(spec.tree),
            device_type=profile.device_type,
            backend=profile.for_target,
            fork_safe=profile.fork_safe,
            timeout=spec.timeout,
            keyword=spec.keyword,
            hw_classification=spec.hw_classification,
            preload=spec.preload,
            watch=spec.watch,
            wording=messages.Wording(
                words.refusal_patterns, words.fallbacks, words.dtype_word, words.dtypes_by_word
            ),
            matrix=spec.matrix,
            script=spec.script,
            recorder=str(recorder or ""),
            interceptor=str(build_interceptor(target)) if spec.compares_ops else "",
        )

    def _host_seeing(self, cards: tuple[str, ...]) -> HostProcess:
        # A driver reads which cards are visible only once, so other cards take another host.
        if self._host and cards == self._visible:
            return self._host
        self._close_host()
        spec = self._spec
        target = inspect_target(spec.python)
        variables = backend_variables(
            target, spec.profile, spec.simulation, check=False, blocking=spec.compares_ops
        )
        variables |= spec.variables
        if overlay := torch_overlay(spec.tree, target):
            variables = with_python_path(variables, [overlay])
        if cards and spec.profile.visible_devices:
            variables[spec.profile.visible_devices] = ",".join(cards)
        settings = self._settings(target)
        host = HostProcess(spec.python, spec.tree, variables, settings, spec.confinement)
        self._host, self._visible = host, cards
        return self._host

    def seat(self) -> Seat:
        return Seat("local", socket.gethostname(), self._own_cards)

    def _describe(
        self, cards: tuple[str, ...], probe: bool
    ) -> tuple[messages.Device, messages.Report | None]:
        """Returns what is known of the device, and the fault that kept the rest unknown."""
        self._host_seeing(cards).send(messages.Order(probe))
        self._begin(self._spec.timeout + self._import_allowance if cards else _START_ALLOWANCE)
        device, fault = messages.Device(), None
        while True:
            for event in self.exchange(None):
                match event:
                    case messages.Device():
                        device = event
                    case messages.FileReport():
                        fault = event
                    case messages.Exited():
                        return device, fault

    def _cannot_start(self, fault: messages.Report) -> str:
        spec = self._spec
        # This raises if the simulator does not load, and names the setting that is to blame.
        backend_variables(inspect_target(spec.python), spec.profile, spec.simulation)
        return (
            f"{spec.python} cannot start the {spec.profile.name} backend: "
            f"{fault.message}.\n{last_words(fault.details)}"
        ).strip()

    def _other_backend(self, device: messages.Device) -> str:
        """Returns what to say if the interpreter has another device than the one asked for."""
        profile = self._spec.profile
        if device.device_type == profile.device_type:
            return ""
        found = "no accelerator" if device.device_type == "cpu" else device.device_type
        advice = "Check that this card exists. Or pass" if self._visible else "Pass"
        return (
            f"{self._spec.python} has {found}, but the backend is {profile.name}. "
            f"{advice} --python with an interpreter that has that backend, or another --backend."
        )

    def count_devices(self) -> int:
        """Counts the cards without touching any, as one may be bad."""
        device, fault = self._describe((), probe=False)
        if refusal := self._cannot_start(fault) if fault else self._other_backend(device):
            raise TorchgraftError(refusal)
        return device.count

    def start(self, cards: tuple[str, ...] = ()) -> messages.Device:
        device = self._start(cards)
        if device.problem and self._may_blame_the_fork:
            forking, self._spec = self._spec, replace(self._spec, preload=())
            if (unforked := self._start(cards)).problem:
                self._spec = forking
            return unforked
        self._may_blame_the_fork = False
        return device

    def _start(self, cards: tuple[str, ...]) -> messages.Device:
        self._close_host()
        device, fault = self._describe(cards, probe=True)
        unknown = None if device.device_type else fault
        refusal = self._cannot_start(unknown) if unknown else self._other_backend(device)
        if refusal and not cards:
            raise TorchgraftError(refusal)
        # What comes after the probe only measures, and a kernel that fails there spoils no card.
        problem = refusal or (
            fault.message if fault and not device.start_seconds else device.problem
        )
        if not refusal:
            self._needs_import, self._hides_ops = device.needs_import, device.hides_ops
            self._follow_speed(device)
            self._limits = SlotLimits(holding_on(self._spec.limits, self._spec.profile, device))
        # A fault that was put into the simulator on purpose may fail every probe.
        self._probes = device.device_type != "cpu" and bool(cards or not problem)
        device.recorder_problem = self._recorder_problem or device.recorder_problem
        return replace(device, problem=problem if cards else "")

    def _follow_speed(self, device: messages.Device) -> None:
        """Makes room for the device's start, and for its pace unless the user has set the timeout."""
        self._start_allowance = 2 * int(device.start_seconds)
        self._import_allowance = _IMPORT_ALLOWANCE + 2 * int(device.import_seconds)
        if self._spec.timeout == DEFAULT_TIMEOUT:
            slowdown = math.ceil(device.op_seconds / _USUAL_OP_SECONDS)
            self._timeout = DEFAULT_TIMEOUT * min(max(slowdown, 1), _MOST_SLOWDOWN)

    def _send_job(self, assignment: Assignment) -> None:
        task = assignment.task
        if task.ranks and task.names_port and not self._ports.take(_TICK):
            return
        self._waiting_job = None
        job = messages.Job(
            path=task.path,
            fresh=task.fresh,
            variables=port_variables() if task.ranks else {},
            needs_import=self._needs_import,
            hides_ops=self._hides_ops,
            probes=self._probes,
            fallbacks=self._fallbacks,
            limits=self._limits.scopes,
            proven_crashes=sorted(self._limits.proven),
        )
        self._host_seeing(assignment.cards).send(job)
        self._begin(
            self._timeout + self._import_allowance + self._start_allowance, assignment.workers
        )

    def _stop_worker(self, outcome: str, message: str, patience: float) -> None:
        self._verdict = messages.Report(outcome, message, seconds=time.monotonic() - self._since)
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

    def _report_of_exit(self, host: HostProcess, exited: messages.Exited) -> messages.Report | None:
        """Returns what the worker's end means for its test or its file, if it had not answered."""
        seconds = time.monotonic() - self._since
        fault = self._verdict or messages.Report(
            Outcome.CRASHED, _ending(exited.status), seconds=seconds
        )
        if self._probed_result:
            return _after_its_probe(self._probed_result, fault.message)
        if self._test is None:
            ended = messages.FileReport(
                fault.outcome, fault.message, host.log_tail(), seconds=fault.seconds
            )
            return None if self._answered else ended
        if self._standing:
            details = f"{self._standing.details}\nWhen limits were tried on it: {fault.message}."
            return replace(self._standing, name=self._test, details=details)
        fault.name, fault.details = self._test, host.log_tail()
        limits = self._limits.explaining_crash("" if self._verdict else exited.in_op, exited.status)
        fault.used_device = True if exited.in_op else None
        return replace(fault, ops=exited.ops, in_op=exited.in_op, limits=limits)

    def _after_exit(self, host: HostProcess, exited: messages.Exited) -> list[messages.Event]:
        report = self._report_of_exit(host, exited)
        if host.process.poll() is not None:
            self._close_host()
        self._ports.release()
        self._begin(float("inf"))
        return [report, exited] if report else [exited]

    def _after_test(self, result: messages.Report) -> list[messages.Event]:
        self._test = None
        self._has_used_device |= bool(result.used_device or result.probes)
        self._limits.proven.update(result.proven_crashes)
        self._allow(self._spec.timeout + _IMPORT_ALLOWANCE)
        # A peak may be too quick to be seen from outside.
        if self._watch and (message := self._watch.excess(result.peak_bytes)):
            self._answered = True
            self._stop_worker(Outcome.CRASHED, message, 0)
            return [replace(result, outcome=Outcome.CRASHED, message=message, limits=())]
        if result.probes:
            self._probed_result = result
            usual = min(max(self._spec.timeout, _SHORTEST_PROBE), _LONGEST_PROBE)
            self._allow(usual + self._start_allowance)  # it may have to compile its kernels
            return []
        return [result]

    def _after_probe(self, problem: str) -> list[messages.Event]:
        result, self._probed_result = self._probed_result, None
        self._allow(self._spec.timeout + _IMPORT_ALLOWANCE)
        return [_after_its_probe(result, problem)] if result else []

    def _follow(self, event: messages.Event) -> list[messages.Event]:
        """Keeps track of what the worker does, and returns what the controller needs to know."""
        match event:
            case messages.Forked():
                with contextlib.suppress(psutil.Error):
                    worker = psutil.Process(event.pid)
                    self._watch = MemoryWatch(worker, self._memory_limit, time.monotonic())
            case messages.Started():
                self._test, self._standing = event.name, event.standing
                self._allow(self._timeout + (0 if self._has_used_device else self._start_allowance))
            case messages.Trying():
                self._allow(self._timeout + (0 if self._has_used_device else self._start_allowance))
                return [event]
            case messages.Done() | messages.FileReport() | messages.BadArguments():
                self._answered = True
                self._allow(_EXIT_ALLOWANCE)
                return [event]
            case messages.Report():
                return self._after_test(event)
            case messages.FallbacksFound():
                self._fallbacks = event.known
            case messages.Withdrawn():
                self._test = None
            case messages.Probing():
                self._allow(max(self._spec.timeout, _LONGEST_PROBE))
            case messages.Probed():
                return self._after_probe(event.problem)
            case _:
                return [event]
        return []

    def exchange(self, message: Assignment | messages.Batch | None) -> list[messages.Event]:
        if isinstance(message, Assignment):
            self._waiting_job = message
        elif message and self._host:
            self._host.send(message)
        if self._waiting_job:
            self._send_job(self._waiting_job)
        if self._waiting_job or not (host := self._host):
            return []
        events = []
        for event in host.read(_TICK):
            if isinstance(event, messages.Exited):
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
