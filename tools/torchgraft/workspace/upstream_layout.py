"""Where a project keeps its tests, in an upstream folder or an adapted tree."""

from collections.abc import Iterable
from pathlib import Path

from torchgraft.workspace.files import tree_files
from torchgraft.workspace.pytest_settings import pytest_words

# `fetch` writes this file if the config names the folders, one on each line.
FOLDERS_NOTE = ".test-folders"
USUAL_FOLDERS = ("test", "tests")


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)


def present_folders(root: Path, names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names that are folders inside `root`, without those that lie in another of them."""
    paths = (Path(name) for name in names)
    inside = (p for p in paths if p.parts and not p.is_absolute() and ".." not in p.parts)
    found = sorted({path.as_posix() for path in inside if (root / path).is_dir()})
    return tuple(name for name in found if not is_under(name, found))


def test_folders(root: Path) -> tuple[str, ...]:
    """Returns the folders that hold tests, relative to `root`. It is empty if there are none.

    They are those that the config named, else `test/` and `tests/`, else pytest's `testpaths`.
    """
    if (note := root / FOLDERS_NOTE).is_file():
        return present_folders(root, note.read_text("utf-8").splitlines())
    usual = present_folders(root, USUAL_FOLDERS)
    return usual or present_folders(root, pytest_words(root, "testpaths"))


def files_of_tests(root: Path) -> list[str]:
    """Returns all files in the folders of tests, relative to `root`."""
    return [path for folder in test_folders(root) for path in tree_files(root, folder)]
