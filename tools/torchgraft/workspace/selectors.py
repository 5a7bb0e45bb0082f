"""Selectors: a file, a folder, a glob, or `path::Class::test`."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import TestId, split_name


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


def _stem(name: str) -> str:
    """Returns a name without the "test" that all of them share, and that makes any two look alike."""
    return name.casefold().removeprefix("test").strip("_*")


def did_you_mean_test(wanted: Sequence[str], known: Iterable[str]) -> str:
    """Suggests tests or classes from `known`, by their own names. The class given may be wrong."""
    *classes, name = [part for each in wanted for part in each.split(".")]
    is_class = not classes and name[:1].isupper()
    by_stem: dict[str, list[str]] = {}
    for each in dict.fromkeys(split_name(full)[0] if is_class else full for full in known):
        by_stem.setdefault(_stem(split_name(each)[-1]), []).append(each)
    stem = _stem(name)
    near = [stem] if stem in by_stem else get_close_matches(stem, by_stem, n=3)
    near = near or [each for each in by_stem if stem in each]
    found = [full for each in near for full in by_stem[each]]
    found = [full for full in found if list(split_name(full)[:-1]) == classes] or found
    return f" Did you mean {' or '.join(found[:3])}?" if found else ""


def _file_hint(path: str, files: Sequence[str], root: Path) -> str:
    """Suggests a file or a folder. A test's bare name is looked for in the files."""
    if path.isidentifier():
        definition = f"def {path}(".encode()
        present = (each for each in files if (root / each).is_file())
        if found := [each for each in present if definition in (root / each).read_bytes()]:
            return f" A test is named as FILE::CLASS::{path}. It is in {' and '.join(found[:3])}."
    folders = () if path.endswith(".py") else {posixpath.dirname(each) for each in files}
    return did_you_mean(path, [*files, *sorted(each for each in folders if "/" in each)])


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
            hint = _file_hint(selector.path, files, root)
            raise TorchgraftError(f"{selector.path}: matches no Python file in {root}.{hint}")
        for path in covered:
            chosen.setdefault(path, []).append(selector)
    return dict(sorted(chosen.items()))
