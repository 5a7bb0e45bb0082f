"""`--last-failed` and `--ops`: selects tests from the stored run, as far as that still holds."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.report.fingerprint import (
    EXPECTATIONS,
    FAULTS,
    LIMITS,
    Fingerprint,
    differing,
    named,
)
from torchgraft.report.results import FAILURES, Result, Run
from torchgraft.run.dependencies import Dependencies
from torchgraft.run.fingerprint import JUDGING
from torchgraft.run.op_selection import select_by_ops, sharing_set_up
from torchgraft.run.request import RunRequest
from torchgraft.run.selection import FileChoice, choose_files, test_files

LAST_FAILED = "--last-failed"


def names_by_file(tests: Iterable[str]) -> dict[str, list[str]]:
    """Groups the names of tests by their file. The id of a whole file has the empty name."""
    names: dict[str, list[str]] = {}
    for test in map(TestId.parse, tests):
        names.setdefault(test.file, []).append(test.name)
    return names


class Reselection:
    def __init__(self, request: RunRequest, fingerprint: Fingerprint, stored: Run) -> None:
        self._request, self._now, self._stored = request, fingerprint, stored
        self._files, self._dependencies = test_files(request.tree), Dependencies(request.tree)

    def _outdated(self) -> list[str]:
        """Returns selectors for what the stored run would take of the files that are new or have changed."""
        recipe, tree = self._stored.setting.recipe, self._request.tree
        chosen: list[tuple[str, FileChoice]] = []
        for selectors in (
            [[each] for each in recipe.selectors] if recipe and recipe.selectors else [[]]
        ):
            with suppress(TorchgraftError):  # its file is gone
                chosen += choose_files(tree, selectors, self._files).items()
        return [
            str(TestId(path, selector.names))
            for path, choice in chosen
            if self._stored.sources.get(path) != self._dependencies.digest(path)
            for selector in choice.selectors
        ]

    def _within(self, tests: Iterable[str]) -> tuple[str, ...]:
        """Returns the tests that the request's own selectors cover, and whose files are still there."""
        request, selectors = self._request, list[str]()
        within = choose_files(request.tree, request.selectors, self._files)
        for path, names in names_by_file(tests).items():
            if (request.selectors and path not in within) or not (request.tree / path).is_file():
                continue
            if "" in names:
                own = within[path].selectors if path in within else ()
                selectors += [str(TestId(path, each.names)) for each in own] or [path]
                continue
            if path in within:
                names = within[path].pick(names, request.profile.device_type)[0]
            selectors += [str(TestId.of(path, name)) for name in names]
        return tuple(dict.fromkeys(selectors))

    def _request_for(
        self, tests: Iterable[str], outdated: list[str], harmless: Collection[str], nothing: str
    ) -> RunRequest:
        """Selects the tests, or raises `nothing` if none is left. The parts in `harmless` may differ."""
        stored, then = self._stored, self._stored.setting.fingerprint
        changed = {TestId.parse(each).file for each in outdated}
        selectors = self._within(
            [*outdated, *(t for t in tests if TestId.parse(t).file not in changed)]
        )
        doubts = []
        if parts := differing(then, self._now, but=harmless):
            doubts.append(f"The stored run differs in {named(parts, then, self._now)}")
        if stored.incomplete:
            doubts.append("The stored run is incomplete")
        doubts = [
            f"{each}, so the tests that were left out may fail. Run them all." for each in doubts
        ]
        if not selectors:
            raise TorchgraftError(" ".join([nothing, *doubts]))
        is_all = stored.sources.keys() <= changed and not stored.incomplete
        return replace(
            self._request,
            selectors=selectors,
            doubts=(*self._request.doubts, *([] if is_all else doubts)),
        )

    def _holds(self, rerun: Run) -> bool:
        """Returns whether what the rerun found would be found now."""
        sources = self._dependencies.digests(rerun.sources)
        return rerun.setting.fingerprint == self._now and rerun.sources == sources

    def last_failures(self, rerun: Run | None) -> RunRequest:
        """Selects what failed last. `rerun` is the last run of a part of the stored one."""
        then = self._stored.setting.fingerprint
        has_other_excuses = {LIMITS, EXPECTATIONS} & {*differing(then, self._now)}

        def is_due(test: Result) -> bool:
            return test.outcome in FAILURES or bool(
                has_other_excuses and (test.expected or test.limit)
            )

        tests = {test.id: test for test in self._stored.tests if is_due(test)}
        if rerun and self._holds(rerun):
            tried = {each for test in rerun.tests for each in (test.id, test.path)}
            took_all = rerun.setting.selection == (LAST_FAILED,) and not rerun.incomplete
            tests = {name: test for name, test in tests.items() if not (took_all or name in tried)}
        tests |= {
            test.id: test for test in (rerun.tests if rerun else ()) if test.outcome in FAILURES
        }
        # With fewer faults, a test that passed still does.
        is_mended = {*self._now[FAULTS].split()} <= {*then.get(FAULTS, "").split()}
        harmless = (LIMITS, EXPECTATIONS, *([FAULTS] if is_mended else []))
        nothing = f"No such test failed in the last run in {self._request.out}."
        return self._request_for(tests, self._outdated(), harmless, nothing)

    def tests_of_ops(self) -> RunRequest:
        request, stored, outdated = self._request, self._stored, self._outdated()
        found = select_by_ops(request.ops, request.out, stored, must_match=not outdated)
        tests = [*found.tests, *sharing_set_up(found.tests, stored, request.tree)]
        if differing(stored.setting.fingerprint, self._now):  # it may now get as far as the op
            tests = [
                *tests,
                *(t.id for t in stored.tests if t.outcome in FAILURES and t.used_device),
            ]
        nothing = f"None of the selected tests reached {', '.join(request.ops)}."
        drawn = self._request_for(tests, outdated, JUDGING, nothing)
        return replace(drawn, warnings=(*request.warnings, *found.warnings))
