"""Judges a run against the last one of its kind."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.ids import file_of
from torchgraft.report.causes import causes
from torchgraft.report.fingerprint import BACKEND, FAULTS, LIMITS, TESTS, differing
from torchgraft.report.history.store import (
    LEFT_DEVICE_IDLE,
    OUTCOME_BITS,
    STORED_OUTCOMES,
    USED_DEVICE,
    DamagedHistory,
    History,
    open_history,
    rebuild,
    stored_id,
)
from torchgraft.report.night import ChangedTests, KeptRun, Night
from torchgraft.report.results import (
    DEVICE_ONLY,
    FAILURES,
    PASSES,
    Outcome,
    Result,
    Run,
)
from torchgraft.report.results_folder import HISTORY_NAME
from torchgraft.report.sameness import distinct
from torchgraft.report.storing import write_results
from torchgraft.upstream.builds import OWN_CODE, TORCH, VENDOR

_RUNS_IN_A_TREND = 30
_RUNS_THAT_SHOW_FLAKINESS = 10
_KINDS_OF_PARTS = dict.fromkeys((VENDOR, OWN_CODE, BACKEND, FAULTS), "backend") | {
    TORCH: "torch",
    LIMITS: "limits",
}
_Cause = tuple[str, str | None]  # its text and its op


def _outcome(code: int) -> Outcome | None:
    return STORED_OUTCOMES[code & OUTCOME_BITS]


def _differences(before: KeptRun, after: KeptRun) -> tuple[str, ...]:
    """Returns what differs between two runs, apart from the tests themselves."""
    parts = differing(before.fingerprint, after.fingerprint, but=[TESTS])
    kinds = {_KINDS_OF_PARTS.get(part, "settings") for part in parts}
    differs = {
        "torch": (before.torch, before.torch_commit) != (after.torch, after.torch_commit),
        "backend": (before.vendor, before.faults) != (after.vendor, after.faults),
        "limits": before.limits != after.limits,
        "settings": False,
    }
    return tuple(name for name, is_so in differs.items() if is_so or name in kinds)


def _grouped(tests: Iterable[tuple[str, _Cause, tuple[str, ...]]]) -> list[ChangedTests]:
    """Groups tests by cause. Causes that name an op come first, then those with most tests."""
    groups: dict[tuple[_Cause, tuple[str, ...]], list[str]] = {}
    for test, cause, changed in tests:
        groups.setdefault((cause, changed), []).append(test)
    found = [ChangedTests(*cause, ids, changed) for (cause, changed), ids in groups.items()]
    return sorted(found, key=lambda group: (not group.op, -len(group.tests)))


class _Judge:
    def __init__(self, history: History, run: Run, trend: list[KeptRun]) -> None:
        self._history, self._run, self._trend = history, run, trend
        self._earlier = trend[-2]
        self._outcomes = partial(history.outcomes_as_in, run)
        self._before, self._now = map(self._outcomes, trend[-2:])
        self._sources = history.sources(self._earlier)
        self._differences = _differences(*trend[-2:])

    def _number(self, test_id: str) -> int:
        return self._history.numbers[stored_id(test_id, self._run)]

    def _changed(self, test: Result) -> tuple[str, ...]:
        """Returns what changed for this test. Older results do not say whether its file did."""
        then, now = self._sources.get(test.path), self._run.sources.get(test.path)
        is_other = (then and now and then != now) or not self._before[self._number(test.id)]
        return ("test", *self._differences) if is_other else self._differences

    def _new_failures(self, tests: list[Result]) -> list[ChangedTests]:
        triage = self._run.triage
        by_message = causes(replace(self._run, tests=tests, triage=None))
        found: dict[str, _Cause] = {t.id: (c.summary, None) for c in by_message for t in c.tests}
        # The largest cause has the last word on a test with several.
        for cause in reversed(triage.causes if triage else []):
            if not cause.reason:
                found |= dict.fromkeys(cause.tests, (cause.summary, cause.op))
        return _grouped((test.id, found[test.id], self._changed(test)) for test in tests)

    def _fixed(self, tests: list[Result]) -> list[ChangedTests]:
        stored = reversed(self._history.causes(self._earlier))
        found = {number: (each.summary, each.op) for each in stored for number in each.tests}
        unknown = ("not triaged", None)
        return _grouped(
            (test.id, found.get(self._number(test.id), unknown), self._changed(test))
            for test in tests
        )

    def _with_unloaded_files(self) -> bytearray:
        """Returns the last run's outcomes, with older ones for a file that failed to load only then."""
        ids, before = self._history.ids, bytearray(self._before)
        numbers = (self._history.numbers.get(path) for path in {t.path for t in self._run.tests})
        mended = {ids[n]: n for n in numbers if n is not None and before[n] and not self._now[n]}
        for run in reversed(self._trend[:-2]):
            if not mended:
                break
            older = self._outcomes(run)
            loaded = {path for path, number in mended.items() if not older[number]}
            for number in (n for n, code in enumerate(older) if code and file_of(ids[n]) in loaded):
                before[number] = before[number] or older[number]
            mended = {path: number for path, number in mended.items() if path not in loaded}
        return before

    def _vanished(self) -> list[str]:
        ids, files = self._history.ids, {test.path for test in self._run.tests}
        left_out = LEFT_DEVICE_IDLE if DEVICE_ONLY in self._run.setting.selection else 0
        pairs = enumerate(zip(self._with_unloaded_files(), self._now, strict=True))
        gone = (ids[n] for n, (then, now) in pairs if then and not (now or then & left_out))
        # A file that could not be imported, and now can, has not vanished.
        return [test for test in gone if test and test not in files]

    def _flipped_before(self, tests: list[Result]) -> set[str]:
        """Returns the tests that went from a pass to a failure, or back, with nothing changed."""
        flipped: set[str] = set()
        runs = self._trend[-_RUNS_THAT_SHOW_FLAKINESS:-1] if tests else []
        for pair in (pair for pair in pairwise(runs) if not _differences(*pair)):
            one, other = map(self._outcomes, pair)
            then, later = map(self._history.sources, pair)
            for test in tests:
                number, path = self._number(test.id), file_of(test.id)
                seen = {_outcome(one[number]), _outcome(other[number])}
                has_flipped = seen.intersection(PASSES) and seen.intersection(FAILURES)
                if has_flipped and then.get(path) == later.get(path):
                    flipped.add(test.id)
        return flipped

    def night(self) -> Night:
        failing, fixed, skipped, left = [], [], [], []
        for test in distinct(self._run.tests, self._run.setting.device_type).values():
            before = _outcome(code := self._before[self._number(test.id)])
            if test.outcome in FAILURES and before not in FAILURES:
                failing.append(test)
            elif test.outcome == Outcome.SKIPPED and before not in (None, Outcome.SKIPPED):
                # To put a test that fails on a list is the user's own decision.
                skipped += [test.id] if before in PASSES or not test.expected else []
            elif test.outcome == Outcome.XFAILED and before == Outcome.PASSED:
                skipped += [] if test.expected or test.limit else [test.id]  # by `pytest.xfail()`
            elif test.outcome in PASSES and code & USED_DEVICE and test.used_device is False:
                left.append(test.id)
            elif test.outcome in PASSES and before in (*FAILURES, Outcome.XFAILED):
                fixed.append(test)
        unexplained = [test for test in (*failing, *fixed) if not self._changed(test)]
        return Night(
            self._earlier,
            self._trend,
            new_failures=self._new_failures(failing),
            fixed=self._fixed(fixed),
            vanished=self._vanished(),
            flaky=sorted(self._flipped_before(unexplained)),
            newly_skipped=skipped,
            left_device=left,
        )


