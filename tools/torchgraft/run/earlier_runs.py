"""How a run relates to those in its results folder: it resumes, repeats or replaces them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.report.journal import Journal, read_journal
from torchgraft.report.recorded_ops import ops_file
from torchgraft.report.results import FAILURES, Result, Run, read_results
from torchgraft.report.shards import load_run
from torchgraft.run.op_selection import select_by_ops
from torchgraft.run.request import RunRequest
from torchgraft.run.selection import FileChoice, choose_files, test_files

RERUN_NAME = "results-rerun.json"
_LAST_FAILED = "--last-failed"


@dataclass(frozen=True)
class RunPlacement:
    """A request with its final selectors, and where its results go."""

    request: RunRequest
    results: Path
    selection: tuple[str, ...]  # empty for a full run
    resumed: Journal | None = None
    stored: Run | None = None  # the folder's run, if the request draws on it

    @property
    def journal(self) -> Path:
        return _journal_of(self.results)

    def make_room(self) -> None:
        """The run before is kept. A rerun goes with the run that it was drawn from."""
        rerun = self.results.with_name(RERUN_NAME)
        if self.resumed or self.results == rerun:
            self.results.unlink(missing_ok=True)
        else:
            self._keep_as_previous()
            for path in (rerun, _journal_of(rerun), ops_file(rerun)):
                path.unlink(missing_ok=True)
        if not self.resumed:
            ops_file(self.results).unlink(missing_ok=True)

    def _keep_as_previous(self) -> None:
        if not self.results.exists():
            return
        previous = self.results.with_name(f"previous-{self.results.name}")
        self.results.replace(previous)
        ops_file(previous).unlink(missing_ok=True)
        if ops_file(self.results).exists():
            ops_file(self.results).replace(ops_file(previous))


def _stored_run(out: Path) -> Run | None:
    try:
        return load_run([out])
    except TorchgraftError:  # there is no run, or none that could still be read
        return None


def _journal_of(results: Path) -> Path:
    return results.with_suffix(".jsonl")


def _is_unfinished(results: Path) -> bool:
    begun = _journal_of(results).is_file()
    return begun and (not results.is_file() or bool(read_results(results).incomplete))


def _resumed(request: RunRequest) -> RunPlacement | None:
    results, rerun = request.results, request.out / RERUN_NAME
    if not request.shard and _is_unfinished(rerun):
        results = rerun
    if not (path := _journal_of(results)).is_file():
        return None
    journal = read_journal(path)
    if journal.setting.backend != request.profile.name:
        raise TorchgraftError(
            f"{path}: that run was on the {journal.setting.backend} backend. Resume it with "
            f"--backend {journal.setting.backend}, or start anew without --resume."
        )
    if request.selectors or request.keyword:
        request = replace(request, selectors=request.selectors or request.default_selectors)
    else:
        request = replace(request, selectors=journal.selectors, keyword=journal.keyword)
    if recipe := journal.setting.recipe:
        request = replace(
            request,
            device_only=recipe.device_only,
            recheck=recipe.recheck,
            hw_classification=recipe.hw_classification,
            sample=recipe.sample,
            seed=recipe.seed,
        )
    stored = _stored_run(request.out) if request.device_only or request.recheck else None
    return RunPlacement(request, results, journal.setting.selection, journal, stored)


def _names_by_file(tests: Iterable[str]) -> dict[str, list[str]]:
    """The id of a whole file has the empty name."""
    names: dict[str, list[str]] = {}
    for test in map(TestId.parse, tests):
        names.setdefault(test.file, []).append(test.name)
    return names


def _last_failures(out: Path) -> list[Result]:
    """Those of the stored run, as far as its last rerun does not know better."""
    rerun = read_results(out / RERUN_NAME) if (out / RERUN_NAME).is_file() else None
    tests = {test.id: test for test in rerun.tests} if rerun else {}
    if not rerun or rerun.setting.selection != (_LAST_FAILED,) or rerun.incomplete:
        imported = {test.path for test in tests.values()}
        tests = {test.id: test for test in load_run([out]).tests if test.id not in imported} | tests
    return [test for test in tests.values() if test.outcome in FAILURES]


def _selectors_within(request: RunRequest, tests: list[str]) -> tuple[str, ...]:
    """Those of the tests that the request's own selectors cover, and whose files are still there."""
    within = choose_files(request.tree, request.selectors, test_files(request.tree))
    selectors = []
    for path, names in _names_by_file(tests).items():
        if (request.selectors and path not in within) or not (request.tree / path).is_file():
            continue
        if "" in names:
            selectors.append(path)
            continue
        if path in within:
            names = within[path].pick(names, request.profile.device_type)[0]
        selectors += [str(TestId.of(path, name)) for name in names]
    return tuple(selectors)


def _with_last_failures(request: RunRequest) -> RunRequest:
    failures = [test.id for test in _last_failures(request.out)]
    if not (selectors := _selectors_within(request, failures)):
        raise TorchgraftError(f"No such test failed in the last run in {request.out}.")
    return replace(request, selectors=selectors)


def _with_tests_of_ops(request: RunRequest, stored: Run | None) -> RunRequest:
    found = select_by_ops(request.ops, request.out, stored)
    if not (selectors := _selectors_within(request, found.tests)):
        raise TorchgraftError(f"None of the selected tests reached {', '.join(request.ops)}.")
    return replace(request, selectors=selectors, warnings=(*request.warnings, *found.warnings))


def _is_part_of(stored: Run, request: RunRequest, choices: Mapping[str, FileChoice]) -> bool:
    """Whether the request leaves out some of that run, which is a full one or holds all the rest."""
    held = _names_by_file(test.id for test in stored.tests)
    device_type = request.profile.device_type
    leaves_out = request.is_filtered or not held.keys() <= choices.keys()
    adds = not choices.keys() <= held.keys()
    for path in held.keys() & choices.keys():
        if not choices[path].is_whole:
            chosen, unmatched = choices[path].pick(held[path], device_type)
            leaves_out |= len(chosen) < len(held[path])
            adds |= bool(unmatched)
    return leaves_out and not (adds and stored.setting.selection)


def _is_rerun(request: RunRequest, selection: tuple[str, ...], stored: Run | None) -> bool:
    if not (selection and stored) or request.shard or request.always_replaces:
        return False
    if request.is_a_check:
        return True
    choices = choose_files(request.tree, request.selectors, test_files(request.tree))
    return selection != stored.setting.selection and _is_part_of(stored, request, choices)


def place_run(request: RunRequest) -> RunPlacement:
    """A part of the stored run, tried again, goes into a file of its own."""
    if request.resume and (resumed := _resumed(request)):
        return resumed
    if request.shard and (request.ops or request.recheck):
        raise TorchgraftError("--ops and --recheck draw on the stored run, which a shard replaces.")
    selection = (*request.selectors, *request.narrowing_flags)
    if request.last_failed:
        selection = (_LAST_FAILED, *selection)
        request = _with_last_failures(request)
    stored = _stored_run(request.out) if selection else None
    if request.ops:
        request = _with_tests_of_ops(request, stored)
    request = replace(request, selectors=request.selectors or request.default_selectors)
    results = request.out / RERUN_NAME if _is_rerun(request, selection, stored) else request.results
    return RunPlacement(request, results, selection, stored=stored if request.is_filtered else None)
