"""Reads imports as names, and says which of a hand patch's changes to them still matter."""

import ast
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from torchgraft.source.logical_lines import Line
from torchgraft.source.syntax import Import, bound_name
from torchgraft.upgrade.migrating.spelling import statement_of


class Imported(NamedTuple):
    """One name that an import binds."""

    name: str
    module: str
    statement: str  # that imports it alone

    @property
    def is_plain(self) -> bool:
        """Whether it is of torch or Python, and so is imported for its name and not for an effect."""
        root = self.module.partition(".")[0]
        return root == "torch" or (root in sys.stdlib_module_names and root != "__future__")

    @property
    def is_test(self) -> bool:
        """Whether the import alone may bring tests into the file."""
        return self.name.lower().startswith(("test", "*")) and not self.is_plain


@lru_cache(maxsize=4096)
def imported_by(code: bytes) -> tuple[Imported, ...]:
    if not isinstance(node := statement_of(code), Import):
        return ()
    if isinstance(node, ast.Import):
        return tuple(
            Imported(bound_name(a), a.name, f"import {ast.unparse(a)}") for a in node.names
        )
    module = "." * node.level + (node.module or "")
    return tuple(
        Imported(bound_name(a), module, f"from {module} import {ast.unparse(a)}")
        for a in node.names
    )


def is_top_import(line: Line | None) -> bool:
    """Tells whether the line is one import at the margin."""
    return bool(line and not line.indent and line.is_import and imported_by(line.code))


def imports_of(lines: Iterable[Line | None]) -> list[Imported]:
    return [
        each for line in lines if line and is_top_import(line) for each in imported_by(line.code)
    ]


def import_lines(names: Sequence[Imported], like: Line) -> list[Line]:
    """Writes an import for each name, with the line end of another line."""
    newline = b"\r\n" if like.code.endswith(b"\r\n") else b"\n"
    return [Line(b"", b"", each.statement.encode() + newline) for each in names]


def reads(code: bytes, name: str) -> bool:
    word = re.escape(name.encode())
    return bool(re.search(rb"%b(?<![\w.]%b)(?!\w)" % (word, word), code))


class Code:
    """Some lines without their imports, in which names can be looked up."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._text = b"".join(line.code for line in lines if line.indent or not line.is_import)

    def reads(self, name: str) -> bool:
        return reads(self._text, name)
