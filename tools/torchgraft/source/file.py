"""A Python file: its syntax tree, its bytes, and what its imported names stand for."""

import ast
import codecs
import io
import re
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchgraft.source.encoding import encoding_problem
from torchgraft.workspace.limits import LARGEST_SOURCE, MB

if TYPE_CHECKING:
    from torchgraft.backends.vocabulary import Vocabulary
    from torchgraft.source.cuda_conditions import Conditions
    from torchgraft.source.definitions import Definitions
    from torchgraft.source.flow.interpreter import Flow
    from torchgraft.source.gate_definitions import ImportedGates
    from torchgraft.source.outline import Outline
    from torchgraft.source.receivers import Receivers
    from torchgraft.source.scopes import Scopes

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
TOO_DEEP = "its code is nested too deeply, as in a very long chain of calls, operators or elif"
_LONGEST_EXCERPT = 80
_NO_CHILDREN = {"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment", "level"}
_BLOCKS = ("body", "cases", "handlers", "orelse", "finalbody")


def _node_types(base: type[ast.AST] = ast.AST) -> Iterator[type[ast.AST]]:
    yield base
    for kind in base.__subclasses__():
        yield from _node_types(kind)


# For each type of node: the fields that may hold nodes, and those that hold statements.
_CHILD_FIELDS: dict[type[ast.AST], list[str]] = {
    kind: [name for name in kind._fields if name not in _NO_CHILDREN] for kind in _node_types()
} | {ast.Constant: []}
_BLOCK_FIELDS = {kind: [name for name in _BLOCKS if name in kind._fields] for kind in _CHILD_FIELDS}


class UnreadableSource(Exception):
    """The file is no Python that this interpreter can parse."""

    def __init__(self, message: str, line: int = 1, *, may_be_newer: bool = False) -> None:
        super().__init__(message)
        self.line, self.may_be_newer = line, may_be_newer


def source_bytes(path: Path) -> bytes:
    """Of a file that is too large, only as much as `parse` needs to refuse it."""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, LARGEST_SOURCE) + 1)


def _check_encoding(data: bytes) -> None:
    """Python's own message names neither the line nor the cause."""
    if problem := encoding_problem(data):
        raise UnreadableSource(problem.message, problem.line)


def parse(data: bytes) -> ast.Module:
    if len(data) > LARGEST_SOURCE:
        raise UnreadableSource(f"it is over the limit of {LARGEST_SOURCE // MB} MB")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(data)
    except SyntaxError as error:
        _check_encoding(data)
        line = error.lineno or 1
        raise UnreadableSource(f"line {line}: {error.msg}", line, may_be_newer=True) from error
    except (ValueError, RecursionError, MemoryError) as error:
        _check_encoding(data)
        cause = str(error) if isinstance(error, ValueError) else TOO_DEEP
        raise UnreadableSource(cause) from error


def parses(data: bytes) -> bool:
    try:
        parse(data)
    except UnreadableSource:
        return False
    return True


def inner_statements(node: ast.AST) -> list[ast.AST]:
    """What the blocks of a statement hold directly. `except` and `case` count as statements."""
    inner = []
    for name in _BLOCK_FIELDS[type(node)]:
        inner += getattr(node, name)
    return inner


def statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Every statement at any depth, without the cost of visiting expressions."""
    stack = list(reversed(body))
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(inner_statements(node))


def dotted(node: ast.AST | None) -> str:
    """`a.b.c` as it is written, or nothing if the node is no such chain."""
    rest = ""
    while type(node) is ast.Attribute:
        rest = f".{node.attr}{rest}"
        node = node.value
    return node.id + rest if type(node) is ast.Name else ""


def last_name(node: ast.AST | None) -> str:
    """`f` for `f`, `x.f`, `f()` and `x().f()`."""
    node = node.func if type(node) is ast.Call else node
    return node.attr if type(node) is ast.Attribute else getattr(node, "id", "")


def receiver(node: ast.AST | None) -> ast.expr | None:
    """`x` for `x.f()`."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.value if isinstance(function, ast.Attribute) else None


def keyword(call: ast.Call, name: str | None) -> ast.keyword | None:
    return next((each for each in call.keywords if each.arg == name), None)


def string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


