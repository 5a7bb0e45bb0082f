"""What an object of one of the file's own classes has under a name."""

import ast
from typing import Any

from torchgraft.source.file import dotted
from torchgraft.source.flow.values import Closure, Instance, Scope, Tensor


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


def member(instance: Instance, name: str) -> Any:
    if name in instance.attributes:
        return instance.attributes[name]
    if instance.definition and (scope := instance.scope):
        for node in (n for each in lineage(instance.definition, scope) for n in each.body):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return Closure(node, scope, instance)
    if name == "weight" and instance.has_weights and instance.is_module:
        return Tensor(instance.place, instance.origin, 1, is_state=True)
    return None
