"""Lists the files of a tree."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

LITTER = ("__pycache__", ".pytest_cache", ".git")


def tree_files(root: Path, folder: str = "") -> Iterator[str]:
    """Yields the files and links under `root / folder`, as paths relative to `root`."""
    with os.scandir(root / folder) as entries:
        listed = sorted(entries, key=lambda entry: entry.name)
    for entry in listed:
        path = f"{folder}/{entry.name}" if folder else entry.name
        if entry.name in LITTER:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from tree_files(root, path)
        else:
            yield path


def tree_stamp(root: Path, *folders: str) -> str:
    """Returns a hash that changes when a file under these folders does. It reads no file."""
    found, waiting = [], [f"{root}/{name}" for name in folders if (root / name).is_dir()]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in (each for each in entries if each.name not in LITTER):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                else:
                    about = entry.stat(follow_symlinks=False)
                    found.append(f"{entry.name} {about.st_ino} {about.st_size} {about.st_ctime_ns}")
    return hashlib.sha256(os.fsencode("\0".join(sorted(found)))).hexdigest()


def toml_files(folder: Path) -> list[Path]:
    """Returns the TOML files right in a folder, in name order."""
    if not folder.is_dir():
        return []
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() == ".toml" and not path.name.startswith(".")
    )
