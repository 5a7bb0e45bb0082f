"""Lists the files of a tree."""

import os
from collections.abc import Iterator
from pathlib import Path

LITTER = ("__pycache__", ".pytest_cache", ".git")


def tree_files(root: Path, folder: str = "") -> Iterator[str]:
    """Files and links under `root / folder`, as paths relative to `root`."""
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
