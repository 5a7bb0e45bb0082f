"""Decides whether a run resumes, repeats or replaces those in its results folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.begun_run import BegunRun, journal_of, read_begun_run
from torchgraft.report.recorded_ops import ops_file
from torchgraft.report.results import Run, Setting, read_results
from torchgraft.report.shards import RERUN_NAME, load_run
from torchgraft.run.fingerprint import run_fingerprint, shard_fingerprint
from torchgraft.run.request import RunRequest
from torchgraft.run.reselection import LAST_FAILED, Reselection, names_by_file
from torchgraft.run.selection import FileChoice, choose_files, test_files


@dataclass(frozen=True)
class RunPlacement:
    """A request with its final selectors, and where its results go."""

    request: RunRequest
    results: Path
    selection: tuple[str, ...]  # empty for a full run
    resumed: BegunRun | None = None
    stored: Run | None = None  # the folder's run, if the request draws on it
    fingerprint: dict[str, str] = field(default_factory=dict)

    def make_room(self) -> None:
        """Keeps the run before as the previous one. A rerun goes with the run that it was drawn from."""
        rerun = self.results.with_name(RERUN_NAME)
        if self.resumed or self.results == rerun:
            self.results.unlink(missing_ok=True)
        else:
            self._keep_as_previous()
            for path in (rerun, journal_of(rerun).path, ops_file(rerun)):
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


def _is_unfinished(results: Path) -> bool:
    begun = journal_of(results).path.is_file()
    return begun and (not results.is_file() or bool(read_results(results).incomplete))


def _stopped(request: RunRequest) -> Path | None:
    """Returns the results of the run that `--resume` goes on with. One that came to its end is none."""
    candidates = [request.results] if request.shard else [request.out / RERUN_NAME, request.results]
    return next(filter(_is_unfinished, candidates), None)


def stopped_setting(request: RunRequest) -> Setting | None:
    results = _stopped(request)
    return read_begun_run(results).setting if results else None


def _resumed(request: RunRequest, fingerprint: dict[str, str]) -> RunPlacement | None:
    if not (results := _stopped(request)):
        return None
    begun = read_begun_run(results)
    journal_of(results).holds(begun.setting.fingerprint, fingerprint, must=True)
    if request.selectors or request.keyword:
        request = replace(request, selectors=request.selectors or request.default_selectors)
    else:
        request = replace(request, selectors=begun.selectors, keyword=begun.keyword)
    if recipe := begun.setting.recipe:
        request = replace(
            request,
            device_only=recipe.device_only,
            recheck=recipe.recheck,
            hw_classification=recipe.hw_classification,
            sample=recipe.sample,
            seed=recipe.seed,
            doubts=begun.doubts,
        )
    stored = _stored_run(request.out) if request.device_only or request.recheck else None
    return RunPlacement(request, results, begun.setting.selection, begun, stored, fingerprint)


def _is_part_of(stored: Run, request: RunRequest, choices: Mapping[str, FileChoice]) -> bool:
    """Returns whether the request leaves out some of that run, which is a full one or holds all the rest."""
    held = names_by_file(test.id for test in stored.tests)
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


def _lacks_only_gone_files(selection: tuple[str, ...], stored: Run, tree: Path) -> bool:
    # A shell's `test_*.py` names one file less then, and still means the same tests.
    gone = {path for path in stored.sources if not (tree / path).exists()}
    return selection == tuple(each for each in stored.setting.selection if each not in gone)


def _drawn(request: RunRequest, fingerprint: dict[str, str], stored: Run | None) -> RunRequest:
    if request.last_failed:
        rerun = request.out / RERUN_NAME
        reselection = Reselection(request, fingerprint, stored or load_run([request.out]))
        request = reselection.last_failures(read_results(rerun) if rerun.is_file() else None)
    if request.ops:
        if not stored:
            raise TorchgraftError(
                f"{request.out} holds no run with recorded ops. Run the tests once first."
            )
        request = Reselection(request, fingerprint, stored).tests_of_ops()
    return request


def place_run(request: RunRequest) -> RunPlacement:
    """Decides where results go: a part of the stored run, tried again, gets a file of its own."""
    fingerprint = (shard_fingerprint if request.shard else run_fingerprint)(request)
    if request.resume and (resumed := _resumed(request, fingerprint)):
        return resumed
    if request.shard and (request.ops or request.recheck):
        raise TorchgraftError("--ops and --recheck draw on the stored run, which a shard replaces.")
    flags = [LAST_FAILED] if request.last_failed else []
    selection = (*flags, *request.selectors, *request.narrowing_flags)
    stored = _stored_run(request.out) if selection else None
    if stored and _lacks_only_gone_files(selection, stored, request.tree):
        selection = stored.setting.selection
    request = _drawn(request, fingerprint, stored)
    request = replace(request, selectors=request.selectors or request.default_selectors)
    results = request.out / RERUN_NAME if _is_rerun(request, selection, stored) else request.results
    stored = stored if request.is_filtered else None
    return RunPlacement(request, results, selection, None, stored, fingerprint)
