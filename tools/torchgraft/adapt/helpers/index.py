"""Finds the definition of an imported name among the files of an upstream folder."""

from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Protocol

from torchgraft.adapt.helpers.summary import ClassSummary, Piece, Summary
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.source.gate_definitions import Gate, GateDefinitions
from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.source.source_tree import SourceTree, module_splits
from torchgraft.upstream.shared_helpers import is_shared_helper
from torchgraft.workspace.upstream_layout import is_under, test_folders

Definition = list[Piece] | ClassSummary | Summary
_MOST_STEPS = 20  # imports may form a circle


class Importer(Protocol):
    """A file, or its summary."""

    @property
    def path(self) -> str: ...
    @property
    def imports(self) -> dict[str, str]: ...
    @property
    def star_imports(self) -> list[str]: ...


class HelperIndex:
    """Summaries of upstream's files. Each is made once, and only if a name leads to the file."""

    def __init__(
        self, root: Path, summarise: Callable[[str, "HelperIndex"], Summary], vocabulary: Vocabulary
    ) -> None:
        self._vocabulary, self._folders = vocabulary, test_folders(root)
        self.root, self._tree, self._summarise = root, SourceTree(root), summarise
        self._summaries: dict[str, Summary] = {}
        self._unfinished: list[str] = []
        self._read_for: dict[str, set[str]] = {}
        self._gates: dict[str, tuple[dict[str, Gate], set[str]]] = {}
        # The files that have been asked for. Whoever caches an answer clears and reads this.
        self.read: set[str] = set()

    def _locate(self, importer: str, module: str) -> str | None:
        path = self._tree.locate(importer, module)
        if not path or path == importer:
            return None
        return path if is_under(path, self._folders) or is_shared_helper(path) else None

    def summary(self, path: str) -> Summary:
        if path in self._unfinished:
            return Summary(path)
        if path not in self._summaries:
            outer, self.read = self.read, {path}
            self._unfinished.append(path)
            try:
                self._summaries[path] = self._summarise(path, self)
                self._read_for[path] = self.read
            finally:
                self._unfinished.pop()
                self.read = outer
        self.read |= self._read_for[path]
        return self._summaries[path]

    def gates(self, importer: str, module: str) -> dict[str, Gate]:
        """Returns a module's plain gates. No rule is run for that, so any file may be asked."""
        if not (path := self._tree.locate(importer, module)):
            return {}
        if path not in self._gates:
            outer, self.read = self.read, {path}
            self._gates[path] = {}, self.read  # imports may form a circle
            try:
                file = ParsedFile(path, source_bytes(self.root / path))
                self._gates[path] = (
                    GateDefinitions(file, self._vocabulary, self.gates).offered(),
                    self.read,
                )
            except (OSError, UnreadableSource, RecursionError):
                pass  # adapting that file reports it
            finally:
                self.read = outer
        gates, read = self._gates[path]
        self.read |= read
        return gates

    def asks_for_cuda(self, file: Importer, name: str, steps: int = 0) -> bool:
        """Tells whether an imported name is of the project's own package, and asks if CUDA is there."""
        splits = (each for full in _spellings(file, name) for each in module_splits(full))
        for module, inside in splits if steps < _MOST_STEPS else ():
            if not (path := self._tree.locate(file.path, module)):
                continue
            self.read.add(path)
            if self._locate(file.path, module) or not (other := self._tree.file(path)):
                return False
            if inside.partition(".")[0] in other.imports:
                return self.asks_for_cuda(other, inside, steps + 1)
            units = other.outline.reach(other.outline.globals.get(inside, ()), None)
            conditions, nodes = other.conditions, (node for unit in units for node in unit.nodes)
            return any(conditions.devices_asked(n) or conditions.is_count(n) for n in nodes)
        return False

    def conftests(self, path: str) -> list[Summary]:
        """Returns the files from which pytest gives a test file its fixtures, the nearest first."""
        paths = (str(folder / "conftest.py") for folder in PurePosixPath(path).parents)
        found = [self.summary(each) for each in paths if each != path and self._tree.size(each)]
        plugins = (self.module(each.path, name) for each in found for name in each.plugins)
        return [*found, *filter(None, plugins)]

    def module(self, importer: str, module: str) -> Summary | None:
        path = self._locate(importer, module)
        return self.summary(path) if path else None

    def defined(self, summary: Summary, name: str, steps: int = 0) -> Definition | None:
        """Returns what a global name of a summarised file stands for."""
        head = name.partition(".")[0]
        own = summary.classes.get(head) or summary.globals.get(head)
        is_import = head in summary.imports and not isinstance(own, ClassSummary)
        return (self.imported(summary, name, steps + 1) if is_import or not own else None) or own

    def imported(self, file: Importer, name: str, steps: int = 0) -> Definition | None:
        """Returns the definition of a name that a file imports, such as `common.helper`."""
        if steps > _MOST_STEPS:
            return None
        found = (self._full(file, full, steps) for full in _spellings(file, name))
        return next(filter(None, found), None)

    def _full(self, file: Importer, full: str, steps: int) -> Definition | None:
        if whole := self.module(file.path, full):
            return whole
        for module, inside in module_splits(full):
            if self._tree.locate(file.path, module):
                other = self.module(file.path, module)
                return self.defined(other, inside, steps) if other else None
        return None

    def lineage(self, first: ClassSummary) -> list[ClassSummary]:
        """Returns the class, then those of its ancestors that can be found."""
        found = [first]
        for each in found:
            summary = self.summary(each.path)
            for name in each.bases:
                # A class may have the name of its imported base.
                find = self.imported if name == each.name else self.defined
                base = find(summary, name)
                if isinstance(base, ClassSummary) and base not in found:
                    found.append(base)
        return found


def _spellings(file: Importer, name: str) -> Iterator[str]:
    head, dot, rest = name.partition(".")
    if head in file.imports:
        yield file.imports[head] + dot + rest
    else:
        yield from (f"{module}.{name}" for module in file.star_imports)
