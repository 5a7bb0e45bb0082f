"""Carries the changes of patches to the new release, file by file. It writes nothing."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import AnyStr

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.diffs.model import Change
from torchgraft.patching.diffs.writer import change_diffs
from torchgraft.patching.hand_edits import EditConflict, History, rebased
from torchgraft.patching.merging.following import MovedEdit
from torchgraft.patching.merging.joining import line_counts
from torchgraft.patching.merging.lines import release_conflict, with_target_side
from torchgraft.patching.merging.merge import Merged, MergeMethod, merge_file
from torchgraft.patching.outside import is_outside
from torchgraft.patching.patchset import Applied, PatchedTree
from torchgraft.source.scopes import undefined_names
from torchgraft.upgrade.renames import Renames
from torchgraft.upgrade.resolutions import Resolutions
from torchgraft.workspace.upstream_layout import packager_hint

BY_HAND = "resolved by hand"
# The plainest uses of CUDA, for a search in text that may not parse.
_CUDA_SITE = re.compile(
    rb"""(?i)\.cuda\b|["']cuda\b|\.is_cuda|_cuda\b(?!\()|onlyCUDA|requires_cuda"""
)
_ANY_DEVICE = re.compile(rb"(?i)device|accelerator|gpu")


class Fate(StrEnum):
    CARRIED = "carried"
    OBSOLETE = "obsolete"  # the new release needs none of its changes
    CONFLICT = "conflict"
    GONE = "gone"  # the new release does not have its file
    OUTSIDE = "outside"  # the upstream folder holds none of its files, so it is carried unchanged


@dataclass
class Conflict:
    subject: str  # the file that `text` is a version of, or else the patch
    text: bytes
    name: str = ""  # of its file in the new set, without the suffix


@dataclass
class Carried:
    """What became of one patch."""

    patch: str
    paths: dict[str, str | None]  # from each of its files to that file's new path
    status: Fate = Fate.CARRIED
    method: str = MergeMethod.LINES
    notes: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    marked: list[Conflict] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    new_sites: list[tuple[str, int, str]] = field(default_factory=list)
    history: History | None = None
    moved_edits: list[tuple[MovedEdit, int]] = field(default_factory=list)  # with their message
    was_exact: bool = False  # on the old release
    fork: str = ""  # its new name, if the old file stays for other releases

    @property
    def outside(self) -> list[str]:
        return list(dict.fromkeys(change.path for change in self.changes if change.verbatim))

    @property
    def path(self) -> str:
        """The patch's file. Of several, it is the first that is in conflict."""
        clashing = {conflict.subject for conflict in self.marked}
        return min(self.paths, key=lambda old: self.paths[old] not in clashing)

    @property
    def new_path(self) -> str | None:
        return self.paths[self.path] or next((e.path for e, _ in self.moved_edits), None)

    def about(self, path: str, texts: Iterable[str]) -> list[str]:
        """Puts the name of a file before each text, unless the patch has no other file."""
        is_plain = [*self.paths.values()] == [path]
        return [text if is_plain else f"{path}: {text}" for text in texts]


@dataclass(frozen=True)
class RuleMade:
    """A rule-made patch's hand edits, and the rules' output for the new release."""

    history: History
    new_base: bytes


def _adapts(before: bytes, edited: bytes, vocabulary: Vocabulary) -> bool:
    """Tells whether an edit names another device, or any device in CUDA's place. A packager's does not."""

    def gain(pattern: re.Pattern[AnyStr], old: AnyStr, new: AnyStr) -> int:
        return len(pattern.findall(new)) - len(pattern.findall(old))

    if gain(vocabulary.target_word, before.decode("latin-1"), edited.decode("latin-1")) > 0:
        return True
    return gain(_CUDA_SITE, before, edited) < 0 < gain(_ANY_DEVICE, before, edited)


