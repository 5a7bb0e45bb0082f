"""Turns what the workers say of a script into causes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.diagnose.blames import blamed_ops
from torchgraft.diagnose.triage import symptoms
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import Outcome, Result
from torchgraft.report.triage import CauseKey, NoBlame, RootCause
from torchgraft.target.torchgraft_target.messages import (
    Event,
    Finding,
    OpFault,
    Report,
    ScriptProgress,
)

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_CLEAN_EXIT = "exited with status 0"


def _without_blame(reason: NoBlame, *suspects: str) -> RootCause:
    return RootCause(reason.kind, reason=reason, suspects=suspects)


def _place_of_end(ending: Report, script: str) -> tuple[str, int]:
    """Returns the innermost line in the script's folder. A dump has it first, a traceback last."""
    frames = [(path, int(line)) for path, line in _FRAME.findall(ending.details)]
    own = [each for each in frames if Path(each[0]).is_relative_to(Path(script).parent)]
    own = [each for each in own if each[0] == script or "-packages/" not in each[0]]
    return own[-1 if ending.outcome == Outcome.FAILED else 0] if own else ("", 0)


@dataclass
class ScriptFindings:
    # Of the script's latest run.
    progress: ScriptProgress = field(default_factory=ScriptProgress)
    ending: Report = field(default_factory=lambda: Report(Outcome.PASSED))
    device_failure: Finding | None = None
    crashed: list[str] = field(default_factory=list)  # the ops in which earlier runs ended
    deaths: dict[str, Report] = field(default_factory=dict)  # by op, how it ended a run
    # Of its samples, by op.
    offered: list[str] = field(default_factory=list)
    examined: set[str] = field(default_factory=set)
    findings: dict[str, Finding] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def begin_run(self) -> None:
        self.progress, self.device_failure = ScriptProgress(), None

    def hear_of_script(self, event: Event) -> None:
        if isinstance(event, ScriptProgress):
            self.progress = event
        elif isinstance(event, Finding):
            self.device_failure = event
        elif isinstance(event, Report):
            self.ending = event
            if failure := self.device_failure:
                self.ending = replace(event, message=f"the device failed: {failure.device_failed}")
            elif event.outcome == Outcome.CRASHED and event.message.endswith(_CLEAN_EXIT):
                self.ending = event if event.in_op else Report(Outcome.PASSED)
            if op := self.deadly_op:
                self.deaths.setdefault(op, self.ending)

    @property
    def deadly_op(self) -> str:
        """The op in which the latest run crashed, hung or lost its device, if it did."""
        if self.device_failure:
            return self.device_failure.last_op
        has_died = self.ending.outcome in (Outcome.CRASHED, Outcome.TIMEOUT)
        return OpCall.parse(self.ending.in_op).op if has_died else ""

    def hear_of_samples(self, event: Event) -> None:
        if isinstance(event, Finding):
            self.findings[event.name] = event
        elif isinstance(event, Report):
            self.examined.add(event.name)
            if event.outcome != Outcome.PASSED:
                self.errors[event.name] = f"its calls could not all be examined: {event.message}"

    def ending_words(self) -> str:
        ending = self.ending
        if ending.outcome == Outcome.TIMEOUT:
            return f"no op ended for {ending.seconds:.0f} s. --timeout gives it more time"
        return "" if ending.outcome == Outcome.PASSED else ending.message

    def _at_site(self, cause: RootCause, fault: OpFault, sampled: str) -> RootCause:
        calls = self.progress.departures.get(fault.op or sampled, 1)
        return replace(cause, calls=calls, **vars(fault.site)) if fault.site else cause

    def _of_samples(self) -> Iterator[RootCause]:
        for op, finding in self.findings.items():
            for fault, blame in zip(finding.blames, blamed_ops(finding.blames), strict=True):
                trigger = blame.reproduction.trigger if blame.reproduction else fault.trigger
                yield self._at_site(replace(RootCause.of(blame), trigger=trigger), fault, op)
            reason = NoBlame.MIXES_DEVICES if finding.mixes_devices else NoBlame.NOT_REPEATED
            for fault in finding.suspects:
                yield self._at_site(_without_blame(reason, op), fault, op)
        for op, calls in self.progress.departures.items():
            if op not in self.findings:
                yield replace(_without_blame(NoBlame.NOT_EXAMINABLE, op), calls=calls)

    def _reason_of_end(self, device_type: str) -> NoBlame:
        ending = self.ending
        failure = Result(
            "", Outcome(ending.outcome), message=ending.message, details=ending.details
        )
        if self.device_failure:
            return NoBlame.DEVICE_FAILED
        if symptoms.mixes_devices(failure):
            return NoBlame.MIXES_DEVICES
        if symptoms.asks_for_cuda(failure) and device_type != "cuda":
            return NoBlame.NEEDS_CUDA
        return NoBlame.SCRIPT_FAILS

    def _of_ends(
        self, blamed: list[RootCause], script: str, device_type: str
    ) -> Iterator[RootCause]:
        """Yields the causes for the runs that did not come to their end, and that no blame explains."""
        ops = {each.op for each in blamed}
        for op, ending in self.deaths.items():
            if op not in ops:
                path, line = _place_of_end(ending, script)
                yield replace(_without_blame(NoBlame.NOT_REPEATED, op), path=path, line=line)
        lacks_dtype = any(not (each.op or each.reason) for each in blamed)
        if self.ending.outcome not in (Outcome.PASSED, Outcome.SKIPPED) and not (
            self.deadly_op or lacks_dtype
        ):
            path, line = _place_of_end(self.ending, script)
            yield replace(_without_blame(self._reason_of_end(device_type)), path=path, line=line)
        elif not (self.progress.compared or blamed or self.deaths):
            yield _without_blame(
                NoBlame.NOT_COMPARED if self.progress.calls else NoBlame.NO_DEVICE_USE
            )

    def causes(self, script: str, device_type: str) -> list[RootCause]:
        """Returns the blames in the order in which the script met them, and then the other causes."""
        distinct: dict[CauseKey | int, RootCause] = {}
        for place, cause in enumerate(self._of_samples()):
            distinct.setdefault(place if cause.reason else cause.blame.key, cause)
        found = sorted(distinct.values(), key=lambda cause: bool(cause.reason))
        return [*found, *self._of_ends(found, script, device_type)]

    def warnings(self) -> tuple[str, ...]:
        by_op = [*self.progress.gaps.items(), *self.errors.items()]
        found = [f"{op}: {why}" for op, why in by_op]
        found += [error for finding in self.findings.values() for error in finding.errors]
        if self.ending.in_subprocess:
            found.append("The script started other processes. Their ops were not compared.")
        return tuple(dict.fromkeys(found))
