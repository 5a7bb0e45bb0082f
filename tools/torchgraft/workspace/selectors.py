"""Selectors: a file, a folder, a glob, or `path::Class::test`."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import TestId


def _as_module(name: str) -> tuple[str, str]:
    """Returns the files that a name may mean. PyTorch's run_test.py leaves out `test/` and `.py`."""
    return f"{name}.py", f"test/{name}.py"


@dataclass(frozen=True)
class Selector:
    path: str
    names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, root: Path | None = None) -> "Selector":
        """Parses a selector. With a root, a path into it from the current folder is accepted too."""
        written = TestId.parse(text.strip())
        path = posixpath.normpath(written.file.rstrip().replace("\\", "/"))
        if root and (Path(path).is_absolute() or not (root / path).exists()):
            real = Path(path).resolve()
            if real.exists() and real.is_relative_to(root.resolve()):
                path = real.relative_to(root.resolve()).as_posix()
            else:
                path = next((each for each in _as_module(path) if (root / each).is_file()), path)
        return cls(path, tuple(name.strip() for name in written.names))

    def __str__(self) -> str:
        return str(TestId(self.path, self.names))

    def covers_file(self, path: str) -> bool:
        if self.path in (".", path) or path.startswith(self.path + "/"):
            return True
        if path in _as_module(self.path):
            return True
        return any(
            fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*")
            for pattern in {self.path, self.path.replace("**/", "")}
            if re.search(r"[*?\[]", pattern)
        )

    def covers_test(self, names: Sequence[str]) -> bool:
        """Returns whether the test with these names, class first, is among those chosen in its file."""
        return len(names) >= len(self.names) and all(
            name == wanted or name.startswith(wanted + "[") or fnmatchcase(name, wanted)
            for name, wanted in zip(names, self.names, strict=False)
        )


def python_files(root: Path, folder: str = "") -> list[str]:
    """Returns the Python files under `root / folder`, sorted and relative to `root`."""
    found = []
    for parent, folders, files in os.walk(root / folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        prefix = Path(parent).relative_to(root).as_posix()
        found += [posixpath.normpath(f"{prefix}/{name}") for name in files if name.endswith(".py")]
    return sorted(found)


def select(
    selectors: Iterable[Selector], files: Sequence[str], root: Path
) -> dict[str, list[Selector]]:
    """Returns the selectors that cover each file. One that covers nothing is an error."""
    chosen: dict[str, list[Selector]] = {}
    known = set(files)
    for selector in selectors:
        exact = selector.path in known
        covered = [selector.path] if exact else [f for f in files if selector.covers_file(f)]
        if not covered:
            hint = did_you_mean(selector.path, files)
            raise TorchgraftError(f"{selector.path}: matches no Python file in {root}.{hint}")
        for path in covered:
            chosen.setdefault(path, []).append(selector)
    return dict(sorted(chosen.items()))
