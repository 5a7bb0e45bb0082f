"""The files beside upstream's tests that they may read or import."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from torchgraft.target.torchgraft_target.pytest_config import (
    PYTEST_FILES,
    is_pytorchs,
    is_read_by_pytest,
)
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.files import LITTER, tree_files
from torchgraft.workspace.upstream_layout import is_other_project, is_under, test_folders

_NATIVE = "aten/src/ATen/native"
# Nothing of torch/, which in an adapted tree stands for a patch to the installed package.
EXTRAS = (
    *(f"{_NATIVE}/{name}.yaml" for name in ("native_functions", "ts_native_functions", "tags")),
    *(
        f"{_NATIVE}/{name}.cpp"
        for name in ("UnaryOps", "BinaryOps", "PointwiseOps", "TensorCompare")
    ),
    "benchmarks/functional_autograd_benchmark",
    "docs/source/quantization.rst",
    "mypy.ini",
    "mypy_plugins",
    "tools",
)
# At a project's root, these are not its own: build outputs, and the copies of torch's files.
_NOT_OWN = ("build", "dist", "node_modules", "torch")
_OF_A_WORKSPACE = ("torchgraft.toml", "upstream_tests", "patches", "adapters", "expectations")
_IN_FOREIGN_FOLDERS = ("pyvenv.cfg", "conda-meta", ".torchgraft", "torchgraft.toml")


def pytest_files(root: Path) -> dict[str, bytes]:
    """Returns the files that hold a project's own pytest settings, with their contents."""
    texts = {name: (root / name).read_bytes() for name in PYTEST_FILES if (root / name).is_file()}
    return {
        name: text
        for name, text in texts.items()
        if is_read_by_pytest(name, text) and not is_pytorchs(text)
    }


def _project_files(root: Path, folder: Path, left_out: Collection[str]) -> Iterator[str]:
    """Yields what is under a folder, without hidden files, environments and adapted trees."""
    for entry in sorted(folder.iterdir()):
        path = entry.relative_to(root).as_posix()
        if path in left_out or entry.name in LITTER or entry.name.startswith("."):
            continue
        if entry.is_symlink() or entry.is_file():
            yield path
        elif entry.is_dir() and not any((entry / name).exists() for name in _IN_FOREIGN_FOLDERS):
            yield from _project_files(root, entry, left_out)


def listed_extras(root: Path) -> list[str]:
    """Returns the files of `EXTRAS` that `root` has, as relative paths."""
    found: list[str] = []
    for name in EXTRAS:
        if (root / name).is_dir():
            found += tree_files(root, name)
        elif (root / name).is_file():
            found.append(name)
    return found


def usual_extras(root: Path) -> list[str]:
    return [*pytest_files(root), *listed_extras(root)]


def extra_files(root: Path, named: Sequence[str] = ()) -> list[str]:
    """Returns the files beside the tests that they may need: few of PyTorch, and all of another project."""
    found, folders = usual_extras(root), test_folders(root, named)
    if is_other_project(root, named):
        workspace = _OF_A_WORKSPACE if (root / _OF_A_WORKSPACE[0]).is_file() else ()
        found += _project_files(root, root, {*folders, *_NOT_OWN, *workspace})
    return [path for path in dict.fromkeys(found) if not is_under(path, folders)]


def extras_stamp(root: Path) -> str:
    """Returns a hash that changes when one of `extra_files` does."""
    found = ((path, (root / path).lstat()) for path in extra_files(root))
    return cache_key([(path, about.st_size, about.st_ctime_ns) for path, about in found])
