"""Finds the functions and classes of a file. Only statements are read, so it is quick."""

import ast
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torchgraft.source.syntax import (
    DefinitionNode,
    Function,
    dotted,
    is_test_function,
    own_statements,
)


@dataclass(eq=False)
class Definition:
    """A function or a class."""

    node: DefinitionNode
    name: str  # such as `TestA.test_a`
    # The class or function that it is in. As a node, or each tree would wait for the collector.
    outer_node: DefinitionNode | None = field(repr=False)

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    @property
    def is_test(self) -> bool:
        return is_test_function(self.node)

    @property
    def first_line(self) -> int:
        """Its first decorator's line, if it has one."""
        return min(each.lineno for each in (self.node, *self.node.decorator_list))

    @property
    def last_line(self) -> int:
        return self.node.end_lineno or self.node.lineno

    @cached_property
    def members(self) -> list["Definition"]:
        """A class's methods and inner classes, or the definitions inside a function."""
        return _defined_in(self.node.body, self)

    @property
    def tests(self) -> list["Definition"]:
        """A class's own test methods."""
        return [member for member in self.members if member.is_test]


def _defined_in(body: Sequence[ast.stmt], owner: Definition | None) -> list[Definition]:
    prefix = f"{owner.name}." if owner else ""
    nodes = (node for node in own_statements(body) if isinstance(node, DefinitionNode))
    return [Definition(node, prefix + node.name, owner.node if owner else None) for node in nodes]


def _with_members(found: Sequence[Definition], *, local: bool) -> Iterator[Definition]:
    for each in found:
        yield each
        if local or each.is_class:
            yield from _with_members(each.members, local=local)


class Definitions:
    """A file's functions and classes. Every list is in the file's order, outer before inner."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self.top_level = _defined_in(tree.body, None)

    @cached_property
    def outer(self) -> list[Definition]:
        """Classes, functions and methods, but nothing that is defined inside a function."""
        return list(_with_members(self.top_level, local=False))

    @cached_property
    def everything(self) -> list[Definition]:
        """All definitions, with those inside functions."""
        return list(_with_members(self.top_level, local=True))

    @cached_property
    def tests(self) -> list[Definition]:
        """Each test function once, where it is written. `Outline.tests` has the inherited ones too."""
        return [each for each in self.outer if each.is_test]

    @cached_property
    def functions(self) -> dict[str, Function]:
        """Outer functions and methods. A name that is defined twice is left out, as it is unclear."""
        found = [(each.name, each.node) for each in self.outer if isinstance(each.node, Function)]
        counts = Counter(name for name, _ in found)
        return {name: node for name, node in found if counts[name] == 1}

    @cached_property
    def classes(self) -> dict[str, ast.ClassDef]:
        """Outer classes. If two have one name, this has the later one."""
        return {each.name: each.node for each in self.outer if isinstance(each.node, ast.ClassDef)}

    @cached_property
    def _outer_by_node(self) -> dict[ast.AST, Definition]:
        return {each.node: each for each in self.outer}

    @cached_property
    def _all_by_node(self) -> dict[ast.AST, Definition]:
        return {each.node: each for each in self.everything}

    def of(self, node: DefinitionNode) -> Definition:
        return self._outer_by_node.get(node) or self._all_by_node[node]

    def class_of(self, node: DefinitionNode) -> ast.ClassDef | None:
        """Returns the class that a method belongs to."""
        outer = self.of(node).outer_node
        return outer if isinstance(outer, ast.ClassDef) else None

    @cached_property
    def _first_lines(self) -> list[int]:
        return [each.first_line for each in self.outer]

    def at(self, line: int) -> Definition | None:
        """Returns the method, outer function or class that holds a line."""
        count = bisect_right(self._first_lines, line)
        found = self.outer[count - 1] if count else None
        while found and found.last_line < line:
            found = self.of(found.outer_node) if found.outer_node else None
        return found

    def function_at(self, line: int) -> str | None:
        """Returns the dotted name of the method or outer function that holds a line."""
        found = self.at(line)
        return found.name if found and not found.is_class else None

    @cached_property
    def _by_name(self) -> dict[str, list[Definition]]:
        found: dict[str, list[Definition]] = {}
        for each in self.outer:
            found.setdefault(each.name, []).append(each)
        return found

    def named(self, name: str, above: int | None = None) -> Definition | None:
        """Returns the last outer definition with this dotted name, or the last one above a line."""
        candidates = reversed(self._by_name.get(name, ()))
        return next((each for each in candidates if not above or each.node.lineno < above), None)

    def bases(self, node: ast.ClassDef) -> list[Definition]:
        """Returns those of a class's direct bases that the file defines."""
        found = (self.named(dotted(base), above=node.lineno) for base in node.bases)
        return [each for each in found if each and each.is_class]

    def outer_statements(self) -> Iterator[tuple[Definition | None, ast.AST]]:
        """Yields each statement that is in no function, after the class that it is in."""
        for statement in own_statements(self._tree.body):
            yield None, statement
        for each in self.outer:
            if each.is_class:
                yield from ((each, statement) for statement in own_statements(each.node.body))
