"""Carries every patch of a set. The old set is only read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.editing.status import ruled_paths
from torchgraft.adapt.hand_work import conflict_advice, is_out_of_step, standing_history
from torchgraft.adapt.patches import patch_for, planned_patches
from torchgraft.adapt.plan import Plan
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.settings.selection import renamed
from torchgraft.adapt.sites.reasons import ReasonKind, kind_of
from torchgraft.errors import TorchgraftError
from torchgraft.patching import hand_edits
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.diffs.canonical import canonical_patches
from torchgraft.patching.diffs.model import Change
from torchgraft.patching.diffs.writer import short_hash
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.hand_edits import EditConflict, History, stored_edits
from torchgraft.patching.merging.following import MovedEdit
from torchgraft.patching.merging.lines import has_markers
from torchgraft.patching.merging.merge import Merged, MergeMethod, merge_file
from torchgraft.patching.patchset import Applied, PatchedTree, read_inside
from torchgraft.patching.unfinished import check_finished, check_no_pick
from torchgraft.upgrade.carrying import Carried, Fate, RuleMade, carry_group, merged_or_resolved
from torchgraft.upgrade.conflict_files import ConflictFiles
from torchgraft.upgrade.drafting import Draft, new_name
from torchgraft.upgrade.in_place import is_aside, old_files
from torchgraft.upgrade.lists import CarriedLists, carry_lists
from torchgraft.upgrade.output import NewSet
from torchgraft.upgrade.renames import Renames
from torchgraft.upgrade.resolutions import Resolutions
from torchgraft.upstream.applying import supply_patched_torch
from torchgraft.upstream.lock import check_as_locked
from torchgraft.workspace.locking import locked
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.places import Places
from torchgraft.workspace.state import state_folder

Group = list[tuple[Applied, RuleMade | None]]


@dataclass(frozen=True)
class Upgraded:
    old: Places
    new: Places
    patches: list[Carried]
    lists: CarriedLists
    added: list[str]  # files that have a rule-made patch for the first time

    @property
    def ok(self) -> bool:
        return all(patch.status != Fate.CONFLICT for patch in self.patches)


def _grouped(jobs: Group) -> list[Group]:
    order = {job[0].patch: number for number, job in enumerate(jobs)}
    home: dict[str, Group] = {}
    for job in jobs:
        paths = {path for change in job[0].changes for path in (change.path, change.source)}
        earlier = {id(home[path]): home[path] for path in paths if path in home}.values()
        group = sorted(
            (each for found in earlier for each in found), key=lambda j: order[j[0].patch]
        )
        group.append(job)
        home |= {p: group for each, _ in group for c in each.changes for p in (c.path, c.source)}
    groups = {id(group): group for group in home.values()}.values()
    return sorted(groups, key=lambda group: -len(group[0][0].changes[0].before or b""))


class _Upgrade:
    def __init__(
        self, old: Places, new: Places, staying: Path, renames: Renames, resolutions: Resolutions
    ) -> None:
        """`staying` is a folder with what the new set has already."""
        self.old, self.new, self.renames, self.resolutions = old, new, renames, resolutions
        self.old_plan, self.new_plan = Plan(old), Plan(replace(new, patches=staying))
        self.applied = PatchedTree(old.upstream).apply_set(self.old_plan.patches)
        # Stored edits are carried even if git has not brought their patch.
        for path in (each for each in ruled_paths(self.old_plan) if each not in self.old_plan.ours):
            original = self.old_plan.original(path)
            change = Change(path, path, original, original)
            self.applied.append(Applied(f"{path}.patch", [path], [change]))
        self.ruled = {
            a.patch: renames.path(a.paths[0]) for a in self.applied if self._is_rule_made(a)
        }
        self.settings: dict[str, FileSettings] = {}
        self.outputs: dict[str, RuleOutput] = {}

    def _is_rule_made(self, applied: Applied) -> bool:
        path = applied.paths[0]
        applies = bool(applied.changes)  # with a clash too, which may be the rules' alone
        return applied.paths == [path] and path not in self.old_plan.foreign and applies

    def _new_settings(self, path: str, new_path: str) -> FileSettings:
        base, old = self.new_plan.base_settings(new_path), self.old_plan.standing_settings(path)

        followed = partial(self.renames.test, path)
        carried = replace(
            renamed(old, followed),
            version=base.version,
            exported=base.exported,
            vocabulary=base.vocabulary,
            backend=base.backend,
            added_modules=base.added_modules,
            taken_back=base.taken_back
            or tuple((followed(test), why) for test, why in old.taken_back),
        )
        return self.new_plan.adapter_settings(new_path, carried.asked) or carried

    def _rule_made(self, applied: Applied, new_path: str | None) -> RuleMade | Carried:
        """Returns what there is to carry of a rule-made patch, or else its conflict."""
        path = applied.paths[0]
        result = Carried(applied.patch, {path: new_path}, Fate.CONFLICT)
        try:
            history = standing_history(self.old_plan, path, applied.changes[0].after)
        except EditConflict as conflict:
            cause = f"in the old release, {conflict_advice(self.old, path, conflict)}"
            return replace(result, conflicts=[cause])
        if new_path and (error := self.outputs[new_path].error):
            return replace(result, conflicts=[error])
        return RuleMade(history, self._by_rules(new_path) if new_path else b"")

    def _by_rules(self, path: str) -> bytes:
        return self.new_plan.by_rules(path, self.outputs[path])

    def _holds_other_edits(self, each: Carried) -> bool:
        """Tells whether the new release has stored edits that neither its patch nor this upgrade explains."""
        path = each.new_path or ""
        edits = stored_edits(self.new_plan.places.edits, path)
        if not (each.history and edits and is_out_of_step(self.new_plan, path)):
            return False
        carried = set(map(short_hash, each.history.states))
        return any(diff.new_blob not in carried for _, diff in edits)

    def jobs(self) -> tuple[Group, list[Carried]]:
        ruled, by_name = self.ruled, {each.patch: each for each in self.applied}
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
                paths = {path: self.renames.path(path) for path in each.paths}
                cause += each.advice(self.old.command)
                settled.append(Carried(each.patch, paths, Fate.CONFLICT, conflicts=[cause]))
            else:
                jobs.append((each, None))
        return jobs, settled

    def carry(self) -> list[Carried]:
        jobs, results = self.jobs()
        vocabulary = self.new_plan.vocabulary
        carry = partial(carry_group, self.renames, self.resolutions, vocabulary=vocabulary)
        done = on_all_cores(carry, _grouped(jobs))
        results += (each for group in done for each in group)
        order = {each.patch: number for number, each in enumerate(self.applied)}
        results.sort(key=lambda each: order[each.patch])
        for owner in [each for each in results if each.status == Fate.CARRIED]:
            for moved_edit, message in owner.moved_edits:
                self._place_moved_edit(results, owner, moved_edit, message)
        return results

    def _holder(
        self, results: list[Carried], owner: Carried, moved: MovedEdit, message: int
    ) -> Carried:
        """Returns the last patch that changes a moved test's new file. If there is none, one is begun."""
        path = moved.path
        for each in reversed(results):
            is_ruled = path in self.settings and each.new_path == path
            if is_ruled or (each.status == Fate.CARRIED and path in (c.path for c in each.changes)):
                return each
        if owner.patch not in self.ruled:
            owner.changes.append(Change(path, path, moved.before, moved.before, message=message))
            return owner
        self.settings[path] = self.new_plan.standing_settings(path)
        self.outputs |= self.new_plan.outputs({path: self.settings[path]})
        history = History([self._by_rules(path)], [])
        results.append(Carried(f"{path}.patch", {path: path}, history=history))
        return results[-1]

    def _place_moved_edit(
        self, results: list[Carried], owner: Carried, moved: MovedEdit, message: int
    ) -> None:
        path, holder = moved.path, self._holder(results, owner, moved, message)
        numbers = [n for n, change in enumerate(holder.changes) if change.path == path]
        if not (holder.history or numbers):
            owner.status = Fate.CONFLICT
            owner.conflicts.append(
                f"a test has moved to {path}, whose conflict must be resolved first"
            )
            return
        current = holder.history.final if holder.history else holder.changes[numbers[-1]].after
        unfit = ["a test has moved here, and its edit does not fit"] * has_markers(moved.after)
        grafted = merged_or_resolved(
            owner, path, Merged(moved.after, MergeMethod.PYTHON, unfit), self.resolutions
        )
        if grafted is None:
            return
        merged = merge_file(path, moved.before, grafted, current or b"")
        if (content := merged_or_resolved(owner, path, merged, self.resolutions)) is None:
            return
        if holder.history:
            holder.history = holder.history.then(content, self._why_moved(owner))
        else:
            holder.changes[numbers[-1]] = replace(holder.changes[numbers[-1]], after=content)

    def _why_moved(self, owner: Carried) -> str:
        edits = stored_edits(self.old.edits, owner.path)
        return "; ".join([f"moved here from {owner.patch}", *(reason for reason, _ in edits)])

    def texts(self, results: Sequence[Carried]) -> dict[str, bytes]:
        """Returns the new text of each patch that was carried, by its old name."""
        for each in filter(self._holds_other_edits, results):
            advice = f"To put them there first: {self.new.command('refresh', each.new_path or '')}"
            each.status = Fate.CONFLICT
            each.conflicts.append(f"the new release has edits that its patch lacks. {advice}")
        carried = [each for each in results if each.status == Fate.CARRIED]
        by_hand = [each for each in carried if not each.history]
        messages = {each.patch: each.messages for each in self.applied}
        made = canonical_patches([(messages[each.patch], each.changes) for each in by_hand])
        texts = dict(zip((each.patch for each in by_hand), made, strict=True))
        for each in (each for each in carried if each.history):
            path = each.new_path or ""
            output = self.outputs[path]
            texts[each.patch] = patch_for(self.new, path, self.settings[path], output, each.history)
            each.new_sites = self._newly_left(each, output)
        return texts

    def _newly_left(self, each: Carried, output: RuleOutput) -> list[tuple[str, int, str]]:
        before = read_inside(self.old.upstream, each.path) or b""
        known = set(map(bytes.strip, before.splitlines()))
        lines = (self.new_plan.original(each.new_path or "") or b"").splitlines()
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

    def fresh_patches(self, results: Sequence[Carried]) -> dict[str, bytes]:
        """Returns patches for files that had none: those that adapters name, and helpers that tests need."""
        taken = {
            path
            for each in results
            for path in (*each.paths.values(), *(c.path for c in each.changes))
        }
        # A set that is kept outside the workspace gets nothing that it did not ask for.
        is_wanted = self.new_plan.adapters and (self.old.release or self.new.release)
        files = planned_patches(self.new_plan, (), move=False).files if is_wanted else []
        needed = {path for output in self.outputs.values() for path in output.helpers}
        finals = [each.history.final for each in results if each.history]
        modules = self.new_plan.modules.values()
        needed |= {each.path for each in modules if any(map(each.is_imported_in, finals))}
        if lacking := sorted(needed - taken - {file.path for file in files}):
            helpers = planned_patches(self.new_plan, lacking, move=False).files
            files = list({file.path: file for file in (*helpers, *files)}.values())
        return {f.path: f.patch for f in files if f.patch and not f.history and f.path not in taken}


