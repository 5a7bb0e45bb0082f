"""Fetched trees: their hash, and the cache that holds each under it."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from torchgraft.workspace.atomic import replacing_folder, write_file
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.extras import extra_files
from torchgraft.workspace.files import LITTER, tree_files, tree_stamp
from torchgraft.workspace.locking import locked


def _file_hashes(root: Path, names: Iterable[str]) -> dict[str, bytes]:
    found = {}
    for name in names:
        path = root / name
        content = b"-> " + bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
        found[name] = hashlib.sha256(content).digest()
    return found


def _hash(root: Path, names: Iterable[str]) -> str:
    hashes = _file_hashes(root, names)
    parts = (os.fsencode(name) + b"\0" + digest for name, digest in hashes.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()


def tree_hash(root: Path) -> str:
    """Hashes the names and bytes under `test/`."""
    return _hash(root, tree_files(root, "test"))


def known_tree_hash(root: Path) -> str:
    """Returns `tree_hash`, but reads the files only if one has changed since the last call."""
    note = cache_folder("hashed") / cache_key(str(root.resolve()))
    stamp = f"{tree_stamp(root, 'test')} "
    if not (note.is_file() and (text := note.read_text()).startswith(stamp)):
        write_file(note, text := stamp + tree_hash(root))
    return text.removeprefix(stamp)


def changed_files(root: Path, digest: str) -> list[str]:
    """Returns the files that keep `root` from having this hash, or `test` if they are unknown.

    A new file counts only if it is Python, as editors and tests leave others behind.
    """
    note = cache_folder("checked") / cache_key(str(root.resolve()))
    stamp = f"{digest} {tree_stamp(root, 'test')}"
    if note.is_file() and note.read_text() == stamp:
        return []
    changed = []
    if tree_hash(root) != digest:
        if not (cached := cached_tree(digest)):
            return ["test"]
        wanted, present = (_file_hashes(each, tree_files(each, "test")) for each in (cached, root))
        names = {*wanted, *(name for name in present if name.endswith(".py"))}
        changed = sorted(name for name in names if wanted.get(name) != present.get(name))
    if not changed:
        write_file(note, stamp)
    return changed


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


def extras_hash(root: Path) -> str | None:
    """Hashes what tests read outside `test/`. Returns None if `root` has nothing of that."""
    return _hash(root, names) if (names := extra_files(root)) else None


def copy_extras(source: Path, target: Path) -> None:
    for name in extra_files(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / name, target / name, follow_symlinks=False)


def cached_extras(digest: str) -> Path | None:
    folder = cache_folder("extras") / digest
    return folder if extras_hash(folder) == digest else None


def store_extras(source: Path) -> str | None:
    if digest := extras_hash(source):
        folder = cache_folder("extras") / digest
        with locked(folder), replacing_folder(folder) as draft:
            copy_extras(source, draft)
    return digest
