"""Carries every patch of a set. The old set is only read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.patches import (
    conflict_advice,
    history_of,
    is_out_of_step,
    patch_for,
    patched_by,
    planned,
)
from torchgraft.adapt.plan import Plan
from torchgraft.adapt.reasons import ReasonKind, kind_of
from torchgraft.adapt.selection import renamed
from torchgraft.adapt.stage import FileSettings
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.patching import hand_edits
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.canonical import canonical_patches
from torchgraft.patching.diff import short_hash
from torchgraft.patching.hand_edits import EditConflict, History
from torchgraft.patching.merge import MergeMethod
from torchgraft.patching.merging.lines import marked
from torchgraft.patching.model import Change
from torchgraft.patching.patchset import Applied, PatchedTree
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workflows.applying import supply_patched_torch
from torchgraft.workflows.file_states import ruled_paths
from torchgraft.workflows.upgrade.carrying import (
    Carried,
    Fate,
    MovedEdit,
    RuleMade,
    carry_group,
    with_moved_edit,
)
from torchgraft.workflows.upgrade.in_place import clear_old_set, is_aside
from torchgraft.workflows.upgrade.lists import Followed, follow_lists
from torchgraft.workflows.upgrade.output import NewSet
from torchgraft.workflows.upgrade.renames import Renames
from torchgraft.workflows.upgrade.resolutions import Resolutions
from torchgraft.workspace.cache import cache_folder, cache_key, locked
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.places import Places

Group = list[tuple[Applied, RuleMade | None]]


@dataclass(frozen=True)
class Upgraded:
    old: Places
    new: Places
    patches: list[Carried]
    lists: Followed
    added: list[str]  # files that have a rule-made patch for the first time

    @property
    def ok(self) -> bool:
        return all(patch.status != Fate.CONFLICT for patch in self.patches)


def _grouped(jobs: Group) -> list[Group]:
    home: dict[str, Group] = {}
    for job in jobs:
        paths = {path for change in job[0].changes for path in (change.path, change.source)}
        earlier = {id(home[path]): home[path] for path in paths if path in home}.values()
        group = sorted((each for found in earlier for each in found), key=lambda j: j[0].patch)
        group.append(job)
        home |= {p: group for each, _ in group for c in each.changes for p in (c.path, c.source)}
    groups = {id(group): group for group in home.values()}.values()
    return sorted(groups, key=lambda group: -len(group[0][0].changes[0].before or b""))


def _renamed_patch(name: str, old: str, new: str | None) -> str:
    """A patch that is named after its file follows it. Any other keeps its place."""
    for was, now in ((old, new), (old.removesuffix(".py"), (new or "").removesuffix(".py"))):
        if now and name.startswith(f"{was}."):
            return now + name.removeprefix(was)
    return name


class _Upgrade:
    def __init__(
        self, old: Places, new: Places, renames: Renames, resolutions: Resolutions
    ) -> None:
        self.old, self.new, self.renames, self.resolutions = old, new, renames, resolutions
        self.old_plan, self.new_plan = Plan(old), Plan(new)
        self.applied = PatchedTree(old.upstream).apply_folder(old.patches)
        # Stored edits are carried even if git has not brought their patch.
        for path in (each for each in ruled_paths(self.old_plan) if each not in self.old_plan.ours):
            original = (old.upstream / path).read_bytes()
            change = Change(path, path, original, original)
            self.applied.append(Applied(f"{path}.patch", [path], [change]))
        self.settings: dict[str, FileSettings] = {}
        self.outputs: dict[str, RuleOutput] = {}
        self.texts: dict[str, bytes] = {}

    def _is_rule_made(self, applied: Applied) -> bool:
        path = applied.paths[0]
        applies = bool(applied.changes)  # with a clash too, which may be the rules' alone
        return applied.paths == [path] and path not in self.old_plan.foreign and applies

    def _new_settings(self, path: str, new_path: str) -> FileSettings:
        base, old = self.new_plan.base_settings(new_path), self.old_plan.standing_settings(path)

        def followed(test: str) -> str:
            there = self.renames.function(path, TestId.of(path, test).dotted) if test else None
            return TestId.of_dotted(*there).name if there else test

        carried = replace(
            renamed(old, followed),
            version=base.version,
            exported=base.exported,
            vocabulary=base.vocabulary,
            backend=base.backend,
            taken_back=base.taken_back
            or tuple((followed(test), why) for test, why in old.taken_back),
        )
        return self.new_plan.adapter_settings(new_path, carried.asked) or carried

    def _history(self, applied: Applied) -> History:
        """Raises EditConflict."""
        plan, path = self.old_plan, applied.paths[0]
        if not is_out_of_step(plan, path):
            edits = hand_edits.read_edits(hand_edits.edits_path(self.old.edits, path))
            if recorded := hand_edits.recorded_history(edits, applied.changes[0].after):
                return recorded
        return history_of(plan, path, plan.outputs({path: plan.standing_settings(path)})[path])

    def _rule_made(self, applied: Applied, new_path: str | None) -> RuleMade | Carried:
        """What there is to carry, or else what became of the patch."""
        path = applied.paths[0]
        result = Carried(applied.patch, path, new_path, Fate.CONFLICT)
        try:
            history = self._history(applied)
        except EditConflict as conflict:
            cause = f"in {self.old.name}, {conflict_advice(self.old, path, conflict)}"
            return replace(result, conflicts=[cause])
        if not new_path:
            lost = [f"the hand edit {why!r} goes with it" for why in history.reasons]
            return replace(
                result, status=Fate.GONE, notes=[f"{path} is not in the new release", *lost]
            )
        if error := self.outputs[new_path].error:
            return replace(result, conflicts=[error])
        original = (self.new.upstream / new_path).read_bytes()
        return RuleMade(history, patched_by(original, self.outputs[new_path].diff))

    def _holds_other_edits(self, each: Carried) -> bool:
        """The new release has stored edits that neither its patch nor this upgrade accounts for."""
        path = each.new_path or ""
        edits = hand_edits.read_edits(hand_edits.edits_path(self.new.edits, path))
        if not (each.history and edits and is_out_of_step(self.new_plan, path)):
            return False
        carried = set(map(short_hash, each.history.states))
        return any(diff.new_blob not in carried for _, diff in edits)

    def jobs(self) -> tuple[Group, list[Carried]]:
        ruled = {
            a.patch: self.renames.path(a.paths[0]) for a in self.applied if self._is_rule_made(a)
        }
        by_name = {each.patch: each for each in self.applied}
        self.settings = {
            new: self._new_settings(by_name[name].paths[0], new)
            for name, new in ruled.items()
            if new
        }
        self.outputs = self.new_plan.outputs(self.settings)
        jobs: Group = []
        settled = []
        for each in self.applied:
            if each.patch in ruled:
                made = self._rule_made(each, ruled[each.patch])
                if isinstance(made, RuleMade):
                    jobs.append((each, made))
                else:
                    settled.append(made)
            elif each.error:
                cause = f"it does not apply to the old release: {each.error}"
                if each.clashes:
                    cause += f". To resolve it: {self.old.command('edit', each.clashes[0])}"
                settled.append(
                    Carried(each.patch, each.paths[0], None, Fate.CONFLICT, conflicts=[cause])
                )
            else:
                jobs.append((each, None))
        return jobs, settled

    def carry(self) -> list[Carried]:
        jobs, results = self.jobs()
        vocabulary = self.new_plan.vocabulary
        carry = partial(carry_group, self.renames, self.resolutions, vocabulary=vocabulary)
        done = on_all_cores(carry, _grouped(jobs))
        results = sorted(
            [*results, *(each for group, _ in done for each in group)], key=lambda r: r.patch
        )
        for name, moved_edit in (each for _, moved_edits in done for each in moved_edits):
            self._place_moved_edit(
                results, next(each for each in results if each.patch == name), moved_edit
            )
        return results

    def _place_moved_edit(
        self, results: Sequence[Carried], owner: Carried, moved_edit: MovedEdit
    ) -> None:
        """The edit joins the last patch that changes the test's new file, or else stays in its own."""
        holders = [
            (r, n)
            for r in results
            for n, change in enumerate(r.changes)
            if change.path == moved_edit.path
        ]
        blocked = moved_edit.path in self.settings or any(
            moved_edit.path in r.marked for r in results
        )
        original = (self.new.upstream / moved_edit.path).read_bytes()
        holder, number = holders[-1] if holders else (owner, len(owner.changes))
        change = (
            holder.changes[number]
            if holders
            else Change(moved_edit.path, moved_edit.path, original, original)
        )
        content = None if blocked else with_moved_edit(moved_edit, change.after or b"")
        if content is None and not blocked:
            cause = f"# {moved_edit.old_name} has moved here from {moved_edit.source.source}. Redo its edit by hand.\n"
            asked = marked(b"", cause.encode(), b"") + (change.after or b"")
            if (content := self.resolutions.replay(asked)) is None:
                owner.marked[moved_edit.path] = asked
        if content is None:
            owner.status = Fate.CONFLICT
            owner.conflicts.append(
                f"{moved_edit.old_name} has moved to {moved_edit.path}, where its edit does not fit"
            )
            return
        holder.changes[number : number + 1] = [replace(change, after=content)]
        owner.notes.append(f"followed {moved_edit.old_name} to {moved_edit.path}")
        owner.new_path, owner.edits_elsewhere = owner.new_path or moved_edit.path, True
        owner.method = MergeMethod.PYTHON
        if owner.status == Fate.GONE:
            owner.status = Fate.CARRIED

    def render(self, results: Sequence[Carried], new_set: NewSet) -> None:
        preambles = {each.patch: each.preamble for each in self.applied}
        by_hand = [each for each in results if each.status == Fate.CARRIED and not each.history]
        made = canonical_patches([(preambles[each.patch], each.changes) for each in by_hand])
        texts = dict(zip((each.patch for each in by_hand), made, strict=True))
        for each in (each for each in results if each.status == Fate.CARRIED):
            path = each.new_path or ""
            if each.history:
                output = self.outputs[path]
                texts[each.patch] = patch_for(
                    self.new, path, self.settings[path], output, each.history
                )
                each.new_sites = self._newly_left(each, output)
            name = _renamed_patch(each.patch, each.path, each.new_path)
            if self._holds_other_edits(each):
                each.status = Fate.CONFLICT
                advice = f"To put them there first: {self.new.command('refresh', path)}"
                each.conflicts.append(f"{self.new.name} has edits that its patch lacks. {advice}")
            elif not texts[each.patch]:
                each.status = Fate.CARRIED if each.edits_elsewhere else Fate.OBSOLETE
            elif name not in self.texts and new_set.was_changed(name, texts[each.patch]):
                self.texts[name], each.history = texts[each.patch], None  # its edits stay too
                each.notes.append("its patch was changed after it was carried, and stays so")
            elif name in self.texts or not new_set.may_write(name, texts[each.patch]):
                each.status = Fate.CONFLICT
                each.conflicts.append(f"{new_set.out / name} holds other work. Move it away")
            else:
                self.texts[name] = texts[each.patch]

    def _newly_left(self, each: Carried, output: RuleOutput) -> list[tuple[str, int, str]]:
        known = set(map(bytes.strip, (self.old.upstream / each.path).read_bytes().splitlines()))
        lines = (self.new.upstream / (each.new_path or "")).read_bytes().splitlines()
        sites = (
            (n, lines[n - 1].strip())
            for n, _, why in output.left
            if n <= len(lines) and kind_of(why) != ReasonKind.NOT_MOVED
        )
        return [
            (each.new_path or "", n, text.decode(errors="replace"))
            for n, text in sites
            if text not in known
        ]

    def fresh_patches(self, results: Sequence[Carried], new_set: NewSet) -> list[str]:
        """For the files that had no patch: those that adapters name, and helpers that tests need."""
        taken = {
            path for each in results for path in (each.new_path, *(c.path for c in each.changes))
        }
        # A set that is kept outside the workspace gets nothing that it did not ask for.
        is_wanted = self.new_plan.adapters and (self.old.release or self.new.release)
        files = planned(self.new_plan, (), move=False).files if is_wanted else []
        needed = {path for output in self.outputs.values() for path in output.helpers}
        if lacking := sorted(needed - taken - {file.path for file in files}):
            helpers = planned(self.new_plan, lacking, move=False).files
            files = list({file.path: file for file in (*helpers, *files)}.values())
        fresh = [f for f in files if f.patch and not f.history and f.path not in taken]
        self.texts |= {
            f"{f.path}.patch": f.patch
            for f in fresh
            if new_set.may_write(f"{f.path}.patch", f.patch)
        }
        return [file.path for file in fresh]