def _write(
    new: Places, new_set: NewSet, draft: Draft, results: Sequence[Carried], lists: CarriedLists
) -> None:
    conflict_files = ConflictFiles(new.patches)
    conflict_files.name(results)
    waiting = {conflict.name: new_name(each) for each in results for conflict in each.marked}
    held_up = [patch for name, patch in waiting.items() if name == patch]
    series = draft.series(results)
    with new_set.writing(draft.texts, draft.links, waiting, held_up):
        for each in results:
            if each.history and each.new_path and each.status == Fate.CARRIED:
                hand_edits.write_edits(new.edits, each.new_path, each.history)
        for name, text in lists.for_new_set.items():
            lists.write(new.patches / name, text)
        conflict_files.write(results)
        if series:
            series.save()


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
    check_finished(old.patches)
    check_no_pick(new.patches)
    for end in (old, new):
        check_as_locked(end)
        supply_patched_torch(end, PatchSet.of(old))
    remembered = state_folder("resolutions", source)
    resolutions = Resolutions(old.adapters / "resolutions" if old.adapters else remembered)
    renames = Renames(old.upstream, new.upstream)
    with locked(new.patches):
        # A folder with the patches of several releases loses none, and none of them changes.
        is_shared = bool(in_place and new.series and PatchSet.of(new).unmentioned())
        leaving = old_files(new.patches, old.patches) if in_place and not is_shared else ()
        new_set = NewSet(PatchSet.of(new), arguments or {}, leaving)
        ConflictFiles(new.patches).learn(resolutions)
        followed = carry_lists(renames, old.release, new.release, lists, new.patches)
        draft = Draft(PatchSet.of(old), new, new_set, resolutions, is_shared=is_shared)
        with new_set.without_old_files() as staying:
            job = _Upgrade(old, new, staying, renames, resolutions)
            results = job.carry()
            draft.add(results, job.texts(results))
            fresh = job.fresh_patches(results)
        named = {f"{path}.patch": patch for path, patch in fresh.items()}
        draft.texts |= {name: text for name, text in named.items() if new_set.may_write(name, text)}
        for path in AdaptedTree(old.tree).edited_files() if old.tree else ():
            followed.notes.append(f"{path}: its edit is not refreshed, so it was not carried")
        _write(new, new_set, draft, results, followed)
    return Upgraded(old, new, results, followed, list(fresh))
