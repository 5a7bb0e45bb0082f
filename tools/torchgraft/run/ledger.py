"""Judges each result by the expectations, and writes it down."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from torchgraft.backends.profile import Profile
from torchgraft.ids import TestId
from torchgraft.report.begun_run import BegunRun
from torchgraft.report.journal import Journal
from torchgraft.report.results import FAILURES, RAISED, Outcome, Result, Uncollected
from torchgraft.run.accounting.accountant import Accountant
from torchgraft.run.expectations import Expectations
from torchgraft.run.limits.judging import LimitJudge
from torchgraft.run.lists.model import Expected
from torchgraft.run.narrowing import Narrowing
from torchgraft.run.selection import FileChoice
from torchgraft.workspace.selectors import did_you_mean_test


class RunLedger:
    """Chooses the tests of each file that are to run, and gives each result its final outcome."""

    def __init__(
        self,
        journal: Journal,
        begun: BegunRun,
        choices: Mapping[str, FileChoice],
        expectations: Expectations,
        profile: Profile,
        limits: LimitJudge,
        narrowing: Narrowing,
        accountant: Accountant | None,
    ) -> None:
        self._begun, self._accountant = begun, accountant
        self._due: dict[str, list[str]] = {}  # the ids to run, of each file that is not finished
        self.limits, self._narrowing = limits, narrowing
        recipe = begun.setting.recipe
        # The worker leaves such tests out before it names any.
        self._sees_all = not (begun.keyword or (recipe and recipe.hw_classification))
        self._journal, self._choices, self._profile = journal, choices, profile
        self.expectations = expectations
        self.tests = begun.tests
        self.outcomes = Counter[str](test.outcome for test in self.tests.values())
        self.collected: set[str] = set()
        self.durations: dict[str, float] = {}
        # Their time in this run says nothing of their whole time.
        self._partial_files = {test.path for test in self.tests.values()}

    def _skips(self, test_id: str) -> bool:
        entry = self.expectations.find(test_id)
        if not entry or entry.outcome != Expected.SKIP or self._narrowing.runs_what_is_skipped:
            return False
        self._store(Result(test_id, Outcome.SKIPPED, message=entry.reason, expected=entry.reason))
        return True

    def skips_file(self, path: str) -> bool:
        """Returns whether the file is left out, and not even imported."""
        return self._skips(path) or not self._narrowing.wants_file(path, self.expectations)

    def choose(self, path: str, names: list[str]) -> list[str]:
        self.collected.add(path)
        chosen, unmatched = self._choices[path].pick(names, self._profile.device_type)
        for selector in unmatched if self._sees_all else ():
            hint = did_you_mean_test(selector.names, names)
            self._store(
                Result(str(selector), Outcome.ERROR, message=f"there is no such test.{hint}")
            )
        if self._sees_all and self._choices[path].has_no_test_of_its_own(path, names):
            message = "it yields no test of its own: its classes run through other files"
            self._store(Result(path, Outcome.SKIPPED, message=message))
        for name in set(names).difference(chosen):
            self.expectations.find(str(TestId.of(path, name)))  # its entry is not stale
        ids = {str(TestId.of(path, name)): name for name in chosen}
        wanted = (test for test in ids if self._narrowing.wants(test, self.expectations))
        due = self._due[path] = [t for t in wanted if not self._skips(t) and t not in self.tests]
        return [ids[test] for test in due]

    def _wanted(self, tests: Iterable[Uncollected]) -> list[Uncollected]:
        return [test for test in tests if self._narrowing.wants(test.id, self.expectations)]

    def note_yielded(self, path: str, names: list[str]) -> None:
        """Keeps the tests that the file's source has, and that are not among these."""
        if self._accountant and path not in self.collected:
            self._begun.uncollected[path] = self._wanted(self._accountant.beside(path, names))

    def uncollected(self) -> list[Uncollected] | None:
        """Returns all selected tests that have no result. Call it when the run has ended."""
        if not (accountant := self._accountant):
            return None
        begun, found = self._begun, list[Uncollected]()
        has_results = {test.path for test in self.tests.values()}
        for path in sorted(accountant.choices):
            result = self.tests.get(path)
            if path in self.collected or path in begun.finished_files:
                found += begun.uncollected.get(path, ())
                found += accountant.unrun(t for t in self._due.get(path, ()) if t not in self.tests)
            elif result:
                found += self._wanted(accountant.behind(result))
            elif path not in has_results and self._narrowing.wants_file(path, self.expectations):
                found += self._wanted(accountant.unreached(path))
        return found

    def _store(self, result: Result) -> None:
        result = self._accountant.marked(result) if self._accountant else result
        if earlier := self.tests.get(result.id):
            self.outcomes[earlier.outcome] -= 1
        self._journal.add(result.as_json())
        self.tests[result.id] = result
        self.outcomes[result.outcome] += 1

    def _category(self, failure: Result) -> str:
        return failure.category or self._profile.category(failure.message)

    def record(self, result: Result) -> Result:
        result = self.limits.judge(result)
        entry = self.expectations.find(result.id)
        outcome, details = result.outcome, result.details
        if (entry and outcome in RAISED) or outcome in self._narrowing.foreseen:
            outcome, details = Outcome.XFAILED, ""
        elif entry and outcome == Outcome.PASSED and not result.flaky:
            outcome = Outcome.XPASSED
        judged = replace(
            result,
            outcome=outcome,
            message=sys.intern(result.message),
            details=details,
            expected=entry.reason if entry and outcome != result.outcome else result.expected,
            category=self._category(result) if outcome in FAILURES else "",
        )
        self._store(judged)
        return judged

    def leave_out(self, path: str, count: int) -> None:
        self._partial_files.add(path)
        if path not in self.tests:  # a fault of the file says more
            message = f"tests that are not in the sample: {count:,}"
            self._store(Result(path, Outcome.SKIPPED, message=message, left_out=count))

    def finish_file(self, path: str, seconds: float) -> None:
        self._due.pop(path, None)
        if self._accountant and path not in self.collected and path in self.tests:
            self._begun.uncollected[path] = self._wanted(self._accountant.behind(self.tests[path]))
        self._begun.finished_files.add(path)
        self._journal.add(self._begun.end_of(path))
        choice = self._choices[path]
        is_narrowed = not (self._narrowing.takes_every_test and self._sees_all)
        if choice.is_whole and not (is_narrowed or choice.share or path in self._partial_files):
            self.durations[path] = seconds
