"""Where a project keeps its tests, in an upstream folder or an adapted tree."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.files import tree_files
from torchgraft.workspace.pytest_settings import pytest_words
from torchgraft.workspace.selectors import python_files

_FOLDERS_NOTE = ".test-folders"
PACKAGER_NOTE = ".packager-patches.json"
USUAL_FOLDERS = ("test", "tests")
_ONLY_IN_PYTORCH = ("test/run_test.py", "torch/csrc", "aten")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)


def present_folders(root: Path, names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names that are folders inside `root`, without those that lie in another of them."""
    paths = (Path(name) for name in names)
    inside = (p for p in paths if p.parts and not p.is_absolute() and ".." not in p.parts)
    found = sorted({path.as_posix() for path in inside if (root / path).is_dir()})
    return tuple(name for name in found if not is_under(name, found))


def test_folders(root: Path, named: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns the folders that hold tests, relative to `root`. It is empty if there are none.

    They are those that the config names, else `test/` and `tests/`, else pytest's `testpaths`.
    A tree that `fetch` or `apply` wrote knows the config's, so only a source needs `named`.
    """
    if named or (note := root / _FOLDERS_NOTE).is_file():
        return present_folders(root, named or note.read_text("utf-8").splitlines())
    usual = present_folders(root, USUAL_FOLDERS)
    return usual or present_folders(root, pytest_words(root, "testpaths"))


def note_test_folders(root: Path, folders: tuple[str, ...]) -> None:
    """Makes `test_folders` return these, if it would not by itself."""
    if folders != test_folders(root):
        write_file(root / _FOLDERS_NOTE, "".join(f"{name}\n" for name in folders))


def files_of_tests(root: Path, named: Sequence[str] = ()) -> list[str]:
    """Returns all files in the folders of tests, relative to `root`."""
    return [path for folder in test_folders(root, named) for path in tree_files(root, folder)]


def python_files_of_tests(root: Path) -> list[str]:
    return [path for folder in test_folders(root) for path in python_files(root, folder)]


def packager_patches(root: Path) -> dict[str, list[str]]:
    """Returns the files that conda-forge changed in a fetched folder, with its patches for each."""
    note = root / PACKAGER_NOTE
    return dict(json.loads(note.read_bytes())) if note.is_file() else {}


def packager_hint(root: Path, path: str) -> str:
    """Returns a sentence to add to a message about a file that conda-forge changed, or nothing."""
    names = ", ".join(packager_patches(root).get(path, ()))
    return names and (
        f". This {path} is not upstream's: it has conda-forge's {names} already. "
        "For upstream's own, fetch from git"
    )


def is_other_project(root: Path, named: Sequence[str] = ()) -> bool:
    """Tells whether `root` holds tests that are not PyTorch's. A bare `test/` counts as PyTorch's."""
    folders = test_folders(root, named)
    if not folders or any((root / name).exists() for name in _ONLY_IN_PYTORCH):
        return False
    is_project = any((root / name).is_file() for name in _PACKAGING)
    return folders != ("test",) or is_project or bool(pytest_words(root, "pythonpath"))
