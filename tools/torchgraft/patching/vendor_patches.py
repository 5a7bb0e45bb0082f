"""Adds patches to those of a vendor's repository, on top of theirs and in files of their own."""

import re
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.apply import apply_patches
from torchgraft.patching.folder import PatchSet, guessed_target
from torchgraft.patching.patchset import PatchedTree
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.selectors import python_files


def patch_folder_in(repository: Path, release: str) -> Path | None:
    """Returns the folder in which a repository's patches mirror `test/`, such as `test_upstream`.

    Of several, it is the one that is named after the release, or else the fullest.
    """
    counts = {}
    for tests in sorted([*repository.glob("*/test"), *repository.glob("*/*/test")]):
        patches = PatchSet(tests.parent)
        names = (f"test/{name}" for name in PatchSet(tests).present())
        if found := sum(guessed_target(name) in patches.paths(name) for name in names):
            counts[tests.parent] = found
    return max(counts, key=lambda each: (release in each.name, counts[each]), default=None)


@dataclass(frozen=True)
class VendorPatches:
    """A vendor's patches, and those among them that were added for one purpose."""

    patches: PatchSet
    word: str  # for the names of new files
    purpose: str  # the first line of each, by which they are known again

    @property
    def _first_line(self) -> bytes:
        return f"# {self.purpose}\n".encode()

    def added(self) -> list[str]:
        contents = ((name, self.patches.file(name).read_bytes()) for name in self.patches.present())
        return [
            name for name, text in contents if text.replace(b"\r", b"").startswith(self._first_line)
        ]

    def touched(self) -> set[str]:
        return {path for name in self.patches.names() for path in self.patches.paths(name)}

    def write_base(self, upstream: Path, base: Path, own: Path) -> list[str]:
        """Writes upstream with the vendor's patches to `base`, and returns the files whose patch fails.

        Some patches go to `own` instead, to be applied on top. These are the ones added earlier that
        no other builds on, and those of torch itself, as a tree holds only such files as it patches.
        """
        patches, applied = self.patches, PatchedTree(upstream).apply_set(self.patches)
        fitting = {each.patch: each.paths for each in applied if not each.error}
        last = {path: name for name, paths in fitting.items() for path in paths}
        on_top = [n for n in self.added() if n in fitting and all(last[p] == n for p in fitting[n])]
        on_top += [n for n, paths in fitting.items() if all(p.startswith("torch/") for p in paths)]
        with tempfile.TemporaryDirectory() as scratch:
            series, below = Path(scratch, "series"), (n for n in fitting if n not in on_top)
            write_file(series, "".join(f"{name} -p{patches.level(name)}\n" for name in below))
            apply_patches(upstream, patches.folder, base, series=series)
        own.mkdir(parents=True, exist_ok=True)
        for name in on_top:
            write_file(own / name, patches.read(name))
        of_torch = (path for name in on_top for path in fitting[name] if path.startswith("torch/"))
        written = AdaptedTree(base).written
        for path in {*python_files(upstream, "torch/testing"), *of_torch}:
            if (upstream / path).is_file() and path not in written:
                write_file(base / path, (upstream / path).read_bytes())
        return [path for each in applied if each.error for path in each.paths]

    def add(self, path: str, patch: bytes) -> Path:
        """Stores a rule-made patch of a file, under a name that sorts after the file's other patches."""
        present = self.patches.present()
        others = [name for name in present if path in self.patches.paths(name)]
        name = f"{path}.patch"
        if others or self.patches.file(name).exists():
            numbers = (re.search(r"\.then(\d+)-", each) for each in others)
            start = max((int(each[1]) for each in numbers if each), default=0) + 1
            names = (f"{path}.then{number:02}-{self.word}.patch" for number in count(start))
            name = next(each for each in names if not self.patches.file(each).exists())
        # The header would ask `adapt` to make it again, from a file that lacks the vendor's changes.
        self.patches.write(name, self._first_line + patch[patch.index(b"diff --git ") :])
        return self.patches.file(name)
