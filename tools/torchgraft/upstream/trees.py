"""Fetched trees: their hash, and the cache that holds each under it."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchgraft.workspace.atomic import replacing_folder, write_file
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.extras import extra_files, usual_extras
from torchgraft.workspace.files import LITTER, tree_files, tree_stamp
from torchgraft.workspace.locking import locked
from torchgraft.workspace.upstream_layout import files_of_tests, note_test_folders, test_folders


def _file_hashes(root: Path, names: Iterable[str]) -> dict[str, bytes]:
    found = {}
    for name in names:
        path = root / name
        content = b"-> " + bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
        found[name] = hashlib.sha256(content).digest()
    return found


def files_hash(root: Path, names: Iterable[str]) -> str:
    hashes = _file_hashes(root, names)
    parts = (os.fsencode(name) + b"\0" + digest for name, digest in hashes.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()


def tree_hash(root: Path, named: Sequence[str] = ()) -> str:
    """Hashes the names and bytes in the folders of tests."""
    return files_hash(root, files_of_tests(root, named))


def known_tree_hash(root: Path, named: Sequence[str] = ()) -> str:
    """Returns `tree_hash`, but reads the files only if one has changed since the last call."""
    note = cache_folder("hashed") / cache_key(str(root.resolve()))
    stamp = f"{tree_stamp(root, *test_folders(root, named))} "
    if not (note.is_file() and (text := note.read_text()).startswith(stamp)):
        write_file(note, text := stamp + tree_hash(root, named))
    return text.removeprefix(stamp)


def changed_files(root: Path, digest: str) -> list[str]:
    """Returns the files that keep `root` from having this hash, or its folders if they are unknown.

    A new file counts only if it is Python, as editors and tests leave others behind.
    """
    note = cache_folder("checked") / cache_key(str(root.resolve()))
    stamp = f"{digest} {tree_stamp(root, *test_folders(root))}"
    if note.is_file() and note.read_text() == stamp:
        return []
    changed = []
    if tree_hash(root) != digest:
        if not (cached := cached_tree(digest)):
            return list(test_folders(root))
        wanted, present = (_file_hashes(each, files_of_tests(each)) for each in (cached, root))
        names = {*wanted, *(name for name in present if name.endswith(".py"))}
        changed = sorted(name for name in names if wanted.get(name) != present.get(name))
    if not changed:
        write_file(note, stamp)
    return changed


def copy_tree(source: Path, target: Path, named: Sequence[str] = ()) -> None:
    """Copies what an upstream folder is made of: the tests, and the notes of their folders and version."""
    litter = shutil.ignore_patterns(*LITTER)
    for name in (folders := test_folders(source, named)):
        shutil.copytree(source / name, target / name, symlinks=True, ignore=litter)
    note_test_folders(target, folders)
    for name in ("version.txt", "torch/version.py"):
        if (source / name).is_file():
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, target / name)


def cached_tree(digest: str) -> Path | None:
    folder = cache_folder("trees") / digest
    return folder if test_folders(folder) and tree_hash(folder) == digest else None


def store_tree(source: Path, named: Sequence[str] = ()) -> str:
    digest = tree_hash(source, named)
    folder = cache_folder("trees") / digest
    with locked(folder), replacing_folder(folder) as draft:
        copy_tree(source, draft, named)
    return digest


def extras_hash(root: Path) -> str | None:
    """Hashes what tests read beside their folders. Returns None if `root` has nothing of that."""
    return files_hash(root, names) if (names := extra_files(root)) else None


def cached_extras(digest: str) -> Path | None:
    if not (folder := cache_folder("extras") / digest).is_dir():
        return None
    in_order = [*usual_extras(folder), *tree_files(folder)]  # as `extra_files` listed them
    return folder if files_hash(folder, in_order) == digest else None


def store_extras(source: Path, names: Sequence[str]) -> str | None:
    if not names:
        return None
    folder = cache_folder("extras") / (digest := files_hash(source, names))
    with locked(folder), replacing_folder(folder) as draft:
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, draft / name, follow_symlinks=False)
    return digest
