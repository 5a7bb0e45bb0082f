"""Infers the classes of the values whose methods a test calls, as far as its source shows them."""

import ast
import re
from collections.abc import Iterator
from functools import cache

from torchgraft.source.file import SourceFile
from torchgraft.source.name_lists import name_lists
from torchgraft.source.syntax import dotted, last_name
from torchgraft.source.units import Unit

_DEEPEST = 6
_NAMES = name_lists(__file__)


@cache
def _given_by(name: str) -> set[str]:
    """Returns the classes of what a function of this name returns, or an attribute holds."""
    return {kind for kind, names in _NAMES["given_by"].items() if name in names}


def _bindings(units: list[Unit]) -> dict[str, list[ast.expr]]:
    """Returns what each variable or `self.name` is given, or is annotated as."""
    found: dict[str, list[ast.expr]] = {}
    for node in (node for unit in units for node in unit.nodes):
        if isinstance(node, ast.Assign):
            found.setdefault(dotted(node.targets[0]), []).append(node.value)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            found.setdefault(dotted(node.optional_vars), []).append(node.context_expr)
        elif isinstance(node, ast.arg) and node.annotation:
            found.setdefault(node.arg, []).append(ast.Call(node.annotation, [], []))
        elif isinstance(node, ast.For | ast.comprehension) and last_name(node.iter) == "nodes":
            found.setdefault(dotted(node.target), []).append(ast.Name("node"))
    return found


class ReceiverTypes:
    def __init__(self, file: SourceFile, unit: Unit) -> None:
        fixtures = unit.owner.members.get("setUp", []) if unit.owner else []
        self._file, self._bound = file, _bindings([unit, *fixtures])
        local = (node for node in unit.nodes if isinstance(node, ast.ClassDef))
        self._classes = {c.name: c for c in (*(c.node for c in file.outline.classes), *local)}
        self._known: dict[str, set[str]] = {}

    def _of_class(self, name: ast.expr, depth: int) -> Iterator[str]:
        if own := self._classes.get(dotted(name)):
            for base in own.bases if depth < _DEEPEST else ():
                yield from self._of_class(base, depth + 1)
        elif re.match(r"torch.*\._*[A-Z]\w*$", full := self._file.qualified(name)):
            yield full.rpartition(".")[2]
            yield from (base for base, part in _NAMES["bases"].items() if re.search(part, full))

    def _of_call(self, call: ast.Call, depth: int) -> set[str]:
        callee = call.func.func if isinstance(call.func, ast.Call) else call.func
        if isinstance(callee, ast.Attribute) and callee.attr in _NAMES["returns_itself"]:
            return self.of(callee.value, depth + 1)
        if last_name(callee) == "deepcopy" and call.args:
            return self.of(call.args[0], depth + 1)
        return {*self._of_class(callee, depth), *_given_by(last_name(callee))}

    def of(self, value: ast.expr, depth: int = 0) -> set[str]:
        """Returns the names of a value's class, and of that class's known bases."""
        if isinstance(value, ast.Call):
            return self._of_call(value, depth) if depth < _DEEPEST else set()
        if not isinstance(value, ast.Name | ast.Attribute):
            return set()
        if (name := dotted(value) or last_name(value)) not in self._known:
            self._known[name] = set()  # a variable may be given its own method's result
            given = {
                kind for each in self._bound.get(name, ()) for kind in self.of(each, depth + 1)
            }
            held = _given_by(value.attr) if isinstance(value, ast.Attribute) else ()
            named = (
                kind
                for kind, words in _NAMES["variables"].items()
                if re.search(words, last_name(value))
            )
            self._known[name] = given or set(held) or set(named)
        return self._known[name]