def _night(history: History, run: Run) -> Night | None:
    trend = history.up_to(run, _RUNS_IN_A_TREND)
    if len(trend) < 2:
        return Night(None, trend) if trend else None
    return _Judge(history, run, trend).night()


def _judged(run: Run, folder: Path, *, add: bool) -> tuple[Night | None, list[str]]:
    """Returns what changed since the last run, and warnings about damage to the history."""

    def attempt() -> tuple[Night | None, list[str]]:
        with open_history(folder) as history:
            if add:
                history.add(run)
            return _night(history, run), history.warnings

    try:
        return attempt()
    except DamagedHistory:
        if not add:
            raise
        rebuilt = rebuild(folder)
        night, warnings = attempt()
        return night, [rebuilt, *warnings]


def keep_causes(run: Run, folder: Path) -> None:
    """Stores a triage's causes, so that a later run can say what was fixed. Errors are ignored."""
    if (folder / HISTORY_NAME).is_file():
        with suppress(TorchgraftError), open_history(folder) as history:
            if history.up_to(run, 1):
                history.add(run)


def with_night(run: Run, folder: Path, *, add: bool = False) -> Run:
    """Adds to a run what changed since the last one. A broken history gives only a warning."""
    if not (add or (folder / HISTORY_NAME).is_file()):
        return run
    try:
        night, damage = _judged(run, folder, add=add)
    except TorchgraftError as error:
        return replace(run, warnings=[*run.warnings, f"The history is not used. {error}"])
    judged = replace(run, night=night, warnings=[*run.warnings, *damage])
    judged = judged.with_doubts(night.doubts if night else ())
    # Whoever gets only the results file must not take the night for a good one.
    if add and run.stored and judged.doubts != run.doubts:
        write_results(run.stored, judged)
    return judged
