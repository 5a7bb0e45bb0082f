"""Picks the few trials that show the most of an API."""

import re
from collections import Counter
from collections.abc import Sequence

from ...questions import WrittenTest
from ..inspection.subject import InspectedApi
from .composing import further_test, tests_of
from .exploring import Trial
from .observing import stable_start
from .portability import portable
from .scenario import HOOK_LOG

_MOST_ERRORS = 2
_MOST_CHECKED = 16
_ENOUGH_ALIKE = 2  # of tests that differ in their values alone


def _traits(trial: Trial) -> set[tuple[str, object]]:
    """Returns what sets a trial's behaviour apart from that of others."""
    seen = trial.seen
    if seen.error:
        return {("error", (seen.error, stable_start(seen.message)[:16]))}
    found: set[tuple[str, object]] = {("line", line) for line in seen.lines}
    facts = seen.result | seen.after | seen.inside
    found |= {
        ("answer", (k, v))
        for k, v in facts.items()
        if k in ("result", HOOK_LOG) and v in ("True", "False", "None", "[]")
    }
    found |= {("kind", (k, v)) for k, v in facts.items() if k.endswith(" result")}
    found |= {("change", key) for key in (*seen.after, *seen.inside) if "._" not in key}
    found |= {("warning", tuple(seen.warning)), ("values", str(seen.outcome))}
    return found | {("parameter", key) for key in trial.scenario.arguments}


_WEIGHTS = {
    "answer": 6,
    "error": 3,
    "kind": 3,
    "change": 3,
    "parameter": 3,
    "warning": 3,
    "line": 2,
}


def _may_work_on_a_device(trial: Trial) -> bool:
    names_device = (
        re.search(r"(?<!=)device_type", trial.scenario.source) and not trial.scenario.receiver
    )
    return bool(trial.seen.error and names_device and "cpu" in trial.seen.message)


def _gain(trial: Trial, known: set[tuple[str, object]]) -> int:
    new = {kind for kind, _ in _traits(trial) - known}
    if trial.scenario.is_doubtful and not trial.seen.error:
        return int("line" in new and "values" in new)
    if _may_work_on_a_device(trial) and "error" in new:
        return max(_WEIGHTS.values()) * 2
    if not new & {"values", "error"}:
        # Another way to the same answer is worth a test only if the code takes another path.
        return 2 * ("line" in new) + ("answer" in {kind for kind, _ in _traits(trial)})
    return 1 + sum(_WEIGHTS.get(kind, 0) for kind in new)


def _is_usable(trial: Trial) -> bool:
    if trial.seen.error:
        return trial.seen.is_deliberate or _may_work_on_a_device(trial)
    return trial.seen.is_telling or trial.seen.result == {"result": "None"}


def _length(tests: Sequence[WrittenTest]) -> int:
    statements = (line for test in tests for line in (*test.setup, *test.body))
    return 2 * len(tests) + sum(1 + each.count("\n") + 2 * (len(each) > 85) for each in statements)


class _Choice:
    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.tests: list[WrittenTest] = []
        self.known: set[tuple[str, object]] = set()
        self._counts: Counter[str] = Counter()

    def merit(self, trial: Trial) -> tuple[bool, bool, int, int]:
        """Ranks a trial. The first test is the plainest call that shows something."""
        is_plain = not trial.seen.error and trial.seen.is_telling
        is_sure = not trial.scenario.is_doubtful
        on_device = bool(re.search(r"device=device_type|\.to\(device_type", trial.scenario.source))
        if not self.trials:
            return is_plain, is_sure, on_device, 0
        is_tidy = trial.scenario.origin == "signature"
        return False, False, _gain(trial, self.known), is_tidy - len(trial.scenario.source) // 300

    def _kind(self, trial: Trial) -> tuple[str, int]:
        if trial.seen.error:
            return "errors", _MOST_ERRORS
        if not trial.seen.is_telling:
            # That it gives None is an answer only of an API that is there for its result.
            telling = [each.seen for each in self.trials if each.seen.is_telling]
            return "nothing", 2 if not telling else int(not any(each.after for each in telling))
        is_alike = _gain(trial, self.known) <= 1
        return ("alike", _ENOUGH_ALIKE) if is_alike else ("other", 99)

    def is_wanted(self, trial: Trial) -> bool:
        kind, most = self._kind(trial)
        return self._counts[kind] < most and _gain(trial, self.known) > 0

    def take(self, trial: Trial, *, even_if_alike: bool = False) -> None:
        usual = next((each.seen for each in self.trials if not each.seen.error), None)
        seen = trial.seen
        is_sound = seen.is_deliberate if seen.error else seen.result or seen.after
        is_due = is_sound and (even_if_alike or self.is_wanted(trial))
        if is_due and (tests := tests_of(trial, usual)):
            self._counts[self._kind(trial)[0]] += 1
            self.trials.append(trial)
            self.tests += tests
            self.known |= _traits(trial)


def chosen_tests(
    subject: InspectedApi, trials: Sequence[Trial], lines: int, most: int
) -> list[WrittenTest]:
    """Picks tests of about `lines` lines, `most` at most. Those of errors come last."""
    choice, due = _Choice(), list(filter(_is_usable, trials))
    for _ in range(_MOST_CHECKED):
        is_full = len(choice.tests) >= most or (
            len(choice.tests) > 2 and _length(choice.tests) > lines
        )
        if is_full or not (wanted := list(filter(choice.is_wanted, due))):
            break
        due.remove(best := max(wanted, key=choice.merit))
        for trial in portable(best, subject):
            choice.take(trial)
        if best.seen.error and not _may_work_on_a_device(best):
            choice.known |= _traits(best)
    if len(choice.tests) == 1 < most:
        alike = (each for each in due if each.seen.is_telling or each.seen.error)
        for other in [each for each in alike if not each.scenario.is_doubtful][:1]:
            for trial in portable(other, subject)[:1]:
                choice.take(trial, even_if_alike=True)
        choice.tests += further_test(choice.trials[0])
    return sorted(choice.tests, key=lambda test: test.covers == "errors")
