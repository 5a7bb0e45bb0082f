"""`adapt --verify`: keeps the rewrites that hold when they are run, and takes back the rest."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.adapt.patches import AdaptResult, FileOutcome, adapt_patches, planned_patches
from torchgraft.adapt.plan import Plan
from torchgraft.adapt.settings.decisions import Decision, DecisionKind, write_decisions
from torchgraft.ids import TestId, file_of
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, PASSES, Outcome, Result
from torchgraft.run.trials import ScratchTree, TrialRunner, by_function, selectors_of
from torchgraft.workspace.places import Places

# A file, and a test function in it as `Class.test`.
Key = tuple[str, str]


@dataclass(frozen=True)
class Verified:
    adapted: AdaptResult
    held: int
    decisions: list[Decision]


def changed_results(
    tree: ScratchTree, files: Sequence[FileOutcome], runner: TrialRunner, adapted: bool
) -> dict[Key, list[Result]]:
    """Runs the changed tests of some files."""
    tree.write({file.path: file.patch if adapted else b"" for file in files})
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


def decide(
    before: Sequence[Result], cpu: Sequence[Result], device: Sequence[Result], backend: str
) -> tuple[DecisionKind, str] | None:
    """Returns a decision with its reason, or None if the rewrite holds."""
    after = {result.id: result for result in cpu}
    # A test that is now made for each device has another id.
    is_renamed = not any(result.id in after for result in before)
    renamed = min(cpu, key=lambda r: r.outcome == Outcome.PASSED) if is_renamed and cpu else None
    for old in (result for result in before if result.outcome == Outcome.PASSED):
        new = after.get(old.id) or after.get(old.path) or renamed
        if new is None or new.outcome != Outcome.PASSED:
            return (
                DecisionKind.TAKEN_BACK,
                f"it passed on the CPU, and no longer does: {_short_message(new) if new else 'gone'}",
            )
    broken = {result.id: result for result in before if result.outcome in FAILURES}
    failures = [result for result in device if result.outcome in FAILURES]
    # A file that could not be imported before says nothing about its rewrite.
    unusable = [r for r in failures if r.id == r.path and r.id in broken]
    if own := [r for r in failures if not r.simulator_limit and r not in unusable]:
        return DecisionKind.TAKEN_BACK, f"it fails on {backend}: {_short_message(own[0])}"
    if failures:
        return DecisionKind.UNVERIFIED, _short_message(failures[0])
    if not any(result.outcome in (*PASSES, Outcome.XFAILED) for result in device):
        return (
            DecisionKind.UNVERIFIED,
            f"it does not run here: {_short_message(device[0]) if device else 'not collected'}",
        )
    return None


def _untried(result: AdaptResult, tried: set[Key]) -> Iterable[FileOutcome]:
    """Yields the changed tests that have not been run yet."""
    for file in result.files:
        changed = {t: ids for t, ids in file.output.changed.items() if (file.path, t) not in tried}
        if (file.patch or file.output.helpers) and changed:
            yield replace(file, output=replace(file.output, changed=changed))


def with_their_helpers(files: Sequence[FileOutcome], result: AdaptResult) -> list[FileOutcome]:
    """Adds the helpers that the files need, whose patches are applied but whose tests are not run."""
    needed = {path for file in files for path in file.output.helpers} - {f.path for f in files}
    helpers = (each for each in result.files if each.path in needed)
    return [*files, *(replace(each, output=replace(each.output, changed={})) for each in helpers)]


def verify_patches(
    places: Places,
    selectors: Sequence[str],
    runner: TrialRunner,
    *,
    move: bool = False,
    keep_cpu: bool = False,
    spelling: str | None = None,
) -> Verified:
    """Runs each changed test on the CPU before, and on the CPU and the device after.

    The decisions about the selected files are made afresh, and stored beside the adapters.
    """
    cpu, plan = runner.on_cpu(), Plan(places)
    plan.check(selectors)
    chosen = plan.selected(selectors, move)
    others = [each for each in plan.decisions if file_of(each.test) not in chosen]
    decisions: dict[Key, Decision] = {}
    tried: set[Key] = set()
    with tempfile.TemporaryDirectory() as scratch:
        tree = ScratchTree(places, Path(scratch, "tree"))
        while True:
            result = planned_patches(
                Plan(places, [*others, *decisions.values()]),
                selectors,
                move=move,
                keep_cpu=keep_cpu,
                spelling=spelling,
            )
            if not (files := list(_untried(result, tried))):
                break
            files = with_their_helpers(files, result)
            before, after = (
                changed_results(tree, files, cpu, adapted) for adapted in (False, True)
            )
            on_cpu = runner.profile.name == cpu.profile.name
            device = after if on_cpu else changed_results(tree, files, runner, adapted=True)
            for key in ((file.path, test) for file in files for test in file.output.changed):
                tried.add(key)
                old, new, there = (each.get(key, []) for each in (before, after, device))
                if decided := decide(old, new, there, runner.profile.name):
                    kind, reason = decided
                    decisions[key] = Decision(str(TestId.of_dotted(*key)), kind, reason=reason)
    write_decisions(places.decisions, [*others, *decisions.values()])
    adapted = adapt_patches(places, selectors, move=move, keep_cpu=keep_cpu, spelling=spelling)
    kept = [(file.path, test) for file in adapted.files for test in file.output.changed]
    held = [key for key in kept if key not in decisions]
    return Verified(adapted, len(held), sorted(decisions.values()))
