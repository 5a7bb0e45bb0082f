"""Picks the fewest trials that reach an API's branches and kill its mutants, and what each asserts."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...questions import WrittenTest
from ..grading.mutants import Mutant
from .assertions import facts_to_assert
from .composing import tests_of
from .exploring import SITUATION, Exploration, cpu_seconds
from .observing import Observation, Run, Trial, stable_start
from .portability import portable
from .scenario import HOOK_LOG, PLAIN_FRAME

_MOST_CHECKED, _MOST_LINES, _MOST_SECONDS = 40, 130, 20
_TRIES_FOR_A_SURVIVOR = 10
# Tests that only differ in their outcome are added up to this length. Without code, all are such.
_ENOUGH_LINES, _ENOUGH_WITHOUT_CODE = 28, 55
_MOST_ERRORS = 2

Fact = tuple[str, str]  # a table of an observation, and a key in it


def _differences(
    kept: Observation, seen: Observation, mutated: Observation | None
) -> list[Fact] | None:
    """Returns the facts of `kept` in which a mutant differs, or None if any test of it would fail."""
    if not mutated or mutated.error != seen.error or mutated.shape != seen.shape:
        return None
    said = ((seen.warning, mutated.warning), (seen.logged, mutated.logged))
    if stable_start(kept.message) not in mutated.message or any(a and a != b for a, b in said):
        return None
    return [
        (table, key)
        for table in ("result", "after", "inside", "printed")
        for key in vars(kept)[table]
        if vars(mutated)[table].get(key) != vars(seen)[table].get(key)
    ]


def _may_work_on_a_device(trial: Trial) -> bool:
    scenario = trial.scenario
    names_device = re.search(r"(?<!=)device_type", scenario.source) and not scenario.receiver
    return bool(trial.seen.error and names_device and "cpu" in trial.seen.message)


def _awkwardness(trial: Trial) -> tuple[bool, bool, bool, int]:
    scenario = trial.scenario
    is_mocked, is_recorded = "mock.patch" in scenario.frame, scenario.origin != "signature"
    return scenario.is_doubtful, is_mocked, is_recorded, len(scenario.source) // 200


class _Choice:
    def __init__(self, exploration: Exploration) -> None:
        self.observer, self.shows = exploration.observer, exploration.shows
        self.trials: list[Trial] = []
        self.tests: list[WrittenTest] = []
        self.alive = list(self.observer.code.mutants)
        self.unreached = set(self.observer.code.branches)
        self.known: set[tuple[str, object]] = set()
        self.due = [
            each
            for each in exploration.trials
            if each.seen.is_deliberate or not each.seen.error or _may_work_on_a_device(each)
        ]
        self._checked, self._end = 0, cpu_seconds() + _MOST_SECONDS

    @property
    def lines(self) -> int:
        statements = [line for test in self.tests for line in (*test.setup, *test.body)]
        return 2 * len(self.tests) + sum(1 + e.count("\n") + 2 * (len(e) > 85) for e in statements)

    def _traits(self, trial: Trial) -> Iterator[tuple[str, object]]:
        """Yields what sets a trial's outcome apart, whatever code led to it."""
        seen = trial.seen
        is_method = trial.scenario.is_sequel and isinstance(self.observer.subject.value, type)
        if trial.scenario.is_sequel:
            yield from [("method", trial.scenario.topic)] * (is_method and seen.is_telling)
            return
        if seen.error:
            yield (
                "error",
                (seen.error, stable_start(seen.message)[:16], _may_work_on_a_device(trial)),
            )
            return
        for key, value in (seen.result | seen.effects).items():
            if key in ("result", HOOK_LOG) and value in ("True", "False", "None", "[]"):
                yield "answer", (key, value)
        yield from (("kind", each) for each in seen.result.items() if each[0].endswith(" result"))
        yield from (("change", key) for key in seen.effects if "._" not in key)
        yield from [("warning", str(seen.warning))] * bool(
            seen.warning and trial.scenario.frame == PLAIN_FRAME
        )
        yield from [("parameter", self.shows.get(trial))] * (trial in self.shows)
        yield from [("values", str(seen.public or seen.outcome))] * seen.is_telling

    def novelty(self, trial: Trial) -> int:
        new = {kind for kind, what in self._traits(trial) if (kind, what) not in self.known}
        if trial.seen.error:
            is_wanted = sum(bool(each.seen.error) for each in self.trials) < _MOST_ERRORS
            return len(new) * (9 if _may_work_on_a_device(trial) else 3 * is_wanted)
        topics = {"second_call", "second_entry", *(each.scenario.topic for each in self.trials)}
        is_filled = len(self.tests) > 2 or trial.scenario.topic in topics
        if trial.scenario.is_doubtful or (new == {"values"} and is_filled):
            return 0
        return sum({"answer": 6, "values": 1}.get(kind, 3) for kind in new)

    def _kills(
        self, trial: Trial, seen: Observation, alone: bool
    ) -> tuple[list[Mutant], set[Fact]]:
        """Returns the mutants that a test of the trial kills, and the fewest facts that it needs."""
        due = [each for each in self.alive if each.site in trial.seen.reached]
        mutated = self.observer.observe([Run(trial.scenario, each) for each in due], alone)
        found = {
            m: _differences(trial.seen, seen, one) for m, one in zip(due, mutated, strict=True)
        }
        needed: set[Fact] = set()
        for facts in sorted(filter(None, found.values()), key=len):
            if needed.isdisjoint(facts):
                values = {key: vars(trial.seen)[table][key] for table, key in facts}
                (best,) = list(facts_to_assert(values, {}, 1, changed=True) or values)[:1]
                needed.add(next(fact for fact in facts if fact[1] == best))
        return [mutant for mutant, facts in found.items() if facts != []], needed

    def _take(self, found: Trial, needs_gain: bool) -> None:
        versions, alone = portable(found, self.observer)
        for trial in versions:
            is_as_on_cpu = not trial.needs_accelerator and trial.seen.error == found.seen.error
            killed, needed = self._kills(trial, found.seen, alone) if is_as_on_cpu else ([], set())
            has_gain = killed or self.unreached.intersection(trial.seen.reached)
            is_sound = trial.seen.is_deliberate or not trial.seen.error
            usual = next((each.seen for each in self.trials if not each.seen.error), None)
            tests = tests_of(replace(trial, needed=needed), usual)
            if tests and is_sound and (has_gain or not needs_gain):
                self.trials.append(trial)
                self.tests += tests
                self.alive = [each for each in self.alive if each not in killed]
                self.unreached -= set(trial.seen.reached)
                self.known.update(self._traits(found))
        if found.seen.error and not _may_work_on_a_device(found):
            self.known.update(self._traits(found))

    def take_best(
        self, merit: Callable[[Trial], float], lines: int, needs_gain: bool = True
    ) -> None:
        """Takes the trial of most merit, again and again, until the tests have that many lines."""
        while self.lines < lines and self._checked < _MOST_CHECKED and cpu_seconds() < self._end:
            if not (best := max(self.due, key=merit, default=None)) or merit(best) <= 0:
                return
            self._checked += 1
            self.due.remove(best)
            self._take(best, needs_gain)

    def likely_kills(self) -> dict[Trial, set[Mutant]]:
        """Runs each survivor on the trials that reach it and differ the most."""
        kills: dict[Trial, set[Mutant]] = {}
        for mutant in (
            each for each in self.alive if cpu_seconds() < self._end - _MOST_SECONDS / 3
        ):
            near = [each for each in self.due if mutant.site in each.seen.reached]
            shown = [
                each for each in near if mutant.argument and self.shows.get(each) == mutant.argument
            ]
            paths = {
                (str(e.seen.reached), e.scenario.callee, e.scenario.before): e for e in near[::-1]
            }
            outcomes = {str(each.seen.outcome): each for each in near[::-1]}
            groups = (shown[:3], *(sorted(e.values(), key=near.index) for e in (paths, outcomes)))
            due = list(dict.fromkeys(e for group in groups for e in group))[:_TRIES_FOR_A_SURVIVOR]
            mutated = self.observer.observe([Run(each.scenario, mutant) for each in due])
            for trial, one in zip(due, mutated, strict=True):
                is_fair = one or not trial.scenario.is_sequel  # else a shorter test would do
                if is_fair and _differences(trial.seen, trial.seen, one) != []:
                    kills.setdefault(trial, set()).add(mutant)
        return kills


