"""What an object of one of the file's own classes has under a name."""

import ast
from typing import Any
from weakref import WeakKeyDictionary

from torchgraft.source.flow.values import Closure, Instance, Scope, Tensor
from torchgraft.source.syntax import dotted

_METHODS: WeakKeyDictionary[ast.ClassDef, dict[str, ast.FunctionDef]] = WeakKeyDictionary()


def lineage(definition: ast.ClassDef, scope: Scope) -> list[ast.ClassDef]:
    """The class, and those of its bases that the file defines."""
    found = [definition]
    for each in found:
        for name in map(dotted, each.bases):
            base = holder.names[name] if (holder := scope.holder(name)) else None
            if (
                isinstance(base, Closure)
                and isinstance(base.definition, ast.ClassDef)
                and base.definition not in found
            ):
                found.append(base.definition)
    return found


def _methods(definition: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    if definition not in _METHODS:
        methods = (node for node in reversed(definition.body) if isinstance(node, ast.FunctionDef))
        _METHODS[definition] = {node.name: node for node in methods}
    return _METHODS[definition]


def member(instance: Instance, name: str) -> Any:
    if name in instance.attributes:
        return instance.attributes[name]
    if instance.definition and (scope := instance.scope):
        for each in lineage(instance.definition, scope):
            if node := _methods(each).get(name):
                return Closure(node, scope, instance)
    if name == "weight" and instance.has_weights and instance.is_module:
        return Tensor(instance.place, instance.origin, 1, is_state=True)
    return None
