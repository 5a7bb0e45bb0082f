"""Works out what a commit did to each adapted file, from the old set before and after it."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.adapt.hand_work import standing_history
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.patching.hand_edits import EditConflict, rebased
from torchgraft.patching.merging.joining import over_rules
from torchgraft.patching.merging.lines import merge_lines
from torchgraft.patching.outside import is_outside
from torchgraft.patching.patchset import Applied, read_inside
from torchgraft.upgrade.picking.commits import Commit
from torchgraft.upgrade.picking.versions import SetVersion, outside_diff

Content = bytes | None  # None if there is no such file
Lines = Counter[bytes]


@dataclass(frozen=True)
class OldPatch:
    """The patch of the old set in which a commit made a change."""

    name: str
    text: bytes = b""  # as the commit left it
    words: tuple[Sequence[bytes], Sequence[bytes]] = ((), ())  # its messages, before and after
    mail: int = 0  # which of those stands above the file's diff
    followers: Sequence[str] = ()  # the patches that are applied after it
    former_name: str = ""  # empty if the commit has added it
    former_text: bytes = b""
    is_retired: bool = False  # the commit took it out of the series, and kept its file


@dataclass(frozen=True)
class RuleChange:
    """What a commit did to a rule-made patch, apart from the rules' own output."""

    settings: tuple[FileSettings, FileSettings]  # before and after
    edit: tuple[bytes, bytes]  # the file without and with the commit's hand work
    edit_first: bool  # that pair rests on the settings before the commit


@dataclass(frozen=True)
class FileChange:
    """What one commit did to one adapted file of the old release."""

    commit: Commit
    path: str
    before: Content
    after: Content
    patch: OldPatch
    reason: str
    executable: bool | None = None
    rules: RuleChange | None = None
    is_outside: bool = False  # then `before` and `after` are the patch's diffs of the file
    was_broken: bool = False  # a patch did not apply before the commit, so `before` is a guess
    problem: str = ""  # why there is no `after`

    @property
    def key(self) -> str:
        """A name for the change that stays the same if its commit is rebased."""
        facts = (self.commit.written, self.commit.subject, self.path, self.before, self.after)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def effect(applied: Applied | None, path: str) -> tuple[Lines, Lines]:
    """Returns the lines that a patch takes out of a file, and those that it puts in."""
    own = [each for each in applied.changes if each.path == path] if applied else []
    sides = (own[0].before, own[-1].after) if own else (None, None)
    old, new = (Counter((each or b"").splitlines()) for each in sides)
    return old - new, new - old


def touched_paths(before: SetVersion, after: SetVersion) -> list[str]:
    """Returns the files that two versions of a set may patch differently."""
    sides = (before, after)
    changed = {name for name, _ in before.texts.items() ^ after.texts.items()}
    order = ([name for name in side.texts if name not in changed] for side in sides)
    moved = {name for name, other in zip(*order, strict=True) if name != other}
    edited = {name.removesuffix(".edit") for name, _ in before.edits.items() ^ after.edits.items()}
    patched = {path for side in sides for name in changed | moved for path in side.paths(name)}
    return sorted(edited | patched)


