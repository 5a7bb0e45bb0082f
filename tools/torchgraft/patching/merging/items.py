"""Cuts Python into nested items: statements, decorators, comments and the rows of long lists."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import DefinitionNode, Import, dotted, keyword, last_name, string

_ENDS_ROW = re.compile(rb"\s*,[ \t]*(#.*)?\s*")


def reindented(text: bytes, old: str, new: str) -> bytes:
    if old == new:
        return text
    lines = text.splitlines(keepends=True)
    return b"".join(new.encode() + x.removeprefix(old.encode()) if x.strip() else x for x in lines)


def row_key(node: ast.AST) -> str:
    """Returns the names by which a row is known, such as `OpInfo("sum", variant_test_name="x")`."""
    if isinstance(node, ast.keyword):
        return node.arg or ""
    if not isinstance(node, ast.Call) or not node.args:
        return ""
    variant = keyword(node, "variant_test_name")
    names = [
        string(node.args[0]) or dotted(node.args[0]),
        string(variant.value) if variant else None,
    ]
    if last_name(node) in ("xfail", "skip") and len(node.args) > 1:
        names[1] = string(node.args[1])
    return ":".join(filter(None, names))


def decorator_kind(node: ast.expr) -> str:
    """Returns a key that is equal for two versions of one decorator. Skips and parameters add up."""
    call = node if isinstance(node, ast.Call) else None
    kind = last_name(node)
    adds_up = re.search("(?i)skip|xfail|parametrize|patch", kind)
    return f"@{kind}({ast.unparse(call.args[0])})" if call and call.args and adds_up else f"@{kind}"


def assigned_name(node: ast.AST | None) -> str:
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return ""
    return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)


def _entry(key: ast.expr, value: ast.expr) -> ast.keyword:
    """Returns one node for a row of a dict, which `ast` lacks."""
    entry = ast.copy_location(ast.keyword(ast.unparse(key), value), key)
    entry.end_lineno, entry.end_col_offset = value.end_lineno, value.end_col_offset
    return entry


def rows_of(node: ast.AST) -> Sequence[ast.AST]:
    value = getattr(node, "value", None) if isinstance(node, ast.Assign | ast.AnnAssign) else None
    if isinstance(value, ast.Dict) and all(value.keys):
        return [
            _entry(key, item) for key, item in zip(value.keys, value.values, strict=True) if key
        ]
    return value.elts if isinstance(value, ast.List | ast.Tuple | ast.Set) else ()


class ItemKind(StrEnum):
    STATEMENT = "statement"
    DECORATOR = "decorator"
    ROW = "row"  # an entry of a long list or dict
    COMMENT = "comment"


@dataclass(eq=False)
class Item:
    """A statement, a decorator, a comment or a row of a list, which has its lines to itself."""

    file: SourceFile
    node: Any  # None for a comment
    kind: ItemKind
    first: int
    last: int
    blank_above: int

    def lines(self, first: int, last: int) -> bytes:
        return self.file.data[self.file.line_start(first) : self.file.line_start(last + 1)]

    @cached_property
    def text(self) -> bytes:
        text = self.lines(self.first, self.last)
        return text if text.endswith(b"\n") else text + self.file.newline.encode()

    @property
    def gap(self) -> bytes:
        return self.lines(self.first - self.blank_above, self.first - 1)

    @property
    def indent(self) -> str:
        return self.file.indent(self.first)

    @cached_property
    def meaning(self) -> str:
        """A text that is equal for two items which differ only in their layout."""
        return ast.dump(self.node) if self.node else repr(self.text.strip())

    @cached_property
    def name(self) -> str:
        """What makes it the same item after a change, if anything does."""
        node = self.node
        if isinstance(node, DefinitionNode):
            return f"def {node.name}"
        if isinstance(node, ast.ImportFrom):
            return f"from {'.' * node.level}{node.module}"
        if isinstance(node, ast.If) and "__main__" in self.file.text(node.test):
            return "__main__"
        if self.kind == ItemKind.ROW:
            return row_key(node) and f"row {row_key(node)}"
        if (assigned := assigned_name(node)) and not self.is_in_function:
            return f"set {assigned}"
        return ""

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, Import)

    @property
    def is_in_function(self) -> bool:
        around = self.file.definitions.at(self.first)
        return bool(around and not around.is_class and around.node is not self.node)

    @property
    def is_outer_definition(self) -> bool:
        return isinstance(self.node, DefinitionNode) and not self.is_in_function

    def _blocks(self) -> Iterator[tuple[ItemKind, Sequence[ast.AST]]]:
        node = self.node
        if rows := rows_of(node):
            yield ItemKind.ROW, rows
        elif isinstance(node, ast.stmt):
            handlers = [handler.body for handler in getattr(node, "handlers", ())]
            rest = [getattr(node, name, []) for name in ("orelse", "finalbody")]
            blocks = (getattr(node, "body", []), *handlers, *rest)
            yield from ((ItemKind.STATEMENT, block) for block in blocks if block)

    def parts(self) -> "list[bytes | list[Item]] | None":
        """Returns lists of inner items, and the lines between them. None if it does not divide by lines."""
        parts: list[bytes | list[Item]] = []
        done = self.first - 1
        if isinstance(self.node, DefinitionNode):
            done = self.node.lineno - 1
            decorators = items_of(
                self.file, self.node.decorator_list, ItemKind.DECORATOR, self.first, done
            )
            if decorators is None:
                return None
            parts.append(decorators)
        for kind, block in self._blocks():
            start = self.file.first_line(block[0])
            while start - 1 > done and self.lines(start - 1, start - 1).strip()[:1] in (b"", b"#"):
                start -= 1
            end = int(block[-1].end_lineno)  # type: ignore[attr-defined]
            inner = items_of(self.file, block, kind, start, end)
            if inner is None or start <= done:
                return None
            parts += [self.lines(done + 1, start - 1), inner]
            done = end
        return [*parts, self.lines(done + 1, self.last)] if len(parts) > 1 else None


def _stands_alone(file: SourceFile, node: ast.AST, kind: ItemKind) -> bool:
    before = file.data[file.line_start(file.line_of(node)) : file.start(node)].strip()
    after = file.data[file.end(node) : file.line_start(file.line_at(file.end(node) - 1) + 1)]
    if kind == ItemKind.ROW:
        return not before and bool(_ENDS_ROW.fullmatch(after))
    opening = b"@" if kind == ItemKind.DECORATOR else b""
    return before == opening and after.strip(b" \t\r\n;")[:1] in (b"", b"#")


def items_of(
    file: SourceFile, nodes: Sequence[Any], kind: ItemKind, first: int, last: int
) -> list[Item] | None:
    """Returns the nodes, and each comment line around them, within these lines."""
    items: list[Item] = []
    line = first
    for node in [*nodes, None]:
        start, blank = file.first_line(node) if node else last + 1, 0
        if node and (start < line or not _stands_alone(file, node, kind)):
            return None
        for number in range(line, start):
            text = file.data[file.line_start(number) : file.line_start(number + 1)].strip()
            if text and not text.startswith(b"#"):
                return None
            if text:
                items.append(Item(file, None, ItemKind.COMMENT, number, number, blank))
            blank = 0 if text else blank + 1
        if node:
            items.append(Item(file, node, kind, start, node.end_lineno, blank))
            line = node.end_lineno + 1
    return items


def file_items(file: SourceFile) -> list[Item] | None:
    return items_of(file, file.tree.body, ItemKind.STATEMENT, 1, file.line_at(len(file.data)))