def upgrade_patches(
    old: Places, new: Places, lists: Sequence[Path] = (), arguments: dict[str, Any] | None = None
) -> Upgraded:
    """Writes the set for `new` into `new.patches`. Running it again takes up resolved conflicts.

    `lists` are expectation files to carry too. `arguments` are stored for `upgrade --continue`.
    """
    source, out = old.patches.resolve(), new.patches.resolve()
    if not source.exists():
        raise TorchgraftError(f"{old.patches}: no such folder of patches.")
    in_place = is_aside(source, out)
    if (source.is_relative_to(out) and not in_place) or out.is_relative_to(source):
        raise TorchgraftError(
            f"{new.patches}: the new set needs a folder apart from the old one. Pass --out, or --in-place."
        )
    for end in (old, new):
        check_as_locked(end)
        supply_patched_torch(end, old.patches)
    remembered = cache_folder("resolutions") / cache_key(str(source))
    resolutions = Resolutions(old.adapters / "resolutions" if old.adapters else remembered)
    renames = Renames(old.upstream, new.upstream)
    with locked(new.patches):
        new_set = NewSet(new.patches, arguments or {})
        new_set.learn(resolutions)
        if in_place:
            clear_old_set(new.patches, old.patches)
        followed = follow_lists(renames, old.release, new.release, lists, new.patches)
        job = _Upgrade(old, new, renames, resolutions)
        results = job.carry()
        job.render(results, new_set)
        added = job.fresh_patches(results, new_set)
        for path in AdaptedTree(old.tree).edited_files() if old.tree else ():
            followed.notes.append(f"{path}: its edit is not refreshed, so it was not carried")
        for each in results:
            for earlier in filter(None, map(new_set.set_aside, each.marked)):
                each.conflicts.insert(
                    0, f"the conflict has changed since you resolved it in {earlier.name}"
                )
            if each.history and each.new_path and each.status == Fate.CARRIED:
                hand_edits.write_edits(
                    hand_edits.edits_path(new.edits, each.new_path), each.new_path, each.history
                )
        new_set.write(
            job.texts,
            {path: text for each in results for path, text in each.marked.items()},
            [
                _renamed_patch(each.patch, each.path, each.new_path)
                for each in results
                if each.status == Fate.CONFLICT and not each.marked
            ],
        )
    return Upgraded(old, new, results, followed, added)
