"""Finds the names that a piece of code binds and reads, and what runs when a file is imported."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.syntax import DefinitionNode, Function, Import, bound_name, dotted, last_name

# What tests call the test case, in a method or in a helper that is given it.
_SELVES = {"self", "cls", "super", "test_case", "test", "testcase", "__class__"}
_ALWAYS_DEFINED = {
    *dir(builtins),
    *("__file__", "__path__", "__builtins__", "__annotations__", "__class__"),
}
_DEFINITION_TYPES = frozenset(get_args(DefinitionNode))
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(slots=True)
class NameUse:
    """The names in a piece of code, with all that is nested in it."""

    read: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)  # parameters too
    defined: set[str] = field(default_factory=set)  # inner functions and classes
    attributes: set[str] = field(default_factory=set)
    own_attributes: set[str] = field(default_factory=set)  # those of `self`
    assigned_attributes: list[ast.Attribute] = field(default_factory=list)
    declared_global: set[str] = field(default_factory=set)


def _name_use(nodes: Sequence[Any]) -> NameUse:
    use = NameUse()
    for node in nodes:
        kind = type(node)  # for every node of a file, so `isinstance` would be felt
        if kind is ast.Name:
            (use.read if type(node.ctx) is ast.Load else use.assigned).add(node.id)
        elif kind is ast.Attribute:
            use.attributes.add(node.attr)
            if last_name(node.value) in _SELVES:
                use.own_attributes.add(node.attr)
            if type(node.ctx) is ast.Store:
                use.assigned_attributes.append(node)
        elif kind is ast.arg:
            use.assigned.add(node.arg)
        elif kind in _DEFINITION_TYPES and node is not nodes[0]:
            use.defined.add(node.name)
        elif kind is ast.Global:
            use.declared_global.update(node.names)
    return use


def _symbol_tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _symbol_tables(child)


def undefined_names(source: bytes) -> set[str]:
    """Returns global names that are read and never bound. It needs no syntax tree. Raises SyntaxError."""
    with warnings.catch_warnings(action="ignore"):
        top = symtable.symtable(source.decode(errors="replace"), "<merged>", "exec")
    read, bound = set(), set()
    for scope in _symbol_tables(top):
        for name in scope.get_identifiers():
            # Not `lookup`, which searches all inner scopes for each name.
            symbol = symtable.Symbol(name, scope._table.symbols[name])  # type: ignore[attr-defined]
            if scope is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(name)
                elif symbol.is_referenced():
                    read.add(name)
    return read - bound - _ALWAYS_DEFINED


def own_nodes(body: Sequence[ast.AST], *, comprehensions: bool = True) -> Iterator[ast.AST]:
    """Yields all nodes of one scope, in order. A definition or a lambda is given, but not its inside."""
    stack = list(reversed(body))
    while stack:
        node = stack.pop()
        yield node
        is_scope = isinstance(node, DefinitionNode | ast.Lambda)
        if not is_scope and (comprehensions or not isinstance(node, _Comprehension)):
            stack += reversed(list(ast.iter_child_nodes(node)))


def own_names(function: Function) -> list[ast.Name]:
    """Returns each use of a name in the function's own scope, in order."""
    nodes = own_nodes(function.body, comprehensions=False)
    return [node for node in nodes if isinstance(node, ast.Name)]


def parameters(function: Function | ast.Lambda) -> list[str]:
    spec = function.args
    given = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [each.arg for each in given if each]


class Scopes:
    """The names that each part of a file uses. Reach it as `SourceFile.scopes`."""

    def __init__(self, file: ParsedFile) -> None:
        self._file = file
        self._uses: dict[ast.AST, NameUse] = {}

    def names_in(self, node: ast.AST) -> NameUse:
        if node not in self._uses:
            self._uses[node] = _name_use(self._file.nodes(node))
        return self._uses[node]

    @cached_property
    def undefined(self) -> frozenset[str]:
        """Global names that are read and never bound. Raises SyntaxError."""
        return frozenset(undefined_names(self._file.data))

    @cached_property
    def last_bindings(self) -> dict[str, Import | ast.Assign]:
        """For each global name, the last import or assignment that always runs."""
        found: dict[str, Import | ast.Assign] = {}
        for node in self._file.tree.body:
            if isinstance(node, Import):
                found.update(dict.fromkeys(map(bound_name, node.names), node))
            elif isinstance(node, ast.Assign):
                found.update(dict.fromkeys(map(dotted, node.targets), node))
        return found

    def on_import(self) -> Iterator[ast.AST]:
        """Yields the module's own nodes, and those of the file's functions that the module calls."""
        seen = set()
        for node in own_nodes(self._file.tree.body):
            yield node
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                called = self._file.definitions.named(node.func.id)
                if called and not called.is_class and called not in seen:
                    seen.add(called)
                    yield from own_nodes(called.node.body)

    def callers(self, names: Collection[str]) -> list[str]:
        """Returns the dotted names of the functions that use one of these names, or attributes, directly.

        `Outline.reach` follows calls to any depth, but it must read the whole file.
        """
        if not names:
            return []
        file = self._file
        spelt = re.compile(b"|".join(re.escape(name.encode()) for name in names))
        found = []
        for name, node in file.definitions.functions.items():
            # The text rules most functions out, far sooner than a walk would.
            if spelt.search(file.data, file.line_start(file.first_line(node)), file.end(node)):
                use = self.names_in(node)
                if not (use.read.isdisjoint(names) and use.attributes.isdisjoint(names)):
                    found.append(name)
        return found