class _Comparison:
    """One file under the old set, before a commit and after it."""

    def __init__(self, commit: Commit, path: str, before: SetVersion, after: SetVersion) -> None:
        self._commit, self._path, self._before, self._after = commit, path, before, after
        (self._old_tree, self._old), (self._new_tree, self._new) = (
            side.apply(path) for side in (before, after)
        )
        self._names = list(self._new)  # the file's patches on either side, in order
        for above, name in zip([None, *self._old], self._old, strict=False):
            if name not in self._new:  # it comes before one that may replace it
                self._names.insert(self._names.index(above) + 1 if above else 0, name)
        self._changed = [n for n in self._names if before.texts.get(n) != after.texts.get(n)]
        # Where one patch of the file goes and another comes, it was renamed.
        added = (name for name in self._new if name not in before.texts)
        removed = (name for name in self._old if name not in after.texts)
        self._former_names = dict(zip(added, removed, strict=False))

    def _patch(self, name: str) -> OldPatch:
        before, after, new = self._before, self._after, self._new.get(name)
        if not new or after.is_rule_made(name):
            was, is_retired = before.texts.get(name, b""), name in after.unlisted
            return OldPatch(name, former_name=name, former_text=was, is_retired=is_retired)
        former = name if name in before.texts else self._former_names.get(name, "")
        old, names = self._old.get(former), list(after.texts)
        return OldPatch(
            name,
            after.texts[name],
            (old.messages if old else (), new.messages),
            next((each.message for each in new.changes if each.path == self._path), 0),
            names[names.index(name) + 1 :],
            former,
            before.texts.get(former, b""),
        )

    def _change(self, name: str, before: Content, after: Content) -> FileChange:
        commit = self._commit
        return FileChange(commit, self._path, before, after, self._patch(name), commit.subject)

    def _with_hand_work(self, change: FileChange) -> FileChange:
        path, before, after = self._path, self._before, self._after
        try:
            old = standing_history(before.plan, path, change.before)
            new = standing_history(after.plan, path, change.after)
        except EditConflict as conflict:
            return replace(change, problem=f"in the old release, {conflict}")
        edit = (old.final, new.final if new.reasons else old.states[0])
        if new.reasons and old.states[0] != new.states[0]:
            with suppress(EditConflict):
                edit = (rebased(path, old, new.states[0], over_rules).final, new.final)
        settings = (before.settings(path), after.settings(path))
        if path in after.plan.modules:  # it comes and goes with the patches that import it
            settings = (FileSettings(), FileSettings())
        rules = RuleChange(settings, edit, not new.reasons)
        reason = "; ".join(each for each in new.reasons if each not in old.reasons) or change.reason
        return replace(change, before=old.final, after=new.final, rules=rules, reason=reason)

    def _outside(self) -> Iterator[FileChange]:
        """Yields the changes of each patch's diff. One that only moves to another patch is none."""
        old, new = (
            {name: outside_diff(each, self._path) for name, each in side.items()}
            for side in (self._old, self._new)
        )
        for name in self._names:
            before = None if old.get(name) in new.values() else old.get(name)
            after = None if new.get(name) in old.values() else new.get(name)
            yield replace(self._change(name, before, after), is_outside=True)

    def _reworked(self) -> list[str]:
        """Returns the patches that do something else than before, and were not only saved anew."""
        renamed = self._former_names
        return [
            name
            for name in self._changed
            if name not in renamed.values()
            and effect(self._old.get(renamed.get(name, name)), self._path)
            != effect(self._new.get(name), self._path)
        ]

    def _steps(self, whole: FileChange, names: Sequence[str]) -> Iterator[FileChange]:
        """Splits a change by the stacked patches that made it, as far as they can be told apart."""
        done = whole.before
        states = [read_inside(self._after.places.upstream, self._path)] * 2
        for name in self._names[: self._names.index(names[-1])]:
            for number, side in enumerate((self._old, self._new)):
                for each in side[name].changes if name in side else ():
                    states[number] = each.after if each.path == self._path else states[number]
            if name in names:
                both, clean = merge_lines(states[0] or b"", states[1] or b"", whole.before or b"")
                if clean and both:
                    yield self._change(name, done, both)
                    done = both
        yield replace(whole, before=done)

    def changes(self, target: Path) -> Iterator[FileChange]:
        """`target` is the new release's upstream folder, which may not hold the file."""
        path, old, new = self._path, self._old, self._new
        failing = [{name for name, each in side.items() if each.error} for side in (old, new)]
        stale = (failing[0] & failing[1]) - {*self._changed}
        was_broken, broken = bool(failing[0] - stale), [n for n in new if n in failing[1] - stale]
        reworked = self._reworked() or (self._changed or self._names or [f"{path}.patch"])[-1:]
        was, now = (tree.executable.get(path) for tree in (self._old_tree, self._new_tree))
        change = replace(
            self._change(reworked[-1], self._old_tree.read(path), self._new_tree.read(path)),
            executable=None if was == now else bool(now),
            was_broken=was_broken,
        )
        original = read_inside(self._after.places.upstream, path)
        by_rules = [*map(self._before.is_rule_made, old), *map(self._after.is_rule_made, new)]
        if broken:
            cause = f"{broken[0]} does not apply to the old release: {new[broken[0]].error}"
            yield replace(change, problem=cause)
        elif any(path in each.outside for each in (*old.values(), *new.values())) or is_outside(
            target, path, is_new=original is None
        ):
            yield from self._outside()
        elif was_broken:
            yield change
        elif all(by_rules) and self._after.plan.is_ruled(path):
            yield self._with_hand_work(change)
        elif change.before != change.after or change.executable is not None:
            yield from self._steps(change, reworked)


def file_changes(
    commit: Commit, before: SetVersion, after: SetVersion, target: Path
) -> Iterator[FileChange]:
    for path in touched_paths(before, after):
        for each in _Comparison(commit, path, before, after).changes(target):
            selects = each.rules and each.rules.settings[0] != each.rules.settings[1]
            if each.before != each.after or each.problem or selects or each.executable is not None:
                yield each


def without_mended(changes: Sequence[FileChange]) -> list[FileChange]:
    """Joins a change that breaks a patch with the next change of that file, which may mend it."""
    kept: list[FileChange] = []
    for each in changes:
        last = next((other for other in reversed(kept) if other.path == each.path), None)
        if last and last.problem and each.was_broken:
            kept.remove(last)
            each = replace(each, before=last.before, was_broken=last.was_broken)
        kept.append(each)
    return kept
