"""Runs a test, and names the limit that made it fail, if one did."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ..errors import DeviceFailed, described, quotes
from ..messages import Job, LimitScope, Report, Settings
from ..ops.differences import CpuEnding
from ..ops.flakiness import decides_outcome
from ..ops.mode_interception import interceptor_for
from ..ops.replay import Replayer
from .refusals import RefusalJudge
from .routing import Change, CrashTrials, Router
from .scope import CAST, may_cover

_MOST_TRIED_ALONE = 4
_LEAST_PAIRS, _SECONDS_FOR_PAIRS = 3, 0.5
_UNCHANGED = Change()

# Runs the test once, and if asked to, then tears all its fixtures down. It returns the report, and
# what each failure in the test raised.
RunTest = Callable[[bool], tuple[Report, list[str]]]


@functools.cache
def _every_op() -> set[str]:
    names = torch._C._dispatch_get_all_op_names()
    return {name[6:].partition(".")[0] for name in names if name.startswith("aten::")}


def _ops_to_route(limit: LimitScope) -> set[str]:
    # A call that is `unsupported` goes to the device first, unless that would drop its dtype.
    if limit.kind == "unsupported":
        return set() if limit.ops else {CAST}
    return set(limit.ops) or _every_op()


@dataclass(frozen=True)
class Attempt:
    result: Report
    errors: list[str]  # for each failure in the test, what was raised
    router: Router

    @property
    def passed(self) -> bool:
        return self.result.outcome == "passed"

    @property
    def failed(self) -> bool:
        return self.result.outcome in ("failed", "error")

    @property
    def calls(self) -> list[list[str]]:
        """Returns each recorded call as its op, and then its dtypes."""
        return [line.split(" ") for line in (self.result.ops or "").splitlines()]

    def may_have_met(self, limit: LimitScope) -> bool:
        return any(may_cover(limit, op, dtypes) for op, *dtypes in self.calls)


def _tell_other_reason(first: Attempt, again: Attempt, moved: list[LimitScope]) -> None:
    # The first error may be the limit's, and hide the one that needs mending.
    if moved and again.failed and again.result.message != first.result.message:
        names = ", ".join(each.name for each in moved)
        first.result.details += f"\nWith {names} on the CPU:\n{again.result.details}"


class Excuser:
    def __init__(
        self, settings: Settings, job: Job, restart_timeout: Callable[[Report], None]
    ) -> None:
        self._limits = job.limits
        self._interceptor = functools.partial(interceptor_for, settings, job)
        self._records_ops = not job.hides_ops
        self._replayer = Replayer.of(settings, job)
        self._trials = CrashTrials(self._of_kind("crash"), self._replayer, job.proven_crashes)
        unsupported = self._of_kind("unsupported")
        self._judge = RefusalJudge(unsupported, settings.wording, self._replayer)
        self._restart_timeout = restart_timeout
        self._run_test: RunTest
        self._first_result: Report
        self._refused_setup: tuple[list[str], list[LimitScope]] = [], []
        self._ends_process = False

    def _of_kind(self, *kinds: str) -> list[LimitScope]:
        return [each for each in self._limits if each.kind in kinds]

    @functools.cached_property
    def _narrowed(self) -> list[LimitScope]:
        """Returns the limits on a dtype in whose place the device gives another, with no error."""
        on_dtypes = (each for each in self._judge.limits if not each.ops)
        return [each for each in on_dtypes if any(map(self._replayer.narrows, each.dtypes))]

    def _attempt(self, change: Change, refusals: bool, tears_down: bool = False) -> Attempt:
        router = Router(change, self._replayer, self._trials, self._judge)
        ops = set(change.warnings).union(*map(_ops_to_route, (*self._trials.limits, *change.moved)))
        if ops or refusals:
            with self._interceptor().active(router, ops, refusals=refusals):
                result, errors = self._run_test(tears_down)
        else:
            result, errors = self._run_test(tears_down)
        self._ends_process = self._ends_process or result.last
        return Attempt(result, errors, router)

    def _again(self, change: Change = _UNCHANGED, tears_down: bool = False) -> Attempt:
        self._restart_timeout(self._first_result)
        self._replayer.check_device()
        return self._attempt(change, bool(self._judge.limits), tears_down)

    def _refusing(self, failure: Attempt, seen_in: Attempt) -> list[LimitScope]:
        """Returns the limits that name the refusals with which the test failed, if it failed of no more."""
        # A call that the CPU refuses too is the test's mistake, unless the test expects an error.
        expects_error = failure.result.message.startswith("AssertionError")
        refusals = [r for r in seen_in.router.refusals if expects_error or not r.cpu_refuses]
        limits = []
        for error in failure.errors:
            named = [each.limit for each in refusals if quotes(error, each.error)]
            if not (named and self._judge.is_refusal(error)):
                return []
            limits.append(named[-1])
        return limits

    def _refused(self, first: Attempt) -> list[LimitScope]:
        if not (self._judge.limits and first.errors):
            return []
        if not all(map(self._judge.is_refusal, first.errors)):
            return []
        if first.result.outcome != "error":
            return self._refusing(first, self._again())
        # pytest raises the error of a `setUpClass` again for each test, until it is torn down.
        if first.errors != self._refused_setup[0] or first.calls:
            self._again(tears_down=True)
            self._refused_setup = first.errors, self._refusing(first, self._again())
        return self._refused_setup[1]

    def _warned(self, first: Attempt) -> list[LimitScope]:
        """Finds the limit on whose warning the test fails. That comes only once, so it is repeated."""
        for limit in self._of_kind("fallback"):
            given = first.result.warned
            warned = Change(warnings={op: text for op, text in given.items() if op in limit.ops})

            def passes(is_quiet: bool, warned: Change = warned) -> bool:
                return self._again(_UNCHANGED if is_quiet else warned).passed

            if warned.warnings and decides_outcome(passes, _LEAST_PAIRS, _SECONDS_FOR_PAIRS):
                return [limit]
        return []

    def _clears(self, attempt: Attempt) -> bool:
        """Returns whether the test passed, or got as far as a refusal that a limit names."""
        return attempt.passed or bool(self._refusing(attempt, attempt))

    def _fewest(self, change: Change) -> Change:
        for limit in reversed(list(change.moved)):
            rest = replace(change, moved=[each for each in change.moved if each is not limit])
            if rest.moved and self._clears(self._again(rest)):
                change = rest
        return change

    def _is_wrong(self, limit: LimitScope, attempt: Attempt, first: Attempt) -> bool:
        """Returns whether one of its calls gives another result, and the test did not fail of a refusal."""
        is_wrong = False
        for call in attempt.router.samples.get(limit, ()):
            if found := self._replayer.any_difference(call):
                is_refusal = isinstance(found.expected, CpuEnding)
                if is_refusal and any(quotes(error, found.got) for error in first.errors):
                    return False
                is_wrong = is_wrong or not is_refusal
            if is_wrong and not any(first.errors):
                break
        return is_wrong

    def _proven(self, first: Attempt, change: Change) -> list[LimitScope]:
        """Returns the limits whose faults are seen, and with whose calls on the CPU the test passes."""
        change = self._fewest(change)
        attempt = self._again(replace(change, keeps_samples=True))
        wrong = (each for each in change.moved if each.kind == "wrong")
        if not all(self._is_wrong(each, attempt, first) for each in wrong):
            return []

        def passes(is_changed: bool) -> bool:
            again = self._again(change if is_changed else _UNCHANGED)
            return self._clears(again) if is_changed else not again.failed or self._clears(again)

        if not (
            self._clears(attempt) and decides_outcome(passes, _LEAST_PAIRS, _SECONDS_FOR_PAIRS)
        ):
            return []
        return [*change.moved, *self._refusing(attempt, attempt)]

    def _moved(self, first: Attempt) -> list[LimitScope]:
        movable = self._of_kind("wrong", "tolerance") + [e for e in self._judge.limits if e.ops]
        narrowed = self._narrowed
        casts = narrowed and any(op == CAST for op, *_ in first.calls)
        if self._records_ops and not (casts or any(map(first.may_have_met, movable))):
            return []
        # All of them at first, since the test may meet others once it gets further.
        changes = [Change([*movable, *narrowed])]
        for number, change in enumerate(changes):
            attempt = self._again(change)
            used = [each for each in attempt.router.used if each in change.moved]
            if used and self._clears(attempt):
                return self._proven(first, replace(change, moved=used))
            if not number:
                _tell_other_reason(first, attempt, used)
                if attempt.router.saw_transform:
                    changes.append(replace(change, with_backward=True))
                if len(used) > 1:  # one that is not needed may disturb the test
                    changes += [Change([each]) for each in used[:_MOST_TRIED_ALONE]]
        return []

    def _causes(self, first: Attempt) -> list[LimitScope]:
        """Returns the limits that made the test fail. What keeps them from being tried is noted."""
        try:
            causes = self._refused(first) or self._warned(first) or self._moved(first)
            self._replayer.check_device()
        except DeviceFailed as failure:
            self._ends_process, causes = True, []
            self._replayer.errors.append(f"the device failed ({failure})")
        except Exception as error:
            causes = []
            self._replayer.errors.append(described(error))
        return causes

    def run(self, run_test: RunTest) -> Report:
        """Returns the report of the test's first attempt, with the limits that excuse it."""
        self._run_test = run_test
        self._replayer.errors.clear()
        first = self._attempt(_UNCHANGED, refusals=False)
        result = self._first_result = first.result
        spared = list(first.router.used)
        limits = spared if first.passed else []
        if first.failed and not self._ends_process and (causes := self._causes(first)):
            limits = [*causes, *spared]
        if limits:
            result.limits = list(dict.fromkeys(each.name for each in limits))
        elif first.failed and (errors := self._replayer.errors):
            result.details += f"\nNo limit was proven: {errors[0]}."
        if spared:
            result.spared_by = [each.name for each in spared]
            result.proven_crashes = sorted(self._trials.proven)
        return replace(result, last=self._ends_process)
