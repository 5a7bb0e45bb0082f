"""Merges the changes of commits, one after another, into the files of the new release."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial

from torchgraft.adapt.settings.selection import renamed, with_changes
from torchgraft.backends.vocabulary import built_in_vocabulary
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.hand_edits import EditConflict, History, stored_edits
from torchgraft.patching.merging.lines import has_markers, merge_lines, release_conflict
from torchgraft.patching.merging.merge import Merged, MergeMethod, merge_file
from torchgraft.patching.patchset import read_inside
from torchgraft.upgrade.carrying import BY_HAND, Carried, merged_or_resolved
from torchgraft.upgrade.picking.changes import Content, FileChange
from torchgraft.upgrade.picking.draft import SetDraft
from torchgraft.upgrade.renames import Renames
from torchgraft.upgrade.resolutions import Resolutions

Files = dict[str, Content]
_UNCLEAR = (
    "# The patch did not apply before this commit, so what the commit took out of it is not known.\n"
    "# Check this file, then delete these marked lines.\n"
)


class PickStatus(StrEnum):
    CARRIED = "carried"
    LACKING = "lacking"  # it would be carried, but for --check
    PRESENT = "present"
    OBSOLETE = "obsolete"  # the new release does not need it
    GONE = "gone"  # the new release does not have its file
    OUTSIDE = "outside"  # carried unchanged, as the upstream folder does not hold its file
    SKIPPED = "skipped"  # a person has said that this release does without it
    CONFLICT = "conflict"
    WAITING = "waiting"  # for an earlier change of its file
    FAILED = "failed"


OPEN = (PickStatus.CONFLICT, PickStatus.WAITING, PickStatus.FAILED)


@dataclass(frozen=True)
class PickedChange:
    change: FileChange
    status: PickStatus
    merge: Carried
    patches: Sequence[str] = ()  # those of the new set that took it


class Picker:
    def __init__(self, draft: SetDraft, renames: Renames, resolutions: Resolutions) -> None:
        self._draft, self._renames, self._resolutions = draft, renames, resolutions
        # A plan reads the whole set, and only a workspace has names of its own.
        new = draft.places
        vocabulary = draft.plan.vocabulary if new.fetched_for else built_in_vocabulary(new.version)
        self._merge = partial(merge_file, vocabulary=vocabulary)
        self._pristine = partial(read_inside, renames.new)
        self._upgraded = cache(self._upgrade)

    def _new_path(self, path: str) -> str | None:
        return self._renames.path(path) if (self._renames.old / path).is_file() else path

    def _resolved(self, result: Carried, path: str, merged: Merged) -> Content:
        return merged_or_resolved(result, path, merged, self._resolutions)

    def _joined(
        self, result: Carried, path: str, base: Content, edited: Content, target: Content
    ) -> Content:
        """Merges three versions of one file, which any of them may lack."""
        if edited in (base, target) or base == target:
            return edited if base == target else target
        if base is None or edited is None or target is None:
            marked = release_conflict(base or b"", edited or b"", target or b"")
            cause = "the file is added or deleted on one side, and differs on the other"
            return self._resolved(result, path, Merged(marked, conflicts=[cause])) or None
        return self._resolved(result, path, self._merge(path, base, edited, target))

    def _across(
        self,
        result: Carried,
        path: str,
        edit: tuple[Content, Content],
        read: Callable[[str], Content],
    ) -> Files:
        """Merges an edit of an old file into its successor, and into files to which tests moved."""
        (base, edited), new_path = edit, self._new_path(path)
        target = read(new_path) if new_path else b""
        if base is None or edited is None or target is None:
            return {new_path: self._joined(result, new_path, *edit, target)} if new_path else {}
        elsewhere = partial(self._renames.elsewhere, path)
        merged = self._merge(new_path or path, base, edited, target, elsewhere=elsewhere)
        files = {new_path: self._resolved(result, new_path, merged)} if new_path else {}
        result.notes += [note for note in merged.notes if not new_path and "followed" in note]
        for moved in merged.moved:
            unfit = ["a test has moved here, and its edit does not fit"] * has_markers(moved.after)
            grafted = Merged(moved.after, MergeMethod.PYTHON, unfit)
            if (after := self._resolved(result, moved.path, grafted)) is not None:
                current = read(moved.path)
                files[moved.path] = self._joined(result, moved.path, moved.before, after, current)
        return files

    def _upgrade(self, path: str, content: Content) -> tuple[Files, Carried] | None:
        """Returns what `upgrade` makes of one adapted file, or None if that needs a person."""
        result, original = self._result(path), read_inside(self._renames.old, path)
        files = self._across(result, path, (original, content), self._pristine)
        return None if result.conflicts or result.method == BY_HAND else (files, result)

    def _result(self, path: str) -> Carried:
        return Carried(path, {path: self._new_path(path)})

    def _is_ruled(self, change: FileChange) -> bool:
        new_path = self._new_path(change.path)
        return bool(change.rules) and (not new_path or self._draft.is_ruled(new_path, change))

    def _edit(self, change: FileChange) -> tuple[Content, Content]:
        is_hand_work = change.rules and self._is_ruled(change)
        return change.rules.edit if change.rules and is_hand_work else (change.before, change.after)

    def _merged(self, result: Carried, change: FileChange, edit: tuple[Content, Content]) -> Files:
        """Returns the files of the new release that an edit changes.

        Where both of its sides upgrade cleanly, the difference of those upgrades is merged. So a
        set that is kept up by `pick` stays what `upgrade` would make.
        """
        path, read = change.path, partial(self._draft.read, change=change)
        old = None if self._is_ruled(change) else self._upgraded(path, edit[0])
        if old and (new := self._upgraded(path, edit[1])):
            result.method = new[1].method if new[1].notes != old[1].notes else result.method
            result.notes += [note for note in new[1].notes if note not in old[1].notes]
            files = {}
            for each in old[0] | new[0]:
                base, edited = (side.get(each, self._pristine(each)) for side, _ in (old, new))
                files[each] = self._joined(result, each, base, edited, read(each))
        else:
            files = self._across(result, path, edit, read)
        return {each: content for each, content in files.items() if content != read(each)}

    def _whole(self, result: Carried, change: FileChange) -> Files:
        """Carries all that is patched in a file, for a change with no earlier version to go by."""
        edit = (read_inside(self._renames.old, change.path), change.after)
        files: Files = {}
        for path, content in self._across(result, change.path, edit, self._pristine).items():
            current, original = self._draft.read(path, change), self._pristine(path)
            if content and current not in (None, original, content):
                both = self._merge(path, original or b"", content, current or b"").content
                marked = release_conflict(b"", _UNCLEAR.encode(), b"") + both
                cause = "the commit mends a patch, and the new set has a version of its own"
                content = self._resolved(result, path, Merged(marked, conflicts=[cause]))
            files |= {path: content} if content != current else {}
        return files

    def _is_superseded(self, change: FileChange, later: Sequence[FileChange]) -> bool:
        """Tells whether the set has the change as later commits have reworked it."""
        base, edited = self._edit(change)
        latest = edited
        for before, after in map(self._edit, later):
            for start in dict.fromkeys((edited, latest)):
                both, clean = merge_lines(before or b"", after or b"", start or b"")
                if clean:
                    latest, trial = both or None, self._result(change.path)
                    if not (self._merged(trial, change, (base, latest)) or trial.conflicts):
                        return True
        return False

    def _carry_edit(self, result: Carried, change: FileChange, later: Sequence[FileChange]) -> None:
        undeletes = change.before is None and (self._renames.old / change.path).is_file()
        trial = self._result(change.path)
        if change.was_broken:
            self._draft.drop_broken(change)
        if change.was_broken or undeletes:
            files = self._whole(trial, change)
        else:
            files = self._merged(trial, change, self._edit(change))
        if (files or trial.conflicts) and self._is_superseded(change, later):
            return
        vars(result).update(vars(trial), notes=[*result.notes, *trial.notes])
        if change.executable is not None and (path := self._new_path(change.path)):
            files.setdefault(path, self._draft.read(path, change))
        for path, content in files.items() if not result.conflicts else ():
            self._draft.put(path, content, change)

    def _carry_selection(self, result: Carried, change: FileChange) -> None:
        if not (change.rules and self._is_ruled(change) and (path := self._new_path(change.path))):
            return
        follow, plan = partial(self._renames.test, change.path), self._draft.plan
        before, after = (renamed(each, follow) for each in change.rules.settings)
        settings = with_changes(
            plan.standing_settings(path), before, after, plan.adapter_settings(path)
        )
        try:
            history = self._draft.history(path, settings)
        except EditConflict as conflict:
            if not conflict.marked:
                raise
            merged = Merged(conflict.marked, conflicts=[str(conflict)])
            if (resolved := self._resolved(result, path, merged)) is None:
                return
            by_rules = plan.by_rules(path, plan.outputs({path: settings})[path])
            reasons = "; ".join(why for why, _ in stored_edits(plan.places.edits, path))
            history = History([by_rules], []).then(resolved, reasons or change.reason)
        self._draft.put_ruled(path, settings, history)

    def _carry_outside(
        self, result: Carried, change: FileChange, later: Sequence[FileChange]
    ) -> None:
        """Replaces a diff by the commit's. With no file to merge, any other diff there is a conflict."""
        path, diffs = change.path, self._draft.outside_diffs(change.path)
        own = (each.after for each in later if each.patch.name == change.patch.name)
        name = next((n for n, diff in diffs.items() if diff == change.before), None)
        name = name or self._draft.namesake(path, change)
        wanted, present = change.after, diffs.get(name)
        if any(each == present or each in diffs.values() for each in (wanted, *own)):
            return
        if present != change.before:
            marked = release_conflict(change.before or b"", wanted or b"", present or b"")
            cause = f"the upstream folder lacks this file, and {name} has another diff of it"
            wanted = self._resolved(result, f"{path}.diff", Merged(marked, conflicts=[cause]))
        if not result.conflicts:
            self._draft.put_outside(name, wanted, change)

    def _carry(self, result: Carried, change: FileChange, later: Sequence[FileChange]) -> None:
        if change.is_outside:
            self._carry_outside(result, change, later)
            return
        steps: list[Callable[[Carried, FileChange], None]] = [
            partial(self._carry_edit, later=later),
            self._carry_selection,
        ]
        for step in steps if change.rules and change.rules.edit_first else steps[::-1]:
            if not result.conflicts:
                step(result, change)

    def _pick(self, change: FileChange, later: Sequence[FileChange]) -> PickedChange:
        path, draft = change.path, self._draft
        result = Carried(path, {path: path}) if change.is_outside else self._result(path)
        earlier = dict(draft.texts)
        try:
            self._carry(result, change, later)
        except (PatchError, EditConflict) as error:
            draft.texts = draft.texts if draft.is_ruled(path, change) else earlier
            return PickedChange(change, PickStatus.FAILED, replace(result, conflicts=[str(error)]))
        patches = [name for name, text in draft.texts.items() if text != earlier.get(name, b"")]
        if result.conflicts:
            if change.was_broken:
                draft.texts, patches = earlier, []
            status = PickStatus.CONFLICT
        elif patches:
            status = PickStatus.OUTSIDE if change.is_outside else PickStatus.CARRIED
        elif any("dropped" in note for note in result.notes):
            status = PickStatus.OBSOLETE
        else:
            status = PickStatus.PRESENT if result.new_path or result.notes else PickStatus.GONE
        return PickedChange(change, status, result, patches)

    def pick(
        self, changes: Sequence[FileChange], settled: Mapping[str, str], *, waits: bool
    ) -> Iterator[PickedChange]:
        """Yields what became of each change. `settled` has the status of those to leave alone, by key."""
        held: set[str] = set()
        for number, change in enumerate(changes):
            result, path = Carried(change.path, {change.path: change.path}), change.path
            if change.key in settled:
                picked = PickedChange(change, PickStatus(settled[change.key]), result)
            elif waits and path in held:
                picked = PickedChange(change, PickStatus.WAITING, result)
            elif change.problem:
                result.conflicts.append(f"{change.problem}. Pick the commit that mends it too")
                picked = PickedChange(change, PickStatus.FAILED, result)
            else:
                later = [e for e in changes[number + 1 :] if e.path == path and not e.problem]
                picked = self._pick(change, later)
            held |= {path} if picked.status in OPEN else set()
            yield picked