def _new_sites(
    path: str, before: bytes, edited: bytes, merged: bytes, vocabulary: Vocabulary
) -> list[tuple[str, int, str]]:
    if vocabulary.redirects_cuda(merged) or not path.endswith(".py"):
        return []  # in such a file, "cuda" means the vendor's device
    if not _adapts(before, edited, vocabulary):
        return []
    known = line_counts(before) | line_counts(edited)
    found = []
    for number, line in enumerate(map(bytes.strip, merged.splitlines()), start=1):
        if b"uda" in line.lower() and _CUDA_SITE.search(line) and not line.startswith(b"#"):
            known[line] -= 1
            if known[line] < 0:
                found.append((path, number, line.decode(errors="replace")))
    return found


def _newly_undefined(conflicting: bytes, resolved: bytes) -> list[str]:
    try:
        return sorted(undefined_names(resolved) - undefined_names(with_target_side(conflicting)))
    except SyntaxError:
        return []


def merged_or_resolved(
    result: Carried, path: str, merged: Merged, resolutions: Resolutions
) -> bytes | None:
    """Returns the merge, or how a person resolved it. None if it is a conflict that is still open."""
    if not merged.conflicts:
        if merged.method != MergeMethod.LINES and result.method != BY_HAND:
            result.method = merged.method
        result.notes += result.about(path, merged.notes)
        return merged.content
    if not (resolved := resolutions.replay(merged.content)):
        result.marked.append(Conflict(path, merged.content))
        result.conflicts += result.about(path, merged.conflicts)
        result.status = Fate.CONFLICT
        return None
    notes = [f"took your resolution, which is kept as {resolved.kept_as}"]
    if path.endswith(".py") and (names := _newly_undefined(merged.content, resolved.content)):
        notes.append(f"THAT RESOLUTION USES {', '.join(names)}, WHICH NOTHING DEFINES")
    result.method = BY_HAND
    result.notes += result.about(path, notes)
    return resolved.content


