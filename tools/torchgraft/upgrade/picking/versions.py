"""Holds a set of patches in memory, and applies only those that a question needs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

from torchgraft.adapt.plan import Plan
from torchgraft.adapt.settings.adapters import settings_from_header
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.patching.diffs.header import Origin, header_value, origin_of
from torchgraft.patching.diffs.writer import change_diffs
from torchgraft.patching.folder import PatchSet, patched_paths
from torchgraft.patching.patchset import Applied, PatchedTree
from torchgraft.workspace.places import Places

_paths = lru_cache(maxsize=4096)(patched_paths)  # most patches are the same in every version


def outside_diff(applied: Applied, path: str) -> bytes:
    """Returns a patch's diff of one file: its own words, if the upstream folder lacks the file."""
    return b"".join(change_diffs([each for each in applied.changes if each.path == path]))


class SetVersion:
    """A set as it was at one time. `scratch` is a folder for it, in case the rules must run."""

    def __init__(
        self,
        places: Places,
        scratch: Path,
        texts: Mapping[str, bytes],
        edits: Mapping[str, bytes],
        unlisted: Collection[str] = (),
    ) -> None:
        self.places = replace(places, patches=scratch, release=None, series=None)
        self.texts = dict(texts)  # in the order in which they apply, as `patch -p1` takes them
        self.edits = dict(edits)  # the files of hand edits, by their names
        self.unlisted = unlisted  # the patches that its series leaves out
        self._exported: dict[Path, bytes] = {}

    def export(self) -> None:
        """Makes the scratch folder hold the set."""
        for folder, files in ((self.places.patches, self.texts), (self.places.edits, self.edits)):
            for name, text in files.items():
                if self._exported.get(file := folder / name, b"") != text:
                    self._exported[file] = text
                    file.parent.mkdir(parents=True, exist_ok=True)
                    if text:
                        file.write_bytes(text)
                    else:
                        file.unlink(missing_ok=True)

    @cached_property
    def plan(self) -> Plan:
        self.export()
        return Plan(self.places)

    def paths(self, name: str) -> list[str]:
        return _paths(name, self.texts[name]) if self.texts.get(name) else []

    def holders(self, path: str) -> list[str]:
        """Returns the patches that change a file, in order."""
        word = Path(path).name.encode() if path.isascii() else b""  # git quotes any other name
        likely = (name for name, text in self.texts.items() if word in text)
        return [name for name in likely if path in self.paths(name)]

    def try_patch(self, tree: PatchedTree, name: str, text: bytes) -> Applied:
        return tree.apply_named(PatchSet(self.places.patches), name, text)

    def apply(self, *paths: str, before: str = "") -> tuple[PatchedTree, dict[str, Applied]]:
        """Applies the patches of some files, and those that they build on. It stops at `before`."""
        reached, needed = list(paths), set[str]()
        for each in reached:
            needed |= (found := set(self.holders(each)) - needed)
            reached += {other for name in found for other in self.paths(name)} - {*reached}
        tree, applied = PatchedTree(self.places.upstream), {}
        for name, text in self.texts.items():
            if name == before:
                break
            if name in needed:
                applied[name] = self.try_patch(tree, name, text)
        return tree, {n: each for n, each in applied.items() if {*paths} & {*self.paths(n)}}

    def is_rule_made(self, name: str) -> bool:
        return origin_of(self.texts[name], Path(name)) != Origin.HAND

    def settings(self, path: str) -> FileSettings:
        """Returns the settings that a file's rule-made patch records."""
        if not (patch := self.texts.get(f"{path}.patch")):
            return FileSettings(tests=())
        where = f"{path}.patch: its options line"
        return settings_from_header(header_value(patch, "options"), where, FileSettings())
