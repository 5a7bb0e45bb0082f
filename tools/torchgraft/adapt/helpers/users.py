"""Finds the test files that use a helper, by their imports alone."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from torchgraft.source.parsing import source_bytes
from torchgraft.source.quick_scan import spelt_imports
from torchgraft.source.source_tree import SourceTree


def _modules(content: bytes) -> Iterator[str]:
    for module, names in spelt_imports(content):
        yield module
        yield from (f"{module.removesuffix('.')}.{name}" for name in names)


def users_of(root: Path, helpers: Collection[str], files: Sequence[str]) -> dict[str, list[str]]:
    """Returns, for each helper, those of `files` that import it or get their fixtures from it."""
    tree, users = SourceTree(root), {path: list[str]() for path in helpers}
    stems = {PurePosixPath(path.removesuffix("/__init__.py")).stem for path in helpers}
    for path in files:
        modules = _modules(source_bytes(root / path))
        used = {tree.locate(path, each) for each in modules if each.rpartition(".")[2] in stems}
        used |= {str(folder / "conftest.py") for folder in PurePosixPath(path).parents}
        for helper in used.intersection(users) - {path}:
            users[str(helper)].append(path)
    return users