class Carrier:
    """Carries patches one after another, each on top of those before it."""

    def __init__(self, renames: Renames, resolutions: Resolutions, vocabulary: Vocabulary) -> None:
        self.renames, self.resolutions, self.vocabulary = renames, resolutions, vocabulary
        self.tree = PatchedTree(renames.new)

    def _merge(self, source: str, path: str, base: bytes, edited: bytes, target: bytes) -> Merged:
        elsewhere = partial(self.renames.elsewhere, source)
        return merge_file(path, base, edited, target, self.vocabulary, elsewhere)

    def _added(self, result: Carried, change: Change) -> Change | None:
        present = self.tree.read(change.path)
        if present is None:
            return change
        content = change.after or b""
        merged = Merged(
            release_conflict(b"", content, present), conflicts=["upstream has this file too"]
        )
        after = (
            content
            if content == present
            else merged_or_resolved(result, change.path, merged, self.resolutions)
        )
        return None if after is None else replace(change, before=present, after=after)

    def _of_gone_file(self, result: Carried, change: Change) -> None:
        """Carries the change of a file that upstream removed, whose tests may live on in other files."""
        if change.before and change.after:
            merged = self._merge(change.source, change.source, change.before, change.after, b"")
            result.moved_edits += [(each, change.message) for each in merged.moved]
            result.notes += [note for note in merged.notes if note.startswith("followed")]
        result.notes.append(f"{change.source} is not in the new release")

    def _change(self, result: Carried, change: Change) -> Change | None:
        if change.verbatim:
            return change
        if not self.tree.files.get(change.source) and is_outside(
            self.renames.new, change.source, is_new=change.before is None
        ):
            return Change(
                change.path,
                change.path,
                None,
                None,
                message=change.message,
                verbatim=change_diffs([change])[0],
            )
        if change.before is None:
            return self._added(result, change)
        is_the_sets = self.tree.files.get(change.source)
        source = change.source if is_the_sets else self.renames.path(change.source)
        target = self.tree.read(source) if source else None
        path = source if change.path == change.source else change.path
        result.paths[change.path] = None if target is None else path
        if source is None or path is None or target is None:
            self._of_gone_file(result, change)
            return None
        moved = replace(change, source=source, path=path, before=target)
        if change.after is None:
            cause = "the patch deletes a file that changed"
            merged = Merged(release_conflict(change.before, b"", target), conflicts=[cause])
            kept = (
                b""
                if target == change.before
                else merged_or_resolved(result, path, merged, self.resolutions)
            )
            return None if kept is None else replace(moved, after=kept or None)
        if path != source and self.tree.read(path) is not None:
            result.conflicts.append(f"it renames {source} to {path}, which the new release has too")
            return None
        merged = self._merge(change.source, path, change.before, change.after, target)
        result.moved_edits += [(each, change.message) for each in merged.moved]
        after = merged_or_resolved(result, path, merged, self.resolutions)
        if after in (None, target) and (hint := packager_hint(self.renames.new, path)):
            result.notes.append(f"its change {'is there' if after else 'does not fit'}{hint}")
        if after is not None and target != change.before:
            result.new_sites += _new_sites(
                path, change.before, change.after, after, self.vocabulary
            )
        return None if after is None else replace(moved, after=after)

    def hand_made(self, applied: Applied) -> Carried:
        result = Carried(
            applied.patch, {path: path for path in applied.paths}, was_exact=applied.is_exact
        )
        earlier = dict(self.tree.files)
        for change in applied.changes:
            if carried := self._change(result, change):
                result.changes.append(carried)
            if carried and not carried.verbatim:
                self.tree.files |= {carried.source: None} if carried.renames else {}
                self.tree.files[carried.path] = carried.after
        if result.conflicts:
            result.status, self.tree.files = Fate.CONFLICT, earlier
        elif not (result.changes or result.moved_edits):
            result.status = Fate.GONE
        return result

    def _rebased(self, result: Carried, path: str, made: RuleMade) -> History | None:
        merges: list[Merged] = []

        def merge(path: str, base: bytes, edited: bytes, target: bytes) -> Merged:
            merged = self._merge(result.path, path, base, edited, target)
            if merges and merges[-1].conflicts:  # this one is of all the edits at once
                merges.clear()
            merges.append(merged)
            return merged

        try:
            history = rebased(path, made.history, made.new_base, merge)
            result.notes += dict.fromkeys(note for each in merges for note in each.notes)
        except EditConflict as conflict:
            merged = Merged(conflict.marked or b"", conflicts=[str(conflict)])
            if (resolved := merged_or_resolved(result, path, merged, self.resolutions)) is None:
                return None
            history = History([made.new_base], []).then(resolved, "; ".join(made.history.reasons))
        result.moved_edits = [(moved, 0) for each in merges for moved in each.moved]
        return history

    def rule_made(self, applied: Applied, made: RuleMade) -> Carried:
        path, old = applied.paths[0], made.history
        result = Carried(applied.patch, {path: (new_path := self.renames.path(path))})
        if not new_path:
            self._of_gone_file(result, Change(path, path, old.states[0], old.final))
            if not result.moved_edits:
                result.status = Fate.GONE
                result.notes += [f"the hand edit {why!r} goes with it" for why in old.reasons]
            return result
        result.history = self._rebased(result, new_path, made)
        if result.history and not result.moved_edits:
            kept = " ".join(result.history.reasons)
            dropped = (why for why in old.reasons if why not in kept)
            result.notes += [f"the hand edit {why!r} has nothing left to do" for why in dropped]
        return result


def carry_group(
    renames: Renames,
    resolutions: Resolutions,
    group: Sequence[tuple[Applied, RuleMade | None]],
    vocabulary: Vocabulary,
) -> list[Carried]:
    """Carries patches that share a file, each on top of those before it."""
    carrier = Carrier(renames, resolutions, vocabulary)
    return [
        carrier.rule_made(each, made) if made else carrier.hand_made(each) for each, made in group
    ]
