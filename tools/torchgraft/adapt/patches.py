"""`adapt`: turns what the rules make of each file, and its hand edits, into its patch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.census import census
from torchgraft.adapt.engine import FileChanges, adapt_source
from torchgraft.adapt.hand_work import conflict_advice, hand_work, holds_git_markers
from torchgraft.adapt.helpers.users import users_of
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.adapt.settings.adapters import header_options
from torchgraft.adapt.settings.decisions import Decision, DecisionKind
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.reasons import UNPARSED, advice_for, kind_of
from torchgraft.adapt.writing.formatting import formatted_as_before
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.patching import hand_edits
from torchgraft.patching.diffs.canonical import canonical_patch
from torchgraft.patching.diffs.header import (
    HAND_EDIT,
    Origin,
    is_same_patch,
    origin_of,
    with_header,
)
from torchgraft.patching.diffs.writer import make_diffs, short_hash
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.git_conflicts import has_git_markers
from torchgraft.patching.hand_edits import EditConflict, History
from torchgraft.patching.patchset import PatchedTree, read_inside
from torchgraft.patching.reconciling import in_step
from torchgraft.patching.unfinished import unfinished_steps
from torchgraft.source.soundness import damage
from torchgraft.upstream.lock import check_as_locked
from torchgraft.upstream.torch_files import supply_helpers_if_missing
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import Places

_MOST_NAMED = 10


class AdaptStatus(StrEnum):
    ADAPTED = "adapted"
    UNCHANGED = "unchanged"
    FAILED = "failed"


@dataclass(frozen=True)
class FileOutcome:
    path: str
    status: AdaptStatus
    output: RuleOutput = field(default_factory=RuleOutput)
    patch: bytes = b""  # what its patch should be; nothing if it should have none
    outdated: bool = False  # the patch on disk is, or was, another
    reason: str = ""
    history: History | None = None
    merged: tuple[str, bytes] | None = (
        None  # a hand-made patch, and its text with the rules' changes
    )

    def as_json(self) -> dict[str, Any]:
        row = {"path": self.path, "status": self.status, "outdated": self.outdated}
        return row | {"reason": self.reason} if self.reason else row


@dataclass(frozen=True)
class AdaptResult:
    files: list[FileOutcome]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return all(file.status != AdaptStatus.FAILED for file in self.files)

    def tests(self, kind: str) -> list[dict[str, str]]:
        if kind not in ("freed", "moved"):
            raise TorchgraftError(f"There are freed and moved tests, but no {kind!r} ones.")
        return [
            {"path": f.path, "test": test}
            | ({"capability": needs} if (needs := f.output.capabilities.get(test)) else {})
            | ({"doubt": doubt} if (doubt := f.output.doubts.get(test)) else {})
            for f in self.files
            for test in getattr(f.output, kind)
        ]

    def as_json(self) -> dict[str, Any]:
        outputs = {file.path: file.output for file in self.files}
        return {
            "warnings": self.warnings,
            "census": [vars(row) for row in census(outputs)],
            "files": [file.as_json() for file in self.files],
            "freed": self.tests("freed"),
            "moved": self.tests("moved"),
            "left": (
                {
                    "path": file.path,
                    "line": line,
                    "test": test,
                    "reason": reason,
                    "advice": advice_for(reason),
                }
                for file in self.files
                for line, test, reason in file.output.left
            ),
        }


def patch_for(
    places: Places, path: str, settings: FileSettings, output: RuleOutput, history: History | None
) -> bytes:
    diff, rules, states = output.diff, output.rules, []
    if history and history.reasons:
        original = read_inside(places.upstream, path)
        diff = make_diffs({path: (original, history.final)}).get(path, b"")
        rules = [*rules, HAND_EDIT]
        states = list(map(short_hash, history.states))
    return with_header(diff, places.name, rules, header_options(settings), states) if diff else b""


def _failed(path: str, reason: str) -> FileOutcome:
    return FileOutcome(path, AdaptStatus.FAILED, reason=reason)


def _merged(plan: Plan, path: str, settings: FileSettings, output: RuleOutput) -> FileOutcome:
    """Runs the rules over a hand-patched file, and adds their changes to its last patch."""
    places = plan.places
    patches = {*plan.foreign[path], *([f"{path}.patch"] if path in plan.ours else [])}
    tree = PatchedTree(places.upstream)
    applied = [tree.apply_named(plan.patches, n) for n in plan.patches.names() if n in patches]
    if problem := next((each.error for each in applied if each.error), ""):
        return _failed(path, problem)
    last, by_hand = applied[-1], tree.files.get(path)
    if not by_hand or last.paths != [path] or last.patch not in plan.foreign[path]:
        cause = f"{last.patch} is no hand-made patch of this file alone. Try: torchgraft migrate"
        return _failed(path, cause)
    adapted = adapt_source(path, by_hand, settings, all_rules(plan.own_rules), plan.index)
    if adapted.error:
        return _failed(path, adapted.error)
    report = replace(
        output, **{each.name: getattr(adapted, each.name) for each in fields(FileChanges)}
    )
    if not adapted.content:
        return FileOutcome(path, AdaptStatus.UNCHANGED, report)
    content = formatted_as_before(places.upstream, {path: (by_hand, adapted.content)})[path][1]
    changes = [*last.changes[:-1], replace(last.changes[-1], after=content)]
    whole = make_diffs({path: (plan.original(path), content)})[path]
    merged = last.patch, canonical_patch(last.messages, changes)
    return FileOutcome(path, AdaptStatus.ADAPTED, report, whole, outdated=True, merged=merged)


def _outcome(
    plan: Plan, path: str, settings: FileSettings, output: RuleOutput, merge: bool
) -> FileOutcome:
    if output.error:
        return _failed(path, output.error)
    if path in plan.foreign:
        if merge and output.diff:
            return _merged(plan, path, settings, output)
        if any(has_git_markers(plan.patches.read(name)) for name in plan.foreign[path]):
            advice = f"To merge its sides: {plan.places.command('refresh', path)}"
            return _failed(path, f"its patch holds git's conflict markers. {advice}")
        reason = "its patch is hand-made, and stays. --merge adds what the rules would do"
        unmade = RuleOutput(left=output.left)
        return FileOutcome(
            path, AdaptStatus.UNCHANGED, unmade, reason=reason if output.diff else ""
        )
    return _rule_made(plan, path, settings, output)


def _rule_made(plan: Plan, path: str, settings: FileSettings, output: RuleOutput) -> FileOutcome:
    places, present = plan.places, plan.ours.get(path, b"")
    has_markers_of_git = holds_git_markers(plan, path)
    if not has_markers_of_git and origin_of(present, own_patch(places, path)) == Origin.EDITED:
        advice = f"To track that: {places.command('refresh', path)}"
        return FileOutcome(
            path,
            AdaptStatus.UNCHANGED,
            RuleOutput(left=output.left),
            reason=f"its patch was edited directly, and stays. {advice}",
        )
    work = None
    if hand_edits.edits_path(places.edits, path).exists() or not in_step(present, ()):
        try:
            work = hand_work(plan, path, output)
        except EditConflict as conflict:
            return _failed(path, conflict_advice(places, path, conflict))
    history = work.history if work else None
    if history and (problem := damage(path, history.states[0], history.final)):
        return _failed(path, f"with its hand edits, {problem}. Try: {places.command('edit', path)}")
    patch = patch_for(places, path, settings, output, history)
    outdated = has_markers_of_git or not is_same_patch(patch, present)
    note = next((site.reason for site in output.left if kind_of(site.reason) in UNPARSED), "")
    if has_markers_of_git:
        note = "the two sides of git's conflict merge"
    elif work and work.beyond_edits:
        note = "its patch holds a hand edit that is not among the stored ones, and keeps it"
        if not outdated:
            note += f". To store it: {places.command('refresh', path)}"
    status = AdaptStatus.ADAPTED if patch else AdaptStatus.UNCHANGED
    return FileOutcome(path, status, output, patch, outdated, note, history)


def store_outcome(places: Places, file: FileOutcome) -> bool:
    """Writes a file's edits, then its patch, which can be made again from them but not the reverse.

    Returns whether the stored edits changed.
    """
    changed = bool(file.history and hand_edits.write_edits(places.edits, file.path, file.history))
    PatchSet.of(places).write(*file.merged or (f"{file.path}.patch", file.patch))
    return changed


def _effects_elsewhere(plan: Plan, outcomes: Sequence[FileOutcome]) -> Iterator[str]:
    """Yields a warning for each helper whose new patch also affects files that were not selected."""
    needed = {path for file in outcomes for path in file.output.helpers}
    helpers = [f.path for f in outcomes if f.path in needed and f.patch and f.outdated]
    others = sorted({*plan.files} - {file.path for file in outcomes}) if helpers else []
    for helper, users in users_of(plan.places.upstream, helpers, others).items():
        if users:
            more = f" and {len(users) - _MOST_NAMED} more" if users[_MOST_NAMED:] else ""
            yield (
                f"the patch of {helper} may also bring tests to the device in files that were not "
                f"selected: {', '.join(users[:_MOST_NAMED])}{more}. To prevent that, exclude "
                "the helper in an adapter."
            )


def added_module_outcomes(
    plan: Plan, outcomes: Sequence[FileOutcome], selectors: Sequence[str] = ()
) -> Iterator[FileOutcome]:
    """Yields each added module that the files need, and each that no patch needs any more."""
    made = {f"{file.path}.patch" for file in outcomes if file.patch or file.outdated}
    for path, module in plan.modules.items():
        settings = plan.standing_settings(path)
        if not (path in selectors or any(module.is_imported_in(file.patch) for file in outcomes)):
            others = (name for name in plan.patches.present() if name not in made)
            if path not in plan.ours or hand_edits.edits_path(plan.places.edits, path).exists():
                continue
            if any(module.is_imported_in(plan.patches.read(name)) for name in others):
                continue
            settings = replace(settings, tests=())
        yield _outcome(plan, path, settings, plan.outputs({path: settings})[path], merge=False)


def unchecked_moves(files: Sequence[FileOutcome], decisions: Sequence[Decision]) -> dict[str, str]:
    """Returns the ids of the tests that were moved in doubt and never run, each with its doubt."""
    decided = {each.test for each in decisions if each.decision == DecisionKind.HELD}
    doubts = ((f.path, test, why) for f in files for test, why in f.output.doubts.items())
    by_id = {str(TestId.of_dotted(path, test)): why for path, test, why in doubts}
    return {test: why for test, why in by_id.items() if test not in decided}


def planned_patches(
    plan: Plan,
    selectors: Sequence[str],
    *,
    move: bool,
    merge: bool = False,
    keep_cpu: bool = False,
    undo: Sequence[str] = (),
    spelling: str | None = None,
    insist: bool = False,
) -> AdaptResult:
    files = {}
    if selectors or not undo:
        files = plan.selected(selectors, move, keep_cpu=keep_cpu, insist=insist)
    if spelling:
        files = {path: plan.spelt(path, settings, spelling) for path, settings in files.items()}
    if undo:
        files = plan.with_undone(files, undo)
    files, outputs = plan.with_helpers(files)
    outcomes = [_outcome(plan, path, files[path], outputs[path], merge) for path in files]
    warnings = [*plan.idle_settings(), *plan.warnings, *_effects_elsewhere(plan, outcomes)]
    outcomes += list(added_module_outcomes(plan, outcomes, selectors))
    warnings += [
        f"{test} was moved in doubt, and no run has checked that: {doubt}. Try --verify."
        for test, doubt in unchecked_moves(outcomes, plan.decisions).items()
    ]
    warnings += [
        f"the upgrade is not finished. {name}: {step}"
        for name, step in unfinished_steps(plan.places.patches).items()
    ]
    return AdaptResult(outcomes, warnings)


def adapt_patches(
    places: Places,
    selectors: Sequence[str] = (),
    *,
    move: bool = False,
    merge: bool = False,
    write: bool = True,
    keep_cpu: bool = False,
    undo: Sequence[str] = (),
    spelling: str | None = None,
    insist: bool = False,
) -> AdaptResult:
    """Brings the patches of the selected files up to date. No hand-made change is ever lost.

    With `merge`, a hand-made patch gets the rules' changes too. Without `write`, nothing is stored.
    `undo` are selectors of the tests whose changes are taken back.
    """
    check_as_locked(places)
    if places.fetched_for:
        supply_helpers_if_missing(places.fetched_for)
    with locked(places.patches):
        plan = Plan(places)
        plan.check([*selectors, *undo])
        result = planned_patches(
            plan,
            selectors,
            move=move,
            merge=merge,
            keep_cpu=keep_cpu,
            undo=undo,
            spelling=spelling,
            insist=insist,
        )
        if write:
            places.patches.mkdir(parents=True, exist_ok=True)
            for file in result.files:
                if file.outdated:
                    store_outcome(places, file)
    return result
