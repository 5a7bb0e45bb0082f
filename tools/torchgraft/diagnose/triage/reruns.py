"""Runs failed tests again, on the workers of `run`, and has their ops compared."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace

from torchgraft.diagnose.blames import blamed_ops
from torchgraft.diagnose.triage.groups import FailureGroups
from torchgraft.diagnose.triage.symptoms import mixes_devices
from torchgraft.diagnose.triage.verdicts import FailureVerdict
from torchgraft.ids import TestId
from torchgraft.listener import Progress
from torchgraft.report.causes import first_line
from torchgraft.report.ids import canonical
from torchgraft.report.results import Outcome, Result, by_file
from torchgraft.report.triage import BlamedOp, CauseKind, NoBlame
from torchgraft.run.controller import DEATHS, Controller, EventListener, News, Stop
from torchgraft.run.import_effects import ImportSurvey
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import file_task, open_slots, preloader_for, slot_spec
from torchgraft.run.scheduler import Scheduler
from torchgraft.target.torchgraft_target.messages import Finding, TriagePlan

# How often one test may kill its worker, each time in another op.
_MOST_DEATHS = 3

Conclude = Callable[[str, FailureVerdict], None]


class OutOfTime(Exception):
    """The time budget is used up."""


class Rerun(EventListener, ABC):
    """The scheduler's ledger for some failures of a run."""

    compares_ops = False

    def __init__(self, failures: Iterable[Result], conclude: Conclude) -> None:
        self.by_file, self._conclude = by_file(failures), conclude
        # By the id that the test has in this rerun, which may name another device.
        self._running: dict[str, Result] = {}
        self._file_faults: dict[str, Result] = {}

    def comparable_name(self, name: str) -> str:
        """Returns a form of a test's name that is the same in the run and in this rerun."""
        return name

    @abstractmethod
    def is_undecided(self, failure: Result) -> bool: ...

    @abstractmethod
    def judge(self, failure: Result, result: Result | None) -> bool:
        """Returns whether it is to be tried again. With no result, the test was not there."""

    def urgency(self, failure: Result) -> int:
        """Returns how many failures the verdict on this one may settle."""
        return 1

    def is_wanted(self, path: str, name: str) -> bool:
        if name:
            return self.is_undecided(self._running[str(TestId.of(path, name))])
        return any(map(self.is_undecided, self.by_file[path]))

    def choose(self, path: str, names: list[str]) -> list[str]:
        present, exact = {self.comparable_name(name): name for name in names}, set(names)
        chosen = {}
        for failure in self.by_file[path]:
            own = failure.test_id.name
            if name := own if own in exact else present.get(self.comparable_name(own)):
                self._running[str(TestId.of(path, name))] = failure
                chosen[name] = -self.urgency(failure)
        return sorted((name for name in names if name in chosen), key=chosen.__getitem__)

    def record(self, result: Result) -> Result:
        if result.id not in self._running:
            self._file_faults[result.path] = result
        elif self.judge(self._running[result.id], result):
            return result  # a failure, which the scheduler tries again
        return replace(result, outcome=Outcome.SKIPPED)

    def finish_file(self, path: str, seconds: float) -> None:
        chosen = {failure.id for failure in self._running.values()}
        for failure in self.by_file[path]:
            if failure.id not in chosen and self.is_undecided(failure):
                self.judge(failure, self._file_faults.get(path))


def _why_no_blame(failure: Result, finding: Finding) -> FailureVerdict:
    suspects = tuple(sorted({each.op or ", ".join(each.dtypes) for each in finding.suspects}))
    if finding.passes:
        reason = NoBlame.UNSTEADY if failure.used_device is False else NoBlame.PASSES_NOW
        return FailureVerdict(reason=reason, suspects=suspects)
    # An op that leaves its result on the CPU makes a sound test mix devices.
    strays = any(each.kind == CauseKind.DEVICE for each in finding.suspects)
    if not strays and (finding.mixes_devices or mixes_devices(failure)):
        return FailureVerdict(reason=NoBlame.MIXES_DEVICES)
    if needed := finding.needed_on_cpu:
        return FailureVerdict(reason=NoBlame.PASSES_WITH_CPU_OPS, suspects=tuple(sorted(needed)))
    ops_agree = finding.ops_agree and not (failure.in_subprocess or finding.errors)
    if suspects:
        return FailureVerdict(reason=NoBlame.UNPROVEN, suspects=suspects, ops_agree=ops_agree)
    if "::" in failure.op and not failure.op.startswith("prims::"):  # as a vendor's own op
        error = f"{failure.op}: could not compare, because it is not one of torch's ops"
        return FailureVerdict(reason=NoBlame.NOT_COMPARED, suspects=(failure.op,), errors=(error,))
    if finding.errors:
        return FailureVerdict(reason=NoBlame.NOT_COMPARED)
    return FailureVerdict(reason=NoBlame.NO_DIFFERENCE, ops_agree=ops_agree)


