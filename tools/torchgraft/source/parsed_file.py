"""A parsed Python file: its syntax tree, its bytes, and what its imported names stand for."""

import ast
import codecs
import io
import re
import tokenize
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from torchgraft.source.definitions import Definitions
from torchgraft.source.parsing import parse
from torchgraft.source.syntax import (
    CHILD_FIELDS,
    Function,
    Import,
    bound_name,
    dotted,
    imported_name,
    statements,
)

if TYPE_CHECKING:
    from torchgraft.backends.vocabulary import Vocabulary

_LONGEST_EXCERPT = 80


class ParsedFile:
    """The text and the syntax tree of a file. `SourceFile` adds the analyses that build on them.

    Offsets count UTF-8 bytes, as `ast` does, whatever the file's own encoding.
    """

    def __init__(self, path: str, content: bytes, vocabulary: "Vocabulary | None" = None) -> None:
        self.path, self._vocabulary = path, vocabulary
        self.content, self.tree = content, parse(content)
        self._encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        self.data = content.removeprefix(codecs.BOM_UTF8)
        if not self._encoding.startswith("utf-8"):
            self.data = content.decode(self._encoding).encode()
        self._line_starts = [0, 0, *accumulate(map(len, self.data.splitlines(keepends=True)))]
        self.parents: dict[ast.AST, ast.AST] = {}
        self._searched: dict[str, bool] = {}
        self._qualified: dict[ast.AST | None, str] = {}
        self._nodes: dict[ast.AST, list[ast.AST]] = {}

    @cached_property
    def vocabulary(self) -> "Vocabulary":
        """The names of gates and devices. If none was given, those of the built-in backends."""
        from torchgraft.backends.vocabulary import built_in_vocabulary

        return self._vocabulary or built_in_vocabulary()

    @cached_property
    def definitions(self) -> Definitions:
        """Its functions and classes, by name and by line."""
        return Definitions(self.tree)

    def encoded(self, data: bytes) -> bytes:
        """Converts edited `data` back to the encoding in which the file is saved."""
        if self._encoding == "utf-8":
            return data
        return data.decode(errors="surrogateescape").encode(self._encoding, "surrogateescape")

    @cached_property
    def newline(self) -> str:
        first = re.search(rb"\r\n|\n|\r", self.data)
        return first[0].decode() if first else "\n"

    @cached_property
    def quote(self) -> str:
        double_quotes = self.data.count(b'"') - 3 * self.data.count(b'"""')
        return "'" if self.data.count(b"'") > double_quotes else '"'

    def has_text(self, text: str) -> bool:
        """Tells whether the file holds a text. It is searched once, however many tests ask."""
        if text not in self._searched:
            self._searched[text] = text.encode() in self.data
        return self._searched[text]

    def line_start(self, line: int) -> int:
        return self._line_starts[min(line, len(self._line_starts) - 1)]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def line_of(self, node: ast.AST) -> int:
        """Returns the line on which a node starts. For a definition, that is below its decorators."""
        return self.line_at(self.start(node))

    def start(self, node: Any) -> int:
        return int(self._line_starts[node.lineno] + node.col_offset)

    def end(self, node: Any) -> int:
        return int(self._line_starts[node.end_lineno] + node.end_col_offset)

    def between(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="surrogateescape")

    def text(self, node: ast.AST) -> str:
        return self.between(self.start(node), self.end(node))

    def excerpt(self, node: ast.AST) -> str:
        """Returns the start of a node's text, on one line, for a message."""
        return " ".join(self.text(node).split())[:_LONGEST_EXCERPT]

    def first_line(self, node: Any) -> int:
        """Returns a node's first line. A definition starts at its first decorator's `@`."""
        if decorators := getattr(node, "decorator_list", None):
            return self.line_at(self.data.rindex(b"@", 0, self.start(decorators[0])))
        return int(node.lineno)

    def indent(self, line: int) -> str:
        text = self.between(self.line_start(line), self.line_start(line + 1))
        return text[: len(text) - len(text.lstrip(" \t"))]

    def nodes(self, root: ast.AST) -> list[ast.AST]:
        """Returns all nodes under `root`, each after its parent, which it notes in `parents`.

        Each root is walked only once, so do not change the list.
        """
        if root in self._nodes:
            return self._nodes[root]
        nodes, parents = [root], self.parents
        for node in nodes:
            for name in CHILD_FIELDS[type(node)]:
                value = getattr(node, name)
                if type(value) is list:
                    for child in value:
                        if isinstance(child, ast.AST):
                            parents[child] = node
                            nodes.append(child)
                elif isinstance(value, ast.AST):
                    parents[value] = node
                    nodes.append(value)
        return self._nodes.setdefault(root, nodes)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while parent := self.parents.get(node):
            yield parent
            node = parent

    def function_of(self, node: ast.AST) -> Function | None:
        """Returns the innermost function around `node`."""
        return next((each for each in self.ancestors(node) if isinstance(each, Function)), None)

    def statement_of(self, node: ast.AST) -> ast.stmt | None:
        """Returns the innermost statement around `node`."""
        return next((each for each in self.ancestors(node) if isinstance(each, ast.stmt)), None)

    def is_operand(self, node: ast.AST) -> bool:
        """Tells whether a comparison would need brackets in the node's place."""
        parent = self.parents.get(node)
        is_signed = isinstance(parent, ast.UnaryOp) and not isinstance(parent.op, ast.Not)
        return is_signed or isinstance(parent, ast.Compare | ast.BinOp | ast.Attribute)

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """Returns the call that calls `node`."""
        parent = self.parents.get(node)
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    @cached_property
    def import_statements(self) -> list[Import]:
        return [node for node in statements(self.tree.body) if isinstance(node, Import)]

    @cached_property
    def imports(self) -> dict[str, str]:
        nodes = self.import_statements
        return {bound_name(each): imported_name(n, each) for n in nodes for each in n.names}

    @cached_property
    def star_imports(self) -> list[str]:
        """The modules of `from module import *`, the last one first."""
        return [
            "." * node.level + node.module
            for node in reversed(self.import_statements)
            if isinstance(node, ast.ImportFrom) and node.module and node.names[0].name == "*"
        ]

    def is_imported(self, node: ast.AST | None) -> bool:
        """Tells whether the node is an imported name, or an attribute of one."""
        return dotted(node).partition(".")[0] in self.imports

    def qualified(self, node: ast.AST | None) -> str:
        """Returns `torch.nn.Linear` for `nn.Linear`, after `from torch import nn`."""
        if (full := self._qualified.get(node)) is None:
            head, dot, rest = dotted(node).partition(".")
            full = self._qualified[node] = self.imports.get(head, head) + dot + rest
        return full
