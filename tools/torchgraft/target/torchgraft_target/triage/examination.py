"""Runs one failed test again and again, until it is known which ops make it fail."""

from collections.abc import Callable, Collection
from dataclasses import replace

import torch

from ..errors import DeviceFailed, same_words
from ..messages import BlameKey, Finding, Job, OpFault, Report, Settings, TriagePlan
from ..ops.calls import is_torchs
from ..ops.differences import Kind
from ..ops.flakiness import decides_outcome
from ..ops.judge.choices import has_several_answers
from ..ops.traits import has_traits
from .backend_calls import calls_into_backend
from .evidence import dtype_evidence, ever_better_evidence
from .samples import Doubt, Sample
from .suspects import FEW_CALLS, Blame, Suspects
from .watching import Watcher

_MANY_CALLS = 2000  # how many calls of one kind are compared if the first few show nothing
_MOST_ROUNDS = 6
_SECONDS_FOR_PAIRS = 0.05
_MOST_NARROWED = 12  # ops among which those that a test needs on the CPU are looked for
_NEVER_SEEN = {"detach", "alias"}  # as in interceptor.cpp
_NO_FAILURE = Report("passed")


class Examination:
    """Finds the ops behind one failure. `attempt` runs the test once, and `tell` sends a finding."""

    def __init__(
        self,
        settings: Settings,
        job: Job,
        plan: TriagePlan,
        attempt: Callable[[], Report],
        tell: Callable[[Finding], None],
        restart_timeout: Callable[[], None],
    ) -> None:
        self._suspects = Suspects(settings, job, plan, restart_timeout)
        self._any_difference = plan.any_difference
        self._known = {tuple(key) for key in plan.known}
        self._causes = plan.causes
        self._likely = [(op, kind) for op, kind in plan.likely]
        self._attempt, self._tell = attempt, tell
        self._crash_samples: list[Sample] = []
        self._failure = _NO_FAILURE  # the first one
        self._latest = _NO_FAILURE  # the outcome of the last run
        self._last_watch = Watcher(self._suspects.replayer)  # of a run that failed
        self._unsure: list[str] = []  # its ops that were not seen to give exactly the CPU's results
        self._has_told = False
        self._in_place = False  # the test notices if an op runs on the CPU

    def _run_with(self, keys: Collection[BlameKey], watch: int = 0) -> tuple[bool, Watcher]:
        """Returns whether the test passes with those ops on the CPU."""
        with self._suspects.on_cpu(keys, watch, in_place=self._in_place) as watcher:
            outcome = self._latest = self._attempt()
        self._crash_samples += [s for s in watcher.samples if s.doubt is Doubt.CRASHED]
        passes = outcome.outcome not in ("failed", "error")
        if not passes and self._failure is _NO_FAILURE:
            self._failure = outcome
        return passes, watcher

    def _run(self, blames: Collection[Blame], watch: int = 0) -> tuple[bool, Watcher]:
        return self._run_with([each.key for each in blames], watch)

    def _decides(self, keys: Collection[BlameKey]) -> bool:
        # A test that fails at random may pass with any op on the CPU.
        return decides_outcome(
            lambda moved: self._run_with(keys if moved else ())[0], 1, _SECONDS_FOR_PAIRS
        )

    def _enough_of(self, keys: list[BlameKey]) -> list[BlameKey]:
        """Returns as few of the ops as make the test pass, which all do. Outer ops go first."""
        for key in reversed(keys[-_MOST_NARROWED:]):
            rest = [each for each in keys if each != key]
            if rest and self._run_with(rest)[0]:
                keys = rest
        return keys

    def _proven_among(self, keys: list[BlameKey]) -> list[BlameKey]:
        if len(keys) > 1:
            keys = self._enough_of(keys) if self._run_with(keys)[0] else []
        return keys if keys and self._decides(keys) else []

    def _note_watch(self, watcher: Watcher, limit: int) -> None:
        recorded = (line.partition(" ")[0] for line in (self._latest.ops or "").splitlines())
        unseen = [op for op in recorded if not 0 < watcher.calls[op] < limit]
        self._last_watch = watcher
        self._unsure = [
            op for op in dict.fromkeys([*watcher.unsure, *unseen]) if op not in _NEVER_SEEN
        ]

    def _without_unsure_ops(self, finding: Finding) -> Finding:
        """Adds whether the failure is the test's own, for a test in which no op was proven at fault.

        A kernel may be off by less than the tolerance, or only in calls that were not compared.
        """
        keys: list[BlameKey] = [(op, Kind.VALUES.value) for op in self._unsure if is_torchs(op)]
        keys += [each.key for each in self._suspects.blames if each.key not in keys]
        with calls_into_backend(self._suspects.replayer.device.type) as asked:
            passes = self._run_with(keys)[0]
        if passes:
            return replace(finding, needed_on_cpu=[op for op, _ in self._proven_among(keys) if op])
        is_same = same_words(self._failure.message, self._latest.message)
        # An op that is beyond the interceptor's reach has stayed on the device.
        reached = self._last_watch.calls.keys() | self._last_watch.unsure.keys()
        reached |= {each.op for each in self._suspects.blames}
        return replace(
            finding, ops_agree=is_same and reached.issuperset(self._unsure) and not asked
        )

    def _is_the_failure(self, error: object) -> bool:
        return str(error) in self._failure.message + self._failure.details

    def _finds_more(self, watcher: Watcher) -> bool:
        # The calls that were seen to depart come first. The others cost more to check.
        return any(
            self._suspects.confirm(sample for sample in watcher.samples if sample.doubt is doubt)
            for doubt in (Doubt.DEPARTED, Doubt.OTHER_ERROR, Doubt.UNCOMPARED, Doubt.GRADIENT)
        )

    def _passes_in_place(self, blames: list[Blame]) -> bool:
        """Mends wrong values on the device, for a test that checks what autograd has saved or the like."""
        self._in_place = any(each.difference.kind is Kind.VALUES for each in blames)
        self._in_place = self._in_place and self._run(blames)[0]
        return self._in_place

    def _needed(self, tried: int) -> list[Blame] | None:
        """Returns as few blames as make the test pass. The first `tried` did not, together."""
        blames = self._suspects.blames
        if not (self._run(blames)[0] or self._passes_in_place(blames)):
            # Perhaps an op that is not needed does not survive its trip to the CPU.
            singles = blames[tried:] if len(blames) > 1 else []
            return next(([each] for each in singles[:4] if self._run([each])[0]), None)
        for blame in reversed(list(blames)):
            rest = [each for each in blames if each.op != blame.op]
            if len(rest) < len(blames) and self._run(rest)[0]:
                blames = rest
        return blames

    def _search(self) -> list[Blame] | None:
        """Returns the blames with which the test passes, or None if it never does."""
        limit = FEW_CALLS
        for _ in range(_MOST_ROUNDS):
            blames = self._suspects.blames
            passes, watcher = self._run(blames, limit)
            if passes:
                return blames if self._run(blames)[0] else None
            self._note_watch(watcher, limit)
            if self._finds_more(watcher):
                if any(each.missing_dtype for each in self._own_errors()):
                    return None  # no result in that dtype could be brought back from the CPU
                if (needed := self._needed(len(blames))) is not None:
                    return needed
            elif limit == FEW_CALLS and max(watcher.calls.values(), default=0) >= limit:
                limit = _MANY_CALLS
            else:
                break
        # A watched run stops before a crashing op if any call seemed to depart, also a sound one.
        blames = self._suspects.blames
        return blames if self._suspects.crashed and self._run(blames)[0] else None

    def _own_errors(self) -> list[Blame]:
        # A refusal needs no other proof if it is the very error with which the test failed.
        refusals = (b for b in self._suspects.blames if b.difference.kind is Kind.UNSUPPORTED)
        valid = (each for each in refusals if not each.difference.cpu_refuses)
        return [each for each in valid if self._is_the_failure(each.difference.got)][:1]

    def _refused_dtype(self) -> list[OpFault]:
        """Blames a dtype that the device refuses even to copy, so that no call can be compared."""
        replayer = self._suspects.replayer
        for name in self._failure.in_op.split(" ")[1:]:
            if not replayer.holds(dtype := getattr(torch, name)):
                shown = dtype_evidence(dtype, replayer)
                return [OpFault(None, Kind.UNSUPPORTED.value, [name], shown)]
        return []

    def _finding(self, proven: list[Blame], passes: bool) -> Finding:
        suspects, watch = self._suspects, self._last_watch
        blames = [each.fault for each in proven]
        has_ties = any(map(has_several_answers, watch.calls))
        return Finding(
            passes=passes,
            mixes_devices=any(map(self._is_the_failure, suspects.misplaced)),
            is_random=watch.saw_random,
            may_differ=watch.saw_random or has_ties or bool(suspects.replayer.rounded),
            suspects=[each.fault for each in suspects.blames if each not in proven],
            blames=blames if blames or passes else self._refused_dtype(),
        )

    def _report(self, finding: Finding) -> None:
        self._suspects.replayer.check_device()
        self._tell(replace(finding, errors=list(dict.fromkeys(self._suspects.replayer.errors))))
        self._has_told = True

    def _proven(self) -> tuple[list[Blame], bool]:
        """Returns the blames, and whether the test ever passed."""
        suspects, needed = self._suspects, self._search()
        if needed and not (self._any_difference or self._decides([each.key for each in needed])):
            needed = []
        crashes = suspects.confirm_crashes(self._crash_samples)
        proven = [*crashes, *(self._own_errors() if needed is None else needed)]
        if self._any_difference:
            others = [each for each in suspects.blames if each not in proven]
            proven += filter(suspects.still_differs, others)
        return proven, needed is not None

    def _examine(self) -> None:
        if likely := self._proven_among(self._likely):
            self._report(Finding(likely=likely))
            return
        suspects, self._failure = self._suspects, _NO_FAILURE
        proven, passes = self._proven()
        finding = self._finding(proven, passes)
        # Told at each step, as a smaller input may crash the process.
        self._report(finding)
        has_leads = passes or finding.blames or suspects.crashed
        if not (has_leads or self._any_difference):
            self._report(self._without_unsure_ops(finding))
        for blame, fault in zip(proven, finding.blames, strict=False):
            if blame.key in self._known and not blame.missing_dtype:
                continue
            alike = (each for each in self._causes if (each.op, each.kind) == blame.key and each.op)
            if known := next((c for c in alike if has_traits(blame.call, c.traits)), None):
                fault.traits = known.traits
                continue
            for fault.reproduction in ever_better_evidence(blame, suspects):
                fault.traits = fault.reproduction.traits
                self._report(finding)
        if suspects.replayer.errors and proven:
            self._report(finding)

    def run(self) -> None:
        """Examines the test. If the device fails, what was told holds, and the process must end."""
        try:
            self._examine()
        except DeviceFailed as failure:
            if not self._has_told:
                self._tell(Finding(device_failed=str(failure), last_op=self._suspects.last_op))
            raise
