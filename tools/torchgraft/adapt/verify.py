"""`adapt --verify`: keeps the rewrites that hold when they are run, and takes back the rest."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

from torchgraft.adapt.patches import AdaptResult, FileOutcome, adapt_patches, planned_patches
from torchgraft.adapt.plan import Plan
from torchgraft.adapt.settings.decisions import Decision, DecisionKind, write_decisions
from torchgraft.adapt.sites.spelling import NEUTRAL
from torchgraft.ids import TestId, file_of, split_name
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, PASSES, Outcome, Result
from torchgraft.run.trials import ScratchTree, TrialRunner, by_function, selectors_of
from torchgraft.workspace.places import Places

# A file, and a test function in it as `Class.test`.
Key = tuple[str, str]


class Wishes(TypedDict):
    """What a command asks of `adapt_patches`."""

    move: bool
    keep_cpu: bool
    merge: bool
    undo: Sequence[str]
    spelling: str | None
    insist: bool


@dataclass(frozen=True)
class Trial:
    """The results of one changed test."""

    before: Sequence[Result]  # on the CPU
    cpu: Sequence[Result]
    device: Sequence[Result]
    is_moved: bool
    doubt: str
    is_named: bool  # by the user. One that only came along need not use the device


@dataclass(frozen=True)
class Verified:
    adapted: AdaptResult
    held: int
    decisions: list[Decision]


def changed_results(
    tree: ScratchTree, files: Sequence[FileOutcome], runner: TrialRunner, adapted: bool
) -> dict[Key, list[Result]]:
    """Runs the changed tests of some files."""
    # Before, a hand-made patch is there without the rules' changes.
    written = (file for file in files if adapted or not file.merged)
    tree.write({file.path: file.patch if adapted else b"" for file in written})
    ids = {
        (file.path, test): [str(TestId.of(file.path, name)) for name in names]
        for file in files
        for test, names in file.output.changed.items()
    }
    every = [each for names in ids.values() for each in names]
    selectors = [selector for each in every for selector in selectors_of(each)]
    run = runner.run(tree.root, tree.root.with_name(runner.profile.name), selectors)
    found = by_function(run, tree.root, every)
    return {key: [r for each in names for r in found[each]] for key, names in ids.items()}


def _short_message(result: Result) -> str:
    return first_line(result.message) or result.outcome


def _lost_on_cpu(before: Sequence[Result], cpu: Sequence[Result]) -> str:
    after = {result.id: result for result in cpu}
    # A test that is now made for each device has another id.
    is_renamed = not any(result.id in after for result in before)
    renamed = min(cpu, key=lambda r: r.outcome == Outcome.PASSED) if is_renamed and cpu else None
    for old in (result for result in before if result.outcome == Outcome.PASSED):
        new = after.get(old.id) or after.get(old.path) or renamed
        if new is None or new.outcome != Outcome.PASSED:
            return _short_message(new) if new else "gone"
    return ""


def decide(trial: Trial, backend: str) -> tuple[DecisionKind, str] | None:
    """Returns a decision with its reason, or None if the rewrite holds and was never in doubt."""
    if lost := _lost_on_cpu(trial.before, trial.cpu):
        return DecisionKind.TAKEN_BACK, f"it passed on the CPU, and no longer does: {lost}"
    broken = {result.id for result in trial.before if result.outcome in FAILURES}
    failures = [result for result in trial.device if result.outcome in FAILURES]
    # What failed before says nothing about its rewrite, unless it failed for lack of CUDA.
    unusable = [r for r in failures if r.id in broken and (r.id == r.path or trial.is_moved)]
    if own := [r for r in failures if not r.simulator_limit and r not in unusable]:
        return DecisionKind.TAKEN_BACK, f"it fails on {backend}: {_short_message(own[0])}"
    if failures:
        return DecisionKind.UNVERIFIED, _short_message(failures[0])
    if not (passes := [r for r in trial.device if r.outcome in (*PASSES, Outcome.XFAILED)]):
        cause = _short_message(trial.device[0]) if trial.device else "not collected"
        return DecisionKind.UNVERIFIED, f"it does not run here: {cause}"
    if not trial.doubt:
        return None
    if backend == "cpu":
        return DecisionKind.UNVERIFIED, "it ran on the CPU only"
    if trial.is_named and all(result.used_device is False for result in passes):
        return DecisionKind.TAKEN_BACK, f"it passes on {backend}, but never uses the device"
    return DecisionKind.HELD, f"it passes on {backend}, although {trial.doubt}"


def _with_tests(file: FileOutcome, tests: Collection[str]) -> FileOutcome:
    changed = {test: ids for test, ids in file.output.changed.items() if test in tests}
    return replace(file, output=replace(file.output, changed=changed))


def with_their_helpers(files: Sequence[FileOutcome], result: AdaptResult) -> list[FileOutcome]:
    """Adds the helpers that the files need, whose patches are applied but whose tests are not run."""
    outcomes, found = {each.path: each for each in result.files}, list(files)
    for file in found:  # a helper may need another
        due = outcomes.keys() & {*file.output.helpers} - {each.path for each in found}
        found += [_with_tests(outcomes[path], ()) for path in sorted(due)]
    return found


def _trials(
    plan: Plan, tree: ScratchTree, files: Sequence[FileOutcome], runner: TrialRunner
) -> Iterator[tuple[Key, Trial]]:
    cpu = runner.on_cpu()
    before, after = (changed_results(tree, files, cpu, adapted) for adapted in (False, True))
    on_cpu = runner.profile.name == cpu.profile.name
    device = after if on_cpu else changed_results(tree, files, runner, adapted=True)
    for file in files:
        # In a vendor's spelling, a moved test is not meant to run without the device.
        settings = plan.recorded_settings(file.path, file.patch)
        is_neutral = settings.spelling == NEUTRAL
        named = {split_name(each)[-1] for each in settings.named}
        for test in file.output.changed:
            key, is_moved = (file.path, test), test not in file.output.freed
            on_the_cpu = before[key] if is_moved and not is_neutral else after[key]
            doubt = file.output.doubts.get(test, "")
            is_named = test.rpartition(".")[2] in named
            yield key, Trial(before[key], on_the_cpu, device[key], is_moved, doubt, is_named)


def _id_of(key: Key) -> str:
    return str(TestId.of_dotted(*key))


def verify_patches(
    places: Places,
    selectors: Sequence[str],
    runner: TrialRunner,
    *,
    doubts_only: bool = False,
    **wishes: Unpack[Wishes],
) -> Verified:
    """Runs each changed test on the CPU before, and on the CPU and the device after.

    The decisions about the selected files are made afresh, and stored beside the adapters.
    With `doubts_only`, just the tests are run that were moved in doubt and have not held yet.
    """
    plan = Plan(places)
    plan.check(selectors)
    afresh = () if doubts_only else plan.selected(selectors, wishes["move"])
    standing = {each.test: each for each in plan.decisions if file_of(each.test) not in afresh}
    settled = {test for test, each in standing.items() if each.decision == DecisionKind.HELD}
    tried: dict[str, Decision | None] = {}
    with tempfile.TemporaryDirectory() as scratch:
        tree = ScratchTree(places, Path(scratch, "tree"))
        while True:
            decisions = list(filter(None, (standing | tried).values()))
            result = planned_patches(Plan(places, decisions), selectors, **wishes)
            files = []
            for file in (each for each in result.files if each.patch or each.output.helpers):
                tests = file.output.doubts if doubts_only else file.output.changed
                if due := {test for test in tests if _id_of((file.path, test)) not in settled}:
                    files.append(_with_tests(file, due))
            if not files:
                break
            refuted = set()
            for key, trial in _trials(plan, tree, with_their_helpers(files, result), runner):
                test, decided = _id_of(key), decide(trial, runner.profile.name)
                tried[test] = Decision(test, decided[0], reason=decided[1]) if decided else None
                settled.add(test)
                if decided and decided[0] == DecisionKind.TAKEN_BACK:
                    refuted.add(key[0])
            # A test in doubt stays moved if a helper of it is taken back, and is then another test.
            doubted = (
                (f.path, t) for f in result.files if f.path in refuted for t in f.output.doubts
            )
            settled.difference_update(map(_id_of, doubted))
    write_decisions(places.decisions, decisions)
    adapted = adapt_patches(places, selectors, **wishes)
    kept = {_id_of((file.path, test)) for file in adapted.files for test in file.output.changed}
    held = [t for t, d in tried.items() if t in kept and (not d or d.decision == DecisionKind.HELD)]
    shown = (d for t, d in tried.items() if d and (t in kept or d.decision != DecisionKind.HELD))
    return Verified(adapted, len(held), sorted(shown))
