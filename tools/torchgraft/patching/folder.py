"""A set of patches: which files it holds, and in which order they apply."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.names import at_usual_level
from torchgraft.patching.diffs.reader import parse_patch, patch_bytes
from torchgraft.patching.git_conflicts import from_markers, merge_sides
from torchgraft.patching.series import SERIES_NAME, USUAL_LEVEL, Series
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places

PATCH_SUFFIXES = (".patch", ".diff")


def _patches_under(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yields the patches in a folder, and follows links. `above` has the real folders on the way here."""
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not entry.name.startswith(".")]
    for entry in entries:
        path = folder / entry.name
        if entry.is_dir():
            if (real := path.resolve()) not in above:
                yield from _patches_under(path, (*above, real))
        elif entry.name.lower().endswith(PATCH_SUFFIXES):
            yield path
        elif entry.is_symlink() and not (path.suffix or path.exists()):
            raise TorchgraftError(
                f"{path}: this link leads nowhere, so its patches are missing. Mend or delete it."
            )


def in_natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """Returns the key by which names sort as people number them: `patch2` before `patch10`."""
    # The 0 keeps a number where a digit sorts among the other characters.
    parts = re.findall(r"([^0-9]*)([0-9]{0,18})", name)
    return [(text + "0" * bool(number), int(number or 0)) for text, number in parts], name


def guessed_target(name: str) -> str:
    """Returns the file that a patch is named after."""
    stem = name.rpartition(".")[0] or name
    return stem if "." in stem.rpartition("/")[2] else f"{stem}.py"


def patched_paths(name: str, patch: bytes) -> list[str]:
    """Returns the files that a patch's headers name, or else the one that it is named after."""
    try:
        sides = list(merge_sides(from_markers(patch))) or [b""]
        diffs = [diff for side in sides for diff in parse_patch(side).files]
    except PatchError:
        return [guessed_target(name)]
    return list(dict.fromkeys(path for diff in diffs for path in (diff.old, diff.new) if path))


@dataclass(frozen=True)
class PatchSet:
    """The patches that a series lists, or else all those in a folder, which may be one patch."""

    folder: Path
    named_series: Path | None = None  # by default, the folder's own if it has one

    @classmethod
    def of(cls, places: Places) -> "PatchSet":
        return cls(places.patches, places.series)

    def series(self) -> Series | None:
        own = self.folder / SERIES_NAME
        return Series.read(self.named_series or own) if self.named_series or own.is_file() else None

    def _in_folder(self) -> list[str]:
        if not self.folder.is_dir():
            return [self.folder.name] if self.folder.is_file() else []
        files = _patches_under(self.folder, (self.folder.resolve(),))
        return sorted(map(self.name, files), key=in_natural_order)

    def names(self) -> list[str]:
        """Returns the patches in the order in which they apply. A listed one may be missing."""
        return list(series.levels) if (series := self.series()) else self._in_folder()

    def present(self) -> list[str]:
        """Returns those names that have a file, or a link."""
        return [name for name in self.names() if os.path.lexists(self.file(name))]

    def unmentioned(self) -> list[str]:
        """Returns the patches of the folder that its series does not even name in a comment."""
        known = series.mentioned if (series := self.series()) else None
        return [] if known is None else [name for name in self._in_folder() if name not in known]

    def name(self, file: Path) -> str:
        return file.name if file == self.folder else file.relative_to(self.folder).as_posix()

    def file(self, name: str) -> Path:
        return self.folder if self.folder.is_file() else self.folder / name

    def link_target(self, name: str) -> Path | None:
        """Returns where a patch really is, if it is a link or lies in a linked folder."""
        real = self.file(name).resolve()
        return real if self.folder.is_dir() and real != self.folder.resolve() / name else None

    def level(self, name: str) -> int:
        return series.levels.get(name, USUAL_LEVEL) if (series := self.series()) else USUAL_LEVEL

    def read(self, name: str) -> bytes:
        """Returns a patch with its file names as `patch -p1` takes them. Raises PatchError."""
        if not os.path.lexists(self.file(name)) and (series := self.series()):
            hint = did_you_mean(name, self.unmentioned())
            raise PatchError(
                f"{series.file} lists it, but there is no such file.{hint}".rstrip(".")
            )
        return at_usual_level(patch_bytes(self.file(name)), self.level(name))

    def paths(self, name: str) -> list[str]:
        """Returns the files that a patch touches, by what its headers say."""
        try:
            return patched_paths(name, self.read(name))
        except PatchError:
            return [guessed_target(name)]

    def write(self, name: str, text: bytes) -> bool:
        """Stores a patch, or deletes it if `text` is empty, and keeps the series true.

        Returns whether the patch changed.
        """
        file, series = self.file(name), self.series()
        if series and name not in series.levels and file.exists():
            if not text:
                return False
            if file.read_bytes() != text:
                raise TorchgraftError(
                    f"{file} is not in {series.file}, and would be replaced. List it, or move it."
                )
        if series:
            (series.put if text else series.remove)(name)
        changed = write_file(file, text) if text else os.path.lexists(file)
        if not text:
            file.unlink(missing_ok=True)
        if series:
            series.save()
        return changed
