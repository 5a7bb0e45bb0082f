"""Which test files use a helper, by their imports alone."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from torchgraft.source.parsing import source_bytes
from torchgraft.source.source_tree import SourceTree

_IMPORT = re.compile(r"(?m)^[ \t]*(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))")


def _modules(text: str) -> set[str]:
    found = set()
    for package, names, plain in _IMPORT.findall(text):
        prefix = package if package.endswith(".") else f"{package}."
        found |= {package or plain, *(prefix + name for name in re.findall(r"\w+", names))}
    return found


def users_of(root: Path, helpers: Collection[str], files: Sequence[str]) -> dict[str, list[str]]:
    """For each helper, those of `files` that import it, or that get their fixtures from it."""
    tree, users = SourceTree(root), {path: list[str]() for path in helpers}
    stems = {PurePosixPath(path.removesuffix("/__init__.py")).stem for path in helpers}
    for path in files:
        text = source_bytes(root / path).decode(errors="replace")
        modules = _modules(text) if any(stem in text for stem in stems) else ()
        used = {tree.locate(path, each) for each in modules if each.rpartition(".")[2] in stems}
        used |= {str(folder / "conftest.py") for folder in PurePosixPath(path).parents}
        for helper in used.intersection(users) - {path}:
            users[str(helper)].append(path)
    return users
