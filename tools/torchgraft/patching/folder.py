"""Lists the patches in a folder, in the order in which they apply."""

import os
from collections.abc import Iterator
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import parse_patch, patch_bytes
from torchgraft.patching.git_conflicts import from_markers, merge_sides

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


def patch_files(folder: Path) -> list[Path]:
    """Returns the patches in the order in which they apply. `folder` may be a single patch."""
    if not folder.is_dir():
        return [folder] if folder.is_file() else []
    return sorted(_patches_under(folder, (folder.resolve(),)), key=str)


def patch_name(path: Path, folder: Path) -> str:
    return path.name if path == folder else path.relative_to(folder).as_posix()


def link_target(name: str, folder: Path) -> Path | None:
    """Returns where a file of the set really is, if it is a link or lies in a linked folder."""
    real = (folder / name).resolve()
    return real if folder.is_dir() and real != folder.resolve() / name else None


def guessed_target(name: str) -> str:
    """Returns the file that a patch is named after."""
    stem = name.rpartition(".")[0]
    return stem if "." in stem.rpartition("/")[2] else f"{stem}.py"


def patched_paths(patch: Path, folder: Path) -> list[str]:
    """Returns the files that a patch touches, by what its headers say."""
    try:
        sides = list(merge_sides(from_markers(patch_bytes(patch)))) or [b""]
        diffs = [diff for side in sides for diff in parse_patch(side).files]
    except PatchError:
        return [guessed_target(patch_name(patch, folder))]
    return list(dict.fromkeys(name for diff in diffs for name in (diff.old, diff.new) if name))
