"""Looks for the cause of a failure for which no op is blamed: on the CPU, or with more time."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from torchgraft.diagnose.triage.reruns import Conclude, Rerun
from torchgraft.diagnose.triage.symptoms import (
    asks_for_cuda,
    lacks_a_feature,
    misses_a_name,
    place,
    refuses_the_device,
    stops_in_compiler,
    symptom,
)
from torchgraft.diagnose.triage.verdicts import FailureVerdict
from torchgraft.report.results import FAILURES, PASSES, Result
from torchgraft.report.triage import NoBlame

TIME_FACTOR = 3
# Each hang costs all of that time, and a broken device makes hundreds of tests hang.
_MOST_HANGS_IN_A_ROW = 3


class OnTheCpu(Rerun):
    def __init__(
        self,
        failures: Iterable[Result],
        conclude: Conclude,
        verdicts: dict[str, FailureVerdict],
        device_type: str,
        sent_no_op: Callable[[Result], bool],
    ) -> None:
        super().__init__(failures, conclude)
        self._verdicts, self._sent_no_op = verdicts, sent_no_op
        self._device_type = device_type
        self._device = re.compile(rf"(?i){re.escape(device_type)}|privateuse1|cpu")

    def comparable_name(self, name: str) -> str:
        return self._device.sub("", name)

    def is_undecided(self, failure: Result) -> bool:
        return not self._verdicts[failure.id].tried_on_cpu

    def _reason(self, failure: Result, on_cpu: Result | None) -> NoBlame | None:
        verdict = self._verdicts[failure.id]
        if asks_for_cuda(failure) and self._device_type != "cuda":
            return NoBlame.NEEDS_CUDA
        if on_cpu and on_cpu.outcome in FAILURES:
            same = self.comparable_name(symptom(on_cpu)) == self.comparable_name(symptom(failure))
            same = same and place(on_cpu) == place(failure)
            # A test that names the device fails sooner on the CPU. It is still the test's own
            # mistake if it fails on the device when each op gives exactly the CPU's results.
            if same or (verdict.ops_agree and not lacks_a_feature(failure)):
                return NoBlame.FAILS_ON_CPU
        if verdict.suspects or failure.op:  # an op may yet be at fault
            return None
        if stops_in_compiler(failure):
            return NoBlame.COMPILER
        if refuses_the_device(failure, self._device_type):
            return NoBlame.DEVICE_REFUSED
        if misses_a_name(failure):
            return NoBlame.MISSING_FEATURE
        is_repeated = verdict.reason == NoBlame.NO_DIFFERENCE
        if is_repeated and on_cpu and on_cpu.outcome in PASSES and self._sent_no_op(failure):
            return NoBlame.OUTSIDE_KERNELS
        return None

    def judge(self, failure: Result, result: Result | None) -> bool:
        reason = self._reason(failure, result)
        verdict = self._verdicts[failure.id]
        if reason:
            verdict = FailureVerdict(reason=reason, errors=verdict.errors)
        self._conclude(failure.id, replace(verdict, tried_on_cpu=True))
        return False


class WithMoreTime(Rerun):
    """Tells a slow test from one that hangs."""

    def __init__(
        self, failures: Iterable[Result], conclude: Conclude, verdicts: dict[str, FailureVerdict]
    ) -> None:
        super().__init__(failures, conclude)
        self._verdicts, self._hangs = verdicts, 0

    def is_undecided(self, failure: Result) -> bool:
        return self._hangs < _MOST_HANGS_IN_A_ROW and not self._verdicts[failure.id].tried_longer

    def judge(self, failure: Result, result: Result | None) -> bool:
        verdict = self._verdicts[failure.id]
        if result and result.outcome in PASSES:
            verdict = FailureVerdict(reason=NoBlame.SLOW, tried_on_cpu=True)
        self._hangs = self._hangs + 1 if result and result.outcome == failure.outcome else 0
        self._conclude(failure.id, replace(verdict, tried_longer=True))
        return False
