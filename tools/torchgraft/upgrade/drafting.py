"""Drafts the new set from what was carried, and tries it on the new release. It writes nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.folder import PATCH_SUFFIXES, PatchSet, in_natural_order
from torchgraft.patching.merging.lines import release_conflict
from torchgraft.patching.merging.merge import Merged
from torchgraft.patching.patchset import PatchedTree
from torchgraft.patching.series import SERIES_NAME, USUAL_LEVEL, Series
from torchgraft.upgrade.carrying import BY_HAND, Carried, Conflict, Fate, merged_or_resolved
from torchgraft.upgrade.output import NewSet
from torchgraft.upgrade.resolutions import Resolutions
from torchgraft.workspace.places import Places
from torchgraft.workspace.releases import folder_name

PATCH_ADVICE = (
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


def forked_name(name: str, release: str) -> str:
    """Returns the name for one release's own version of a patch that others share."""
    stem = name.rpartition(".")[0] if name.lower().endswith(PATCH_SUFFIXES) else name
    return f"{stem}-{folder_name(release)}{name.removeprefix(stem)}"


class Draft:
    """The patches of the new set, before any is written."""

    def __init__(
        self,
        old_set: PatchSet,
        new: Places,
        new_set: NewSet,
        resolutions: Resolutions,
        *,
        is_shared: bool,
    ) -> None:
        """With `is_shared`, other releases use the folder too, so a rewritten patch is a new file."""
        self._old_set, self._new_set, self._resolutions = old_set, new_set, resolutions
        self._release, self._is_shared = new.label, is_shared
        self._tree = PatchedTree(new.upstream)
        self._listed: dict[str, tuple[str, int]] = {}  # by its old name, a patch's name and level
        self.texts: dict[str, bytes] = {}
        self.links: dict[str, Path] = {}

    def _old_text(self, carried: Carried) -> bytes:
        """Returns the old patch as `patch -p1` takes it, or nothing if it cannot be read."""
        with suppress(PatchError):
            return self._old_set.read(carried.patch)
        return b""

    def _still_fits(self, carried: Carried) -> PatchedTree | None:
        """Returns the draft's tree with the old patch, if that does all that a new one would.

        It must fit exactly. One that other releases share may have offsets, to spare a copy.
        """
        is_common = self._is_shared or self._old_set.link_target(carried.patch)
        if carried.history or carried.method == BY_HAND or not (carried.was_exact or is_common):
            return None
        tree = self._tree.copy(strict=not is_common)
        found = tree.apply_named(self._old_set, carried.patch)
        fits = found.is_exact or (is_common and not any("fuzz" in each for each in found.warnings))
        wanted, made = ({c.path: c.after for c in each.changes} for each in (carried, found))
        return tree if fits and not (found.error or found.merged) and made == wanted else None

    def _name(self, carried: Carried, *, is_rewritten: bool) -> str:
        name = new_name(carried)
        if not (self._is_shared and is_rewritten):
            return name
        carried.fork = forked_name(name, self._release)
        return carried.fork

    def _try_to_add(self, carried: Carried, text: bytes, fitting: PatchedTree | None = None) -> str:
        """Adds the patch to the draft, or says why not. With `fitting`, it stays as it is."""
        name, patches = self._name(carried, is_rewritten=not fitting), self._new_set.patches
        link, level = self._old_set.link_target(carried.patch), USUAL_LEVEL
        if fitting:
            text, level = (
                self._old_set.file(carried.patch).read_bytes(),
                self._old_set.level(carried.patch),
            )
        elif link:
            carried.notes.append(f"it is no longer a link to {link}, which does not fit as it is")
        self._listed[carried.patch] = name, level
        if fitting and self._is_shared:
            self._tree = fitting
            return ""
        if name not in self.texts and self._new_set.was_changed(name, text):
            self._tree.apply_named(patches, name)
            self._listed[carried.patch] = name, patches.level(name)
            self.texts[name], carried.history = text, None  # its edits stay too
            carried.notes.append("its patch was changed after it was carried, and stays so")
            return ""
        if name in self.texts or not self._new_set.may_write(name, text):
            return f"{patches.file(name)} holds other work. Move it away"
        if fitting:
            self._tree = fitting
            self.links |= {name: link} if link else {}
        elif error := self._tree.apply_named(patches, name, text).error:
            return f"it does not apply to the new release: {error}"
        self.texts[name] = text
        return ""

    def _make_patch_a_conflict(self, carried: Carried, cause: str) -> None:
        """Makes the patch itself a conflict file, for a conflict that no file can show with markers."""
        name = new_name(carried)
        advice = f"# {name}: {cause}.\n{PATCH_ADVICE}".encode(errors="replace")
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
        # Without a series, the new names decide the order.
        by_name = sorted(results, key=lambda each: in_natural_order(new_name(each)))
        for each in results if self._old_set.series() else by_name:
            if each.status == Fate.CONFLICT and not each.marked:
                self._make_patch_a_conflict(each, each.conflicts[0])
            elif each.status == Fate.CARRIED and not texts[each.patch]:
                each.status = Fate.CARRIED if each.moved_edits else Fate.OBSOLETE
            elif each.status == Fate.CARRIED and (
                cause := self._try_to_add(each, texts[each.patch], self._still_fits(each))
            ):
                self._make_patch_a_conflict(each, cause)
            if (
                each.status == Fate.CARRIED
                and each.outside
                and all(c.before == c.after for c in each.changes)
            ):
                each.status = Fate.OUTSIDE
        self._link_folders()

    def _link_folders(self) -> None:
        """Keeps a linked folder as a link if all of its patches stay links."""
        above = {folder for name in self.links for folder in Path(name).parents[:-1]}
        for name in sorted(map(Path.as_posix, above)):
            folder = self._old_set.file(name)
            names = {f"{name}/{each}" for each in PatchSet(folder).names()}
            if folder.is_symlink() and names <= self.links.keys():
                self.links[name] = folder.resolve()

    def series(self, results: Sequence[Carried]) -> Series | None:
        """Returns the new set's series, if either set has one. What a person wrote there stays."""
        old, new_set = self._old_set.series(), self._new_set.patches
        series = new_set.series() or (old and Series(new_set.folder / SERIES_NAME, old.text))
        if not series:
            return None
        # Patches that were there without a series go on being applied.
        own = () if new_set.series() else new_set.names()
        for each in results:
            # One in conflict keeps its place, so that quilt stops there too.
            waiting = (
                (new_name(each), self._old_set.level(each.patch))
                if each.status == Fate.CONFLICT
                else None
            )
            if listed := waiting or self._listed.get(each.patch):
                series.put(*listed, instead_of=each.patch)
            else:
                series.turn_off(each.patch, f"{each.status} in {self._release}")
        for name in sorted({*own, *self.texts} - series.mentioned, key=in_natural_order):
            series.put(name)
        return series
