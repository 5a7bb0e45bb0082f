"""Puts changes into the patches of the new set, in memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchgraft.adapt.hand_work import hand_work
from torchgraft.adapt.patches import (
    AdaptStatus,
    FileOutcome,
    added_module_outcomes,
    patch_for,
    planned_patches,
)
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.canonical import canonical_patch
from torchgraft.patching.diffs.header import is_same_patch
from torchgraft.patching.diffs.model import Change, PatchError
from torchgraft.patching.diffs.names import at_usual_level
from torchgraft.patching.folder import PatchSet, in_natural_order
from torchgraft.patching.hand_edits import History, edited_paths, edits_path, write_edits
from torchgraft.patching.merging.joining import join_versions
from torchgraft.patching.merging.lines import has_markers
from torchgraft.patching.patchset import Applied, PatchedTree
from torchgraft.patching.series import SERIES_NAME, USUAL_LEVEL, Series
from torchgraft.upgrade.carrying import Carried
from torchgraft.upgrade.drafting import forked_name, new_name
from torchgraft.upgrade.picking.changes import Content, FileChange, effect
from torchgraft.upgrade.picking.record import EDITS, PATCHES, SERIES
from torchgraft.upgrade.picking.versions import SetVersion, outside_diff
from torchgraft.upstream.added_modules import USUAL_MODULES
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places
from torchgraft.workspace.releases import folder_name


def _outcome(changes: Sequence[Change]) -> dict[str, tuple[Content, bool | None, bytes]]:
    """Returns what some changes make of each file, in whichever order a patch has them."""
    return {
        each.path: (
            each.after,
            each.executable or None,
            b"".join(other.verbatim for other in changes if other.path == each.path),
        )
        for each in changes
        if each.before != each.after or each.verbatim or each.executable or each.renames
    }


def _texts(patches: PatchSet) -> Iterator[tuple[str, bytes]]:
    for name in patches.names():
        try:
            yield name, patches.read(name)
        except PatchError as error:
            raise TorchgraftError(f"{patches.file(name)}: {error}.") from error


class SetDraft(SetVersion):
    """The new set while it takes changes. A patch with nothing left to do is empty, and keeps its place."""

    def __init__(self, real: Places, scratch: Path) -> None:
        self._real, self._set = real, PatchSet.of(real)
        files = (edits_path(real.edits, path) for path in edited_paths(real.edits))
        edits = {file.relative_to(real.edits).as_posix(): file.read_bytes() for file in files}
        super().__init__(real, scratch, dict(_texts(self._set)), edits)
        self._stored, self._stored_edits = dict(self.texts), edits
        self._retired: set[str] = set()
        self._has_series = bool(self._set.series())
        own_series = real.patches.resolve() / SERIES_NAME
        self._is_shared = bool(real.series and real.series.resolve() != own_series)
        if real.decisions.is_file():
            write_file(self.places.decisions, real.decisions.read_bytes())

    def _add(self, name: str, followers: Sequence[str] = ()) -> None:
        """Gives a new patch its place. In a series, that is above its followers, or else the end."""
        if name not in self.texts:
            names = list(self.texts)
            names.insert(min(map(names.index, {*followers} & {*names}), default=len(names)), name)
            names = names if self._has_series else sorted(names, key=in_natural_order)
            self.texts = {each: self.texts.get(each, b"") for each in names}

    def is_ruled(self, path: str, change: FileChange) -> bool:
        """Tells whether a change of this file belongs in its hand edits."""
        holders = self.holders(path)
        by_rules = all(map(self.is_rule_made, holders)) and bool(holders or change.rules)
        return by_rules and self.plan.is_ruled(path)

    def applied(self, *paths: str, before: str = "") -> tuple[PatchedTree, dict[str, Applied]]:
        """Does what `apply` does, and raises PatchError if one of the patches fails."""
        tree, applied = self.apply(*paths, before=before)
        if failed := next((each for each in applied.values() if each.error), None):
            raise PatchError(f"mend the new set first: {failed.failure(self._real.command)}")
        return tree, applied

    def read(self, path: str, change: FileChange) -> Content:
        """Returns the file as the set leaves it. Raises PatchError or EditConflict."""
        if self.is_ruled(path, change):
            return self.history(path, self.plan.standing_settings(path)).final
        return self.applied(path)[0].read(path)

    def history(self, path: str, settings: FileSettings) -> History:
        return hand_work(self.plan, path, self.plan.outputs({path: settings})[path]).history

    def put_ruled(self, path: str, settings: FileSettings, history: History) -> None:
        plan, output = self.plan, self.plan.outputs({path: settings})[path]
        if output.error:
            raise PatchError(output.error)
        patches = {path: patch_for(self.places, path, settings, output, history)}
        if is_same_patch(patches[path], self.texts.get(f"{path}.patch", b"")):
            return
        write_edits(self.places.edits, path, history)
        file = edits_path(self.places.edits, path)
        name = file.relative_to(self.places.edits).as_posix()
        self.edits[name] = file.read_bytes() if history.reasons else b""
        if lacking := [each for each in output.helpers if not self.holders(each)]:
            helpers = planned_patches(plan, lacking, move=False).files
            patches = {each.path: each.patch for each in helpers if each.patch} | patches
        self._put_rule_made(patches)
        self._supply_modules(path, b"".join(patches.values()))

    def _put_rule_made(self, patches: dict[str, bytes]) -> None:
        for path, text in patches.items():
            self._add(f"{path}.patch")
            self.texts[f"{path}.patch"] = text
        self.plan.ours = {path: text for path, text in (self.plan.ours | patches).items() if text}
        self.export()

    def _supply_modules(self, path: str, content: bytes) -> None:
        """Adds the rules' modules that a file now imports, and removes those that none does."""
        outcome = FileOutcome(path, AdaptStatus.ADAPTED, patch=content)
        modules = added_module_outcomes(self.plan, [outcome])
        self._put_rule_made(
            {
                each.path: each.patch
                for each in modules
                if each.status != AdaptStatus.FAILED
                and not (each.patch and self.holders(each.path))
            }
        )

    def namesake(self, path: str, change: FileChange) -> str:
        """Returns this set's name for the patch in which the commit made a change."""
        given = filter(None, (change.patch.name, change.patch.former_name))
        names = [new_name(Carried(each, {change.path: path})) for each in given]
        spelt = (each for name in names for each in (forked_name(name, self._real.label), name))
        return next((each for each in spelt if each in self.texts), names[0])

    def drop_broken(self, change: FileChange) -> None:
        """Empties the patch that a commit mends, if this set has the very same, and it fails here too."""
        name = self.namesake(change.path, change)
        applied = self.apply(change.path)[1].get(name)
        if applied and applied.error and self.texts[name] == change.patch.former_text:
            self.texts[name] = b""

    def _homes(self, path: str, wanted: Content, change: FileChange) -> list[str]:
        """Returns the patches that may take a change, the best first. The last one always can."""
        name, (tree, holders) = self.namesake(path, change), self.applied(path)
        is_per_file = name.startswith(path.removesuffix(".py") + ".")
        is_wanted = name in self.texts or not (
            holders and (change.patch.former_name or is_per_file)
        )
        now, then = (Counter((each or b"").splitlines()) for each in (tree.read(path), wanted))
        authors = [n for n, each in holders.items() if effect(each, path)[1] & (now - then)]
        return [*[name] * is_wanted, *authors[-1:], *list(holders)[-1:]]

    def _as_applied(self, name: str, path: str, change: FileChange) -> Applied:
        """Returns what a patch does now. A new one does nothing, and has its author's messages."""
        tree = self.apply(path, *self.paths(name), before=name)[0]
        if not self.texts[name]:
            return Applied(name, [], messages=change.patch.words[1] or [b""])
        if (applied := self.try_patch(tree.copy(), name, self.texts[name])).error:
            raise PatchError(f"mend the new set first: {applied.failure(self._real.command)}")
        return applied

    def _rewrite(self, old: Applied, changes: Sequence[Change], change: FileChange) -> None:
        """Makes a patch do `changes`. Its own text stays if that does so, and else the author's."""
        name, author = old.patch, change.patch
        tree = self.apply(*(each.source for each in changes), before=name)[0]
        is_authors = name == self.namesake(change.path, change) and old.messages == author.words[0]
        words = author.words[1] if is_authors and author.text else old.messages
        for text in filter(None, (self.texts[name], author.text)):
            tried = self.try_patch(tree.copy(), name, text)
            is_own = text == self.texts[name]
            fits = {*tried.warnings} <= {*old.warnings} if is_own else tried.is_exact
            if self._is_shared and not any("fuzz" in each for each in tried.warnings):
                fits = True  # an offset is better than a copy
            is_same = _outcome(tried.changes) == _outcome(changes) and tried.messages == words
            if fits and is_same and not tried.error:
                break
        else:
            text = canonical_patch(
                words if len(words) == len(old.messages) else old.messages, changes
            )
        self.texts[name] = text
        self._retired |= {name} if author.is_retired else set()

    def _with_file(
        self, old: Applied, path: str, wanted: Content, change: FileChange
    ) -> list[Change]:
        """Returns a patch's changes, with a file going from what lies under the patch to `wanted`."""
        changes, under = list(old.changes), self.apply(path, before=old.patch)[0].read(path)
        own = [number for number, each in enumerate(changes) if each.path == path]
        if not own:
            mail = min(change.patch.mail, len(old.messages) - 1)
            own, changes = [len(changes)], [*changes, Change(path, path, under, None, message=mail)]
        if changes[own[0]].source == path:
            changes[own[0]] = replace(changes[own[0]], before=under)
        mode = changes[own[-1]].executable if change.executable is None else change.executable
        changes[own[-1]] = replace(changes[own[-1]], after=wanted, executable=mode)
        return changes

    def _put_into(self, name: str, path: str, wanted: Content, change: FileChange) -> None:
        """Puts a change into one patch, and moves later ones onto it. Raises PatchError if they clash."""
        self._add(name, change.patch.followers)
        tree, applied = self.applied(path)
        applied[name] = self._as_applied(name, path, change)
        order = [each for each in self.texts if each in applied]
        order = order[order.index(name) :]
        under = (self.apply(path, before=each)[0].read(path) for each in order[1:])
        states = [
            join_versions(path, tree.read(path) or b"", wanted or b"", each or b"") or None
            for each in under
        ]
        if any(has_markers(each or b"") for each in states):
            raise PatchError("a later patch changes the same lines")
        for each, state in zip(order, [*states, wanted], strict=True):
            self._rewrite(
                applied[each], self._with_file(applied[each], path, state, change), change
            )

    def put(self, path: str, wanted: Content, change: FileChange) -> None:
        """Makes the set give `wanted` for a file. Raises PatchError, and then changes nothing."""
        if self.is_ruled(path, change):
            settings = self.plan.standing_settings(path)
            history = self.history(path, settings).then(wanted or b"", change.reason)
            self.put_ruled(path, settings, history)
            return
        earlier, cause = self.texts, "it would give another file"
        for name in dict.fromkeys(self._homes(path, wanted, change)):
            self.texts = dict(earlier)
            try:
                self._put_into(name, path, wanted, change)
                if self.applied(path)[0].read(path) == wanted:
                    if any(each.is_imported_in(wanted or b"") for each in USUAL_MODULES):
                        self._supply_modules(path, wanted or b"")
                    return
            except PatchError as error:
                cause = str(error)
        self.texts = earlier
        raise PatchError(f"no patch of the new set can take this change ({cause})")

    def outside_diffs(self, path: str) -> dict[str, bytes]:
        """Returns each patch's diff of a file that one of the two upstream folders does not hold."""
        return {name: outside_diff(each, path) for name, each in self.applied(path)[1].items()}

    def put_outside(self, name: str, diff: Content, change: FileChange) -> None:
        """Replaces a patch's diff of such a file. Raises PatchError if the file is here, and it does not fit."""
        path = change.path
        self._add(name, change.patch.followers)
        old = self._as_applied(name, path, change)
        at = next((n for n, each in enumerate(old.changes) if each.path == path), len(old.changes))
        mail = min(change.patch.mail, len(old.messages) - 1)
        changes = [each for each in old.changes if each.path != path]
        changes[at:at] = (
            [Change(path, path, None, None, message=mail, verbatim=diff)] if diff else []
        )
        self._rewrite(old, changes, change)
        self.applied(path)

    def changed(self) -> list[str]:
        return [name for name, text in self.texts.items() if text != self._stored.get(name, b"")]

    def stored_name(self, name: str) -> str:
        """Returns the name under which a changed patch is stored. Other series keep the file that they list."""
        file, text = self._set.file(name), self.texts.get(name)
        if not (self._has_series and text and file.is_file()) or self.is_rule_made(name):
            return name
        if name not in self._stored:
            is_taken = self._level(name) is None
        else:
            is_taken = self._is_shared and folder_name(self._real.label) not in name
        return forked_name(name, self._real.label) if is_taken else name

    def _level(self, name: str) -> int | None:
        """Returns the `-p` with which the folder's file of that name is the drafted patch."""
        with suppress(OSError):
            present = self._set.file(name).read_bytes()
            return next(
                (n for n in (1, 0, 2) if at_usual_level(present, n) == self.texts[name]), None
            )
        return None

    def _patch_files(self, series: Series | None) -> Iterator[tuple[str, Content]]:
        names = list(self.texts)
        for name in self.changed():
            text, stored = self.texts[name], self.stored_name(name)
            if series and not text and (self._is_shared or name in self._retired):
                series.turn_off(name, "a picked commit took it out")
                continue
            level = None if name in self._stored or stored != name else self._level(name)
            if level is None and stored not in self._stored and self._set.file(stored).exists():
                raise TorchgraftError(f"{self._set.file(stored)} holds other work. Move it away.")
            yield from [(stored, text or None)] if level is None else ()
            if series and not text:
                series.remove(name)
            elif series and name in self._stored:
                series.put(stored, instead_of=name)
            elif series:
                below = next((n for n in names[names.index(name) :] if n in series.levels), "")
                series.insert(stored, USUAL_LEVEL if level is None else level, below)

    def files(self) -> dict[str, Content]:
        """Returns the new content of each file that the set must change, as `PickStore` names them."""
        series = self._set.series()
        files = {PATCHES + name: text for name, text in self._patch_files(series)}
        if series and series != self._set.series():
            files[SERIES] = series.text.encode()
        edits = (
            each for each in self.edits.items() if each[1] != self._stored_edits.get(each[0], b"")
        )
        return files | {EDITS + name: text or None for name, text in edits}
