"""Finds where a new import or definition goes, so that a file whose imports were in order still is."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, takewhile

from torchgraft.source.edits import LONGEST_LINE, Splice, insert
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import DefinitionNode, Import, bound_name, is_docstring

_STANDARD = {*sys.stdlib_module_names, "typing_extensions"}
_PYTORCHS_OWN = ("torch", "functorch", "torchgen", "caffe2")
_FUTURE, _STANDARD_LIBRARY, _THIRD_PARTY, _FIRST_PARTY, _RELATIVE = range(5)


def _module_of(node: Import) -> str:
    if isinstance(node, ast.Import):
        return node.names[0].name
    return "." * node.level + (node.module or "")


def _binds_torch(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import) and "torch" in map(bound_name, node.names)


class Layout:
    """The top of one file, down to the first use of a new name."""

    def __init__(self, file: SourceFile, first_use: int) -> None:
        self._file = file
        self.above = [node for node in file.tree.body if file.end(node) <= first_use]
        # PyTorch's linter asks every test file for this line, and sorts imports in its own way.
        self._is_pytorchs = file.path.startswith("torch/") or b"# Owner(s):" in file.data[:2000]
        self.last = self._last_opening_import()
        self.line_breaks: set[Splice] = set()
        self._has_top = bool(self.last)

    def _last_opening_import(self) -> ast.stmt | None:
        """Returns the statement that definitions follow: the last opening import, or a later one of torch."""
        last = self.above[0] if self.above and is_docstring(self.above[0]) else None
        torch_is_due = any(map(_binds_torch, self.above))
        for node in self.above:
            if isinstance(node, DefinitionNode) and not torch_is_due:
                break
            if isinstance(node, Import):
                last = node
            torch_is_due &= not _binds_torch(node)
        return last

    def follow(self, node: ast.stmt) -> None:
        """Makes definitions go below this statement too."""
        if not self.last or self._file.end(node) > self._file.end(self.last):
            self.last, self._has_top = node, True

    @property
    def imports(self) -> list[Import]:
        """The imports above the place where definitions go."""
        place = self._file.end(self.last) if self.last else 0
        return [n for n in self.above if isinstance(n, Import) and self._file.end(n) <= place]

    def line_after(self, node: ast.stmt | None) -> int:
        """Returns where a new line can follow the statement. Its line is broken if another is on it."""
        file, top = self._file, self._file.tree.body
        if node is None:
            return file.line_start(file.first_line(top[0]))
        following = top[top.index(node) + 1 :][:1]
        if following and following[0].lineno == node.end_lineno:
            self.line_breaks.add(Splice(file.end(node), file.start(following[0]), file.newline))
            return file.start(following[0])
        return file.line_start((node.end_lineno or node.lineno) + 1)

    def _line_before(self, node: ast.stmt) -> int:
        top = self._file.tree.body
        if node.col_offset:
            return self.line_after(top[top.index(node) - 1])
        return self._file.line_start(node.lineno)

    def _section(self, module: str) -> int:
        top = module.partition(".")[0]
        if top in _STANDARD:
            return _FUTURE if top == "__future__" else _STANDARD_LIBRARY
        if self._is_pytorchs and top in _PYTORCHS_OWN:
            return _FIRST_PARTY
        return _THIRD_PARTY if top else _RELATIVE

    def _key(self, node: Import) -> tuple[int, bool, str]:
        module = _module_of(node)
        return self._section(module), isinstance(node, ast.ImportFrom), module.lower()

    def block(self, *, first: bool) -> list[Import]:
        """Returns the first or the last run of opening imports. A sorter moves none out of its run."""
        if not (imports := self.imports):
            return []
        start = self.above.index(imports[0 if first else -1])
        onward = self.above[start:] if first else self.above[start::-1]
        run = set(takewhile(lambda node: isinstance(node, Import), onward))
        return [node for node in imports if node in run]

    def import_text(self, module: str, names: Sequence[str]) -> str:
        """Returns an import as a formatter lays it out. With no names, it is of the module itself."""
        if not names:
            return f"import {module}\n"
        by_type = not self._is_pytorchs
        names = sorted(names, key=lambda name: (by_type and not name.isupper(), name.lower()))
        if len(line := f"from {module} import {', '.join(names)}") <= LONGEST_LINE:
            return f"{line}\n"
        return "\n".join([f"from {module} import (", *(f"    {name}," for name in names), ")\n"])

    def sorted_imports(self, due: Mapping[str, Sequence[str]]) -> Iterator[Splice]:
        """Adds an import of each module in its place: of its names, or else of the module itself."""
        keys = {(self._section(name), bool(due[name]), name.lower()): name for name in due}
        for section, group in groupby(sorted(keys), key=lambda key: key[0]):
            texts = {key: self.import_text(keys[key], due[keys[key]]) for key in group}
            block = self.block(first=section == _STANDARD_LIBRARY)
            if not (alike := [node for node in block if self._key(node)[0] == section]):
                yield self._new_section(block, section, "".join(texts.values()))
            for key, text in texts.items() if alike else ():
                earlier = [node for node in alike if self._key(node) < key]
                place = self.line_after(earlier[-1]) if earlier else self._line_before(alike[0])
                yield self._inserted(place, text)

    def _new_section(self, block: Sequence[Import], section: int, text: str) -> Splice:
        earlier = list(takewhile(lambda node: self._key(node)[0] < section, block))
        if block and not earlier:
            return self._inserted(self._line_before(block[0]), f"{text}\n")
        gap, self._has_top = "\n" * self._has_top, True
        return self._inserted(self.line_after(earlier[-1] if earlier else self.last), gap + text)

    def _inserted(self, offset: int, text: str) -> Splice:
        return insert(offset, text.replace("\n", self._file.newline))

    def paragraph(self, text: str) -> Splice:
        """Adds statements below the opening imports, with as many empty lines as a sorter wants."""
        file, offset = self._file, self.line_after(self.last)
        rest = file.data[offset : offset + 8].replace(b"\r", b"")
        empty = len(rest) - len(rest.lstrip(b"\n"))
        opening = "\n" * (2 if self._is_pytorchs and empty >= 2 else 1)
        return self._inserted(
            offset, (opening if self._has_top else "") + text + "\n" * (not empty)
        )
