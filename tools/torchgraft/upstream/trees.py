"""Fetched trees: their hash, and the cache that holds each under it."""

import hashlib
import os
import shutil
from pathlib import Path

from torchgraft.workspace.atomic import replacing_folder
from torchgraft.workspace.cache import cache_folder, locked
from torchgraft.workspace.files import LITTER, tree_files


def tree_hash(root: Path) -> str:
    """Covers the names and bytes under `test/`."""
    digest = hashlib.sha256()
    for name in tree_files(root, "test"):
        path = root / name
        content = b"-> " + bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
    return digest.hexdigest()


def copy_tree(source: Path, target: Path) -> None:
    """Copies what an upstream folder is made of: `test/` and the note of its version."""
    litter = shutil.ignore_patterns(*LITTER)
    shutil.copytree(source / "test", target / "test", symlinks=True, ignore=litter)
    for name in ("version.txt", "torch/version.py"):
        if (source / name).is_file():
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, target / name)


def cached_tree(digest: str) -> Path | None:
    folder = cache_folder("trees") / digest
    return folder if (folder / "test").is_dir() and tree_hash(folder) == digest else None


def store_tree(source: Path) -> str:
    digest = tree_hash(source)
    folder = cache_folder("trees") / digest
    with locked(folder), replacing_folder(folder) as draft:
        copy_tree(source, draft)
    return digest