def _plainness(exploration: Exploration, trial: Trial) -> float:
    scenario, seen = trial.scenario, trial.seen
    if seen.error or scenario.is_sequel or not seen.is_telling:
        return 0
    on_device = bool(re.search(r"device=device_type|\.to\(device_type", scenario.source))
    optional = min(sum(key.endswith("=") for key in scenario.arguments), 3)
    is_placed = exploration.varied.get(scenario.source) == SITUATION
    flaws = 4 * scenario.is_doubtful + 3 * (seen.is_blank + is_placed) + 1.5 * optional
    return 20 + on_device - flaws - (scenario.origin != "signature") / 2


def chosen_tests(exploration: Exploration) -> Sequence[WrittenTest]:
    """Returns the plainest call, those that the code asks for, and some with other outcomes."""
    choice = _Choice(exploration)
    choice.take_best(partial(_plainness, exploration), 1, needs_gain=False)
    choice.due.sort(key=_awkwardness)

    def new_branches(trial: Trial) -> float:
        count = len(choice.unreached.intersection(trial.seen.reached))
        count *= 2 if trial.seen.is_telling or trial.seen.error else 1
        return count / (1 + 9 * (trial.scenario.is_sequel or any(_awkwardness(trial)[:2])))

    choice.take_best(new_branches, _MOST_LINES)
    kills = choice.likely_kills()

    def new_kills(trial: Trial) -> float:
        weights = (
            1 + 2 * bool(each.argument) for each in choice.alive if each in kills.get(trial, ())
        )
        return sum(weights) / (1 + 9 * any(_awkwardness(trial)[:2]))

    choice.take_best(new_kills, _MOST_LINES)
    enough = _ENOUGH_LINES if choice.observer.code.branches else _ENOUGH_WITHOUT_CODE
    choice.take_best(choice.novelty, enough, needs_gain=False)
    choice.take_best(lambda trial: choice.novelty(trial) - 6, _MOST_LINES, needs_gain=False)
    return sorted(choice.tests, key=lambda test: test.covers == "errors")
