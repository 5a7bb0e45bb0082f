"""Drafts the new set from what was carried, and tries it on the new release. It writes nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torchgraft.patching.folder import link_target, patch_files, patch_name
from torchgraft.patching.merging.lines import release_conflict
from torchgraft.patching.merging.merge import Merged
from torchgraft.patching.patchset import PatchedTree
from torchgraft.upgrade.carrying import Carried, Conflict, Fate, merged_or_resolved
from torchgraft.upgrade.output import NewSet
from torchgraft.upgrade.resolutions import Resolutions

_ADVICE = (
    "# Write the patch below as it should be for the new release, and delete these marked lines.\n"
    "# Or empty this file, to drop the patch.\n"
)


def new_name(carried: Carried) -> str:
    """Returns a patch's name in the new set. One that is named after its file follows that file."""
    for old, new in carried.paths.items():
        for was, now in ((old, new), (old.removesuffix(".py"), (new or "").removesuffix(".py"))):
            if now and carried.patch.startswith(f"{was}."):
                return now + carried.patch.removeprefix(was)
    return carried.patch


class Draft:
    """The patches of the new set, before any is written."""

    def __init__(
        self, old_set: Path, upstream: Path, new_set: NewSet, resolutions: Resolutions
    ) -> None:
        self._old_set, self._new_set, self._resolutions = old_set, new_set, resolutions
        self._tree = PatchedTree(upstream)
        self.texts: dict[str, bytes] = {}
        self.links: dict[str, Path] = {}

    def _old_text(self, carried: Carried) -> bytes:
        file = self._old_set / carried.patch if self._old_set.is_dir() else self._old_set
        return file.read_bytes() if file.is_file() else b""

    def _keep_link(self, carried: Carried, name: str, text: bytes) -> bytes:
        """Returns the text to write. A linked patch stays a link if it still does what it must."""
        if not (target := link_target(carried.patch, self._old_set)):
            return text
        out, old = self._new_set.out, self._old_text(carried)
        wanted, found = (self._tree.copy().apply_file(out / name, out, e) for e in (text, old))
        is_loose = any("fuzz" in warning for warning in found.warnings)
        if found.error or is_loose or carried.history or found.changes != wanted.changes:
            carried.notes.append(f"it is no longer a link to {target}, which does not fit as it is")
            return text
        self.links[name] = target
        return old

    def _try_to_add(self, carried: Carried, text: bytes) -> str:
        """Adds the patch to the draft, or says why not."""
        name, out = new_name(carried), self._new_set.out
        text = self._keep_link(carried, name, text)
        if name not in self.texts and self._new_set.was_changed(name, text):
            self._tree.apply_file(out / name, out)
            self.texts[name], carried.history = text, None  # its edits stay too
            carried.notes.append("its patch was changed after it was carried, and stays so")
            return ""
        if name in self.texts or not self._new_set.may_write(name, text):
            return f"{out / name} holds other work. Move it away"
        if error := self._tree.apply_file(out / name, out, text).error:
            return f"it does not apply to the new release: {error}"
        self.texts[name] = text
        return ""

    def _make_patch_a_conflict(self, carried: Carried, cause: str) -> None:
        """Makes the patch itself a conflict file, for a conflict that no file can show with markers."""
        name = new_name(carried)
        advice = f"# {name}: {cause}.\n{_ADVICE}".encode(errors="replace")
        asked = Merged(
            release_conflict(b"", advice, b"") + self._old_text(carried), conflicts=[cause]
        )
        answered = Carried(carried.patch, {name: name})
        answer = merged_or_resolved(answered, name, asked, self._resolutions)
        carried.history = None
        problem = self._try_to_add(carried, answer) if answer and answer.strip() else ""
        if answer is None or problem:
            carried.status, carried.conflicts = Fate.CONFLICT, [problem or cause]
            carried.marked.append(Conflict(name, asked.content))
        else:
            carried.status = Fate.CARRIED if answer.strip() else Fate.OBSOLETE
            carried.method, carried.notes, carried.conflicts = answered.method, answered.notes, []

    def add(self, results: Sequence[Carried], texts: Mapping[str, bytes]) -> None:
        """Adds the carried patches to the draft. `texts` has the new text of each, by its old name."""
        for each in sorted(results, key=new_name):
            if each.status == Fate.CONFLICT and not each.marked:
                self._make_patch_a_conflict(each, each.conflicts[0])
            elif each.status == Fate.CARRIED and not texts[each.patch]:
                each.status = Fate.CARRIED if each.moved_edits else Fate.OBSOLETE
            elif each.status == Fate.CARRIED and (
                cause := self._try_to_add(each, texts[each.patch])
            ):
                self._make_patch_a_conflict(each, cause)
        self.links = {name: target for name, target in self.links.items() if name in self.texts}
        self._link_folders()

    def _link_folders(self) -> None:
        """Keeps a linked folder as a link if all of its patches stay links."""
        above = {folder for name in self.links for folder in Path(name).parents[:-1]}
        for folder in (self._old_set / each for each in sorted(above)):
            names = {patch_name(file, self._old_set) for file in patch_files(folder)}
            if folder.is_symlink() and names <= self.links.keys():
                self.links[patch_name(folder, self._old_set)] = folder.resolve()
