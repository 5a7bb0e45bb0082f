"""Finds where files and tests went between two releases."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from torchgraft.ids import TestId
from torchgraft.patching.merging.definitions import functions
from torchgraft.patching.merging.items import Item
from torchgraft.patching.merging.lineage import Heir, Lineage, code_lines
from torchgraft.source.file import SourceFile
from torchgraft.source.landmarks import Landmarks
from torchgraft.source.parsing import UnreadableSource
from torchgraft.source.quick_scan import spelt_test_names
from torchgraft.upstream.added_modules import is_added_path
from torchgraft.workspace.files import tree_files
from torchgraft.workspace.upstream_layout import files_of_tests

_ALIKE = 0.5  # as for git


def _files(root: Path) -> set[str]:
    return {
        *files_of_tests(root),
        *(tree_files(root, "torch") if (root / "torch").is_dir() else ()),
    }


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _lines(file: Path) -> Counter[bytes]:
    return Counter(line for line in map(bytes.strip, _content(file).splitlines()) if len(line) > 3)


@dataclass(frozen=True, eq=False)
class _NewFunction:
    path: str
    name: str
    lines: Counter[bytes]


def _added_functions(path: str, old: bytes, new: bytes) -> Iterator[_NewFunction]:
    if old == new:
        return
    known = {block.dotted for block in Landmarks(old.split(b"\n")).blocks}
    landmarks = Landmarks(lines := new.split(b"\n"))
    for block in landmarks.blocks:
        if block.kind == b"def" and not block.is_local and block.dotted not in known:
            body = lines[block.row + 1 : landmarks.span(block).stop]
            yield _NewFunction(path, block.dotted, code_lines(body))


class Renames:
    def __init__(self, old: Path, new: Path) -> None:
        self.old, self.new = old, new
        self._functions: dict[Path, dict[str, Item]] = {}
        self._lineages: dict[str, Lineage] = {}
        self._paths: dict[str, str | None] = {}

    @cached_property
    def _newcomers(self) -> dict[str, tuple[Counter[bytes], int]]:
        """The lines of each new file, and their number."""
        paths = sorted(_files(self.new) - _files(self.old))
        return {path: (lines := _lines(self.new / path), lines.total()) for path in paths}

    def _most_similar(self, path: str) -> str | None:
        own, file = _lines(self.old / path), Path(path)
        size, scores = own.total(), []
        for name, (lines, other) in self._newcomers.items():
            # A file of a very different size cannot be alike, and most are.
            if min(size, other) >= _ALIKE * max(size, other) and Path(name).suffix == file.suffix:
                shared = sum(min(own[line], lines[line]) for line in own.keys() & lines.keys())
                scores.append((shared / max(size, other, 1), Path(name).name == file.name, name))
        ranked = sorted(scores, reverse=True)
        is_clear = len(ranked) < 2 or ranked[0][:2] > ranked[1][:2]
        return ranked[0][2] if ranked and ranked[0][0] >= _ALIKE and is_clear else None

    def path(self, path: str) -> str | None:
        """Returns a file's path in the new release, or None if it is gone."""
        if path not in self._paths:
            is_ours = is_added_path(path) and not (self.old / path).exists()
            self._paths[path] = (
                path if is_ours or (self.new / path).is_file() else self._most_similar(path)
            )
        return self._paths[path]

    def functions_in(self, file: Path) -> dict[str, Item]:
        if file not in self._functions:
            try:
                self._functions[file] = functions(SourceFile(str(file), file.read_bytes()))
            except (OSError, UnreadableSource):
                self._functions[file] = {}
        return self._functions[file]

    def _index(self, root: Path) -> dict[str, set[str]]:
        index: dict[str, set[str]] = {}
        for path in _files(root):
            if path.endswith(".py") and (root / path).is_file():
                for name in spelt_test_names((root / path).read_bytes()):
                    index.setdefault(name, set()).add(path)
        return index

    @cached_property
    def old_tests(self) -> dict[str, set[str]]:
        """For each test function's name, the files that define one."""
        return self._index(self.old)

    @cached_property
    def new_tests(self) -> dict[str, set[str]]:
        return self._index(self.new)

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The old path of each file that was renamed."""
        gone = sorted(path for path in _files(self.old) - _files(self.new) if path.endswith(".py"))
        return {new: path for path in gone if (new := self.path(path))}

    @cached_property
    def _new_functions(self) -> dict[bytes, list[_NewFunction]]:
        """All functions that their file did not have before, by their name and by each line."""
        index: dict[bytes, list[_NewFunction]] = {}
        for path in sorted(each for each in _files(self.new) if each.endswith(".py")):
            old, new = _content(self.old / self._sources.get(path, path)), _content(self.new / path)
            for each in _added_functions(path, old, new):
                for key in (each.name.rpartition(".")[2].encode(), *each.lines):
                    index.setdefault(key, []).append(each)
        return index

    def elsewhere(self, path: str, name: str, lines: Counter[bytes]) -> list[Heir]:
        """Finds new functions in other files than `path` that may come from this one. See `Elsewhere`."""
        index = self._new_functions
        sharing = dict.fromkeys(each for line in lines for each in index.get(line, ()))
        alike = (each for each in sharing if 2 * (each.lines & lines).total() >= each.lines.total())
        found = dict.fromkeys((*index.get(name.rpartition(".")[2].encode(), ()), *alike))
        others = (each for each in found if each.path != self.path(path))
        items = ((each, self.functions_in(self.new / each.path).get(each.name)) for each in others)
        return [Heir(each.name, item, each.path) for each, item in items if item]

    def function(self, path: str, name: str) -> tuple[str, str] | None:
        """Returns the new file and dotted name of an old function, or None if it is gone."""
        new_path, old = self.path(path), self.functions_in(self.old / path)
        new = self.functions_in(self.new / new_path) if new_path else {}
        if new_path and name in new:
            return new_path, name
        if path not in self._lineages:
            self._lineages[path] = Lineage(old, new, partial(self.elsewhere, path))
        heir = self._lineages[path].successor(name) if name in old else None
        return (heir.path or new_path or "", heir.name) if heir else None

    def test(self, path: str, name: str) -> str:
        """Returns the new name of a selected test, such as `Class::test`. Any other name stays."""
        there = self.function(path, TestId.of(path, name).dotted) if name else None
        return TestId.of_dotted(*there).name if there else name
