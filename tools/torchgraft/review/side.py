"""One version of the file under review: before the change, or after it."""

import ast
import re
from bisect import bisect_left
from functools import cached_property
from typing import TypeVar

from torchgraft.review.behaviour.flow import Flow
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function

Node = TypeVar("Node", bound=ast.AST)


class Side:
    """One version of a file.

    `changed` has the numbers of the lines that the other version lacks. None stands for all.
    """

    def __init__(self, file: SourceFile, changed: set[int] | None) -> None:
        self.file = file
        self.changed = changed
        self.flow = Flow(file)

    @property
    def functions(self) -> dict[str, Function]:
        """The outer functions and the methods, by dotted name."""
        return self.file.definitions.functions

    @property
    def classes(self) -> dict[str, ast.ClassDef]:
        """The outer classes, by dotted name."""
        return self.file.definitions.classes

    def function_around(self, node: ast.AST) -> Function | None:
        """Returns the method or the outer function that holds a node."""
        return self.functions.get(self.file.definitions.function_at(self.file.line_of(node)) or "")

    def nodes(self, root: ast.AST) -> list[ast.AST]:
        """Returns `root` and every node inside it."""
        return self.file.nodes(root)

    def find(self, kind: type[Node], root: ast.AST) -> list[Node]:
        """Returns the nodes of one kind inside `root`."""
        return [node for node in self.nodes(root) if isinstance(node, kind)]

    def find_changed(self, kind: type[Node], root: ast.AST) -> list[Node]:
        """Returns the nodes of one kind inside `root` that have a changed line."""
        return list(filter(self.touches, self.find(kind, root)))

    def is_on_accelerator(self, function: Function, value: ast.AST) -> bool | None:
        """Whether a value lives on an accelerator, or names one. None if that is not certain."""
        place = self.flow.place_of(function, value)
        return place.type != "cpu" if place else None

    def touches(self, node: ast.AST) -> bool:
        """Whether the node has a changed line."""
        if self.changed is None:
            return True
        last_line = getattr(node, "end_lineno", None)
        if not last_line:
            return False
        return not self.changed.isdisjoint(range(self.file.first_line(node), last_line + 1))

    def line_text(self, line: int) -> str:
        return self.file.between(self.file.line_start(line), self.file.line_start(line + 1))

    @cached_property
    def _comments(self) -> list[bytes]:
        return sorted(re.findall(rb"#\s*(?=(.*))", self.file.data))

    def comments_starting(self, text: bytes) -> int:
        """Counts the comments that start with this text."""
        return bisect_left(self._comments, text + b"\xff") - bisect_left(self._comments, text)

    @cached_property
    def changed_text(self) -> str:
        if self.changed is None:
            return self.file.between(0, len(self.file.data))
        return "".join(map(self.line_text, sorted(self.changed)))

    @cached_property
    def changed_statements(self) -> list[ast.stmt]:
        """The changed statements of the module and of its classes. No untouched method is walked."""
        statements: list[ast.stmt] = []
        for node in filter(self.touches, self.file.tree.body):
            if isinstance(node, ast.ClassDef):
                self.file.parents.update(dict.fromkeys(node.body, node))
                statements += filter(self.touches, node.body)
            else:
                statements.append(node)
        return statements

    @cached_property
    def changed_nodes(self) -> list[ast.AST]:
        """The nodes that have a changed line."""
        nodes = (node for root in self.changed_statements for node in self.nodes(root))
        # The positions of nodes inside f-strings are unreliable.
        return [
            node
            for node in nodes
            if self.touches(node)
            and not isinstance(self.file.parents.get(node), ast.FormattedValue)
        ]

    @cached_property
    def changed_calls(self) -> list[ast.Call]:
        return [node for node in self.changed_nodes if isinstance(node, ast.Call)]
