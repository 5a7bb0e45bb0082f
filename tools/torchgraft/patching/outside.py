"""Tells which parts of a project an upstream folder holds. Most hold only its tests."""

from pathlib import Path

from torchgraft.workspace.extras import EXTRAS
from torchgraft.workspace.upstream_layout import USUAL_FOLDERS, is_under, test_folders

# `fetch` takes only a few files of these, so their presence does not show that all are there.
_FETCHED_IN_PART = {"torch", *(name.partition("/")[0] for name in EXTRAS)}
_BUILD_FILES = ("setup.py", "CMakeLists.txt")


def _is_in_empty_folder(upstream: Path, path: str) -> bool:
    """Tells whether it lies in a submodule that is not checked out."""
    nearest = next(each for each in (upstream / path / "_").parents if each.is_dir())
    return nearest != upstream and not any(nearest.iterdir())


def is_outside(upstream: Path, path: str, *, is_new: bool = False) -> bool:
    """Tells whether a file lies in a part of the project that the upstream folder does not hold.

    Any other file that is not there is missing. `is_new` says that a patch creates the file.
    """
    top, _, below = path.partition("/")
    if (upstream / path).is_file() or (upstream / path).is_symlink():
        return False
    if is_under(path, (*test_folders(upstream), *USUAL_FOLDERS)):
        return False
    if _is_in_empty_folder(upstream, path):
        return True
    if any((upstream / name).is_file() for name in _BUILD_FILES):
        return False  # it is a whole checkout
    # Tests may import a new module, and pytest reads its settings at the root.
    if is_new and (path.endswith(".py") or not below):
        return False
    if not (below and (upstream / top).is_dir()):
        return True
    # Without one of torch's modules, the tests would run without its patch.
    return top in _FETCHED_IN_PART and not (top == "torch" and path.endswith(".py"))