class SourceFile:
    """The one model of a file. Each part of it is worked out, and imported, on first use.

    Offsets count UTF-8 bytes, as `ast` does, whatever the file's own encoding.
    """

    def __init__(
        self,
        path: str,
        content: bytes,
        vocabulary: "Vocabulary | None" = None,
        imported_gates: "ImportedGates | None" = None,
    ) -> None:
        self.path, self._vocabulary, self.imported_gates = path, vocabulary, imported_gates
        self.tree = parse(content)
        self._encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        self.data = content.removeprefix(codecs.BOM_UTF8)
        if not self._encoding.startswith("utf-8"):
            self.data = content.decode(self._encoding).encode()
        self._line_starts = [0, 0, *accumulate(map(len, self.data.splitlines(keepends=True)))]
        self.parents: dict[ast.AST, ast.AST] = {}
        self._searched: dict[str, bool] = {}
        self._nodes: dict[ast.AST, list[ast.AST]] = {}

    @cached_property
    def vocabulary(self) -> "Vocabulary":
        """The names of gates and devices. If none was given, those of the built-in backends."""
        from torchgraft.backends.vocabulary import built_in_vocabulary

        return self._vocabulary or built_in_vocabulary()

    @cached_property
    def definitions(self) -> "Definitions":
        """Its functions and classes, by name and by line."""
        from torchgraft.source.definitions import Definitions

        return Definitions(self.tree)

    @cached_property
    def scopes(self) -> "Scopes":
        """The names that each function binds and reads, and its direct callers."""
        from torchgraft.source.scopes import Scopes

        return Scopes(self)

    @cached_property
    def outline(self) -> "Outline":
        """Its tests, and all that each of them reaches. This reads every node of the file."""
        from torchgraft.source.outline import Outline

        return Outline(self)

    @cached_property
    def conditions(self) -> "Conditions":
        """Its gates, and the conditions that guard each node."""
        from torchgraft.source.cuda_conditions import Conditions

        return Conditions(self, self.outline)

    @cached_property
    def receivers(self) -> "Receivers":
        """Which of its objects may have a tensor's attributes without being one."""
        from torchgraft.source.receivers import Receivers

        return Receivers(self)

    @cached_property
    def flow(self) -> "Flow":
        """The device that each value of a function lives on."""
        from torchgraft.source.flow.interpreter import Flow

        return Flow(self)

    def encoded(self, data: bytes) -> bytes:
        """Edited `data`, as the file is saved."""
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
        """The file is searched once for each text, however many tests ask."""
        if text not in self._searched:
            self._searched[text] = text.encode() in self.data
        return self._searched[text]

    def line_start(self, line: int) -> int:
        return self._line_starts[min(line, len(self._line_starts) - 1)]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def start(self, node: Any) -> int:
        return int(self._line_starts[node.lineno] + node.col_offset)

    def end(self, node: Any) -> int:
        return int(self._line_starts[node.end_lineno] + node.end_col_offset)

    def between(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="surrogateescape")

    def text(self, node: ast.AST) -> str:
        return self.between(self.start(node), self.end(node))

    def excerpt(self, node: ast.AST) -> str:
        """Its start, on one line, for a message."""
        return " ".join(self.text(node).split())[:_LONGEST_EXCERPT]

    def first_line(self, node: Any) -> int:
        """A definition starts at its first decorator's `@`."""
        if decorators := getattr(node, "decorator_list", None):
            return self.line_at(self.data.rindex(b"@", 0, self.start(decorators[0])))
        return int(node.lineno)

    def indent(self, line: int) -> str:
        text = self.between(self.line_start(line), self.line_start(line + 1))
        return text[: len(text) - len(text.lstrip(" \t"))]

    def walk(self, root: ast.AST) -> list[ast.AST]:
        """All nodes under `root`, each after its parent, which it notes in `parents`."""
        nodes, parents = [root], self.parents
        for node in nodes:
            for name in _CHILD_FIELDS[type(node)]:
                value = getattr(node, name)
                if type(value) is list:
                    for child in value:
                        if isinstance(child, ast.AST):
                            parents[child] = node
                            nodes.append(child)
                elif isinstance(value, ast.AST):
                    parents[value] = node
                    nodes.append(value)
        return nodes

    def nodes(self, root: ast.AST) -> list[ast.AST]:
        """As `walk`, but each root is walked only once. Do not change the list."""
        if root not in self._nodes:
            self._nodes[root] = self.walk(root)
        return self._nodes[root]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while parent := self.parents.get(node):
            yield parent
            node = parent

    def function_of(self, node: ast.AST) -> Function | None:
        """The innermost function around `node`."""
        return next((each for each in self.ancestors(node) if isinstance(each, Function)), None)

    def is_operand(self, node: ast.AST) -> bool:
        """A comparison in its place would need brackets."""
        parent = self.parents.get(node)
        is_signed = isinstance(parent, ast.UnaryOp) and not isinstance(parent.op, ast.Not)
        return is_signed or isinstance(parent, ast.Compare | ast.BinOp | ast.Attribute)

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call that calls `node`."""
        parent = self.parents.get(node)
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    @cached_property
    def import_statements(self) -> list[Import]:
        return [node for node in statements(self.tree.body) if isinstance(node, Import)]

    @cached_property
    def imports(self) -> dict[str, str]:
        names = {}
        for node in self.import_statements:
            for alias in node.names:
                if isinstance(node, ast.ImportFrom):
                    module = f"{node.module}." if node.module else ""
                    names[bound_name(alias)] = f"{'.' * node.level}{module}{alias.name}"
                else:
                    names[bound_name(alias)] = alias.name if alias.asname else bound_name(alias)
        return names

    @cached_property
    def star_imports(self) -> list[str]:
        """The modules of `from module import *`, the last one first."""
        return [
            "." * node.level + node.module
            for node in reversed(self.import_statements)
            if isinstance(node, ast.ImportFrom) and node.module and node.names[0].name == "*"
        ]

    def qualified(self, node: ast.AST | None) -> str:
        """`torch.nn.Linear` for `nn.Linear`, after `from torch import nn`."""
        head, dot, rest = dotted(node).partition(".")
        return self.imports.get(head, head) + dot + rest