class Comparing(Rerun):
    """Has workers examine the failures whose own record does not show their cause."""

    compares_ops = True

    def __init__(
        self,
        failures: Iterable[Result],
        conclude: Conclude,
        groups: FailureGroups,
        device_type: str,
        with_script: Callable[[], list[tuple[str | None, CauseKind]]],
    ) -> None:
        super().__init__(failures, conclude)
        self._groups, self._device_type, self._with_script = groups, device_type, with_script
        self._findings: dict[str, Finding] = {}
        self._died_in: dict[str, list[str]] = {}
        self._likely: dict[str, list[BlamedOp]] = {}
        self._device_failures: dict[str, FailureVerdict] = {}  # the first of each test

    def comparable_name(self, name: str) -> str:
        return canonical(name, self._device_type)

    def is_undecided(self, failure: Result) -> bool:
        return not self._groups.verdict(failure.id)

    def urgency(self, failure: Result) -> int:
        return self._groups.led_by(failure.id)

    def _deadly_ops(self, failure: Result) -> list[str]:
        first = [failure.op] if failure.outcome in DEATHS and failure.op else []
        return self._died_in.setdefault(failure.id, first)

    def triage_plan(self, test_id: TestId) -> TriagePlan:
        failure = self._running[str(test_id)]
        crashed = self._deadly_ops(failure)
        is_retried = failure.id in self._likely
        likely = [] if crashed or is_retried else self._groups.likely(failure.id)
        self._likely[failure.id] = likely
        keys = [blame.key for blame in likely]
        return TriagePlan(crashed, self._with_script(), keys)

    def hear(self, test_id: TestId, event: News) -> None:
        if isinstance(event, Finding):
            self._findings[self._running[str(test_id)].id] = event

    def _verdict(self, failure: Result, finding: Finding) -> FailureVerdict:
        if finding.likely:
            keys = set(map(tuple, finding.likely))
            blames = (each for each in self._likely[failure.id] if each.key in keys)
            verdict = FailureVerdict(blames=tuple(blames), compared=False)
        elif finding.blames:
            verdict = FailureVerdict(blames=blamed_ops(finding.blames))
        elif failure.id in self._device_failures:
            return self._device_failures[failure.id]
        else:
            verdict = _why_no_blame(failure, finding)
        return replace(verdict, errors=(*verdict.errors, *finding.errors))

    def _last_op(self, failure: Result, result: Result | None, finding: Finding | None) -> str:
        """Returns the op in which the worker died or its device failed, if either did."""
        if finding:
            op, error = finding.last_op, f"the device failed: {finding.device_failed}"
            suspects = (op,) if op else ()
            verdict = FailureVerdict(
                reason=NoBlame.DEVICE_FAILED, suspects=suspects, errors=(error,)
            )
            self._device_failures.setdefault(failure.id, verdict)
            return op
        if not result or result.outcome not in DEATHS:
            return ""
        # A test that is merely slow is in another op each time that it is stopped.
        return "" if result.outcome == failure.outcome == Outcome.TIMEOUT else result.op

    def judge(self, failure: Result, result: Result | None) -> bool:
        finding = self._findings.pop(failure.id, None)
        if finding and not finding.device_failed:
            has_erred = result and result.outcome == Outcome.ERROR  # after it told that
            if result and has_erred and result.message.startswith("triage could not"):
                finding.errors = [*finding.errors, first_line(result.message)]
            self._conclude(failure.id, self._verdict(failure, finding))
            return False
        if finding and self._likely[failure.id]:  # no op was watched, so none is known
            return True
        ops, last = self._deadly_ops(failure), self._last_op(failure, result, finding)
        if last and last not in ops and len(ops) < _MOST_DEATHS:
            ops.append(last)
            return True
        errors = (first_line(result.message),) if result and result.outcome == Outcome.ERROR else ()
        verdict = FailureVerdict(reason=NoBlame.NOT_EXAMINABLE, suspects=tuple(ops), errors=errors)
        self._conclude(failure.id, self._device_failures.get(failure.id, verdict))
        return False


def run_again(
    rerun: Rerun, request: RunRequest, deadline: float, progress: Progress | None
) -> Stop | None:
    """Raises `OutOfTime` at the deadline, which is by the monotonic clock."""
    survey = ImportSurvey(request.tree, list(rerun.by_file))
    tasks = [
        # The heaviest file comes first, so that time goes where most tests wait for it.
        file_task(request, survey, path, sum(map(rerun.urgency, failures)) + 1)
        for path, failures in rerun.by_file.items()
        if rerun.is_wanted(path, "")
    ]
    if not tasks:
        return None
    scheduler = Scheduler(tasks, rerun, _MOST_DEATHS, rerun.is_wanted)

    def tick() -> None:
        if time.monotonic() > deadline:
            raise OutOfTime
        if progress:
            progress(scheduler.share_done(), {})

    tick()
    spec = slot_spec(request, rerun.compares_ops)
    with open_slots(request, spec, tasks, preloader_for(request, tasks, survey)) as slots:
        return Controller(lambda device: scheduler, request.jobs, rerun).run(slots, tick)
