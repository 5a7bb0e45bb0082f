"""Finds what an imported name is, in a file beside this one or in one of torch's test helpers."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from torchgraft.review.behaviour.calls import ABSENT
from torchgraft.review.behaviour.functions import run_definitions
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import Trace
from torchgraft.review.behaviour.values import UNKNOWN, Class, Closure, Imported, Scope, is_known
from torchgraft.source.file import SourceFile
from torchgraft.source.source_tree import HELPERS, module_splits
from torchgraft.source.syntax import DefinitionNode, Import, bound_name, dotted, own_statements

# To parse a larger file for one name takes longer than the rest of a review.
_LARGEST, _LARGEST_HELPER = 150_000, 300_000


def _bound_by(statement: ast.AST) -> list[str]:
    if isinstance(statement, DefinitionNode):
        return [statement.name]
    if isinstance(statement, Import):
        return list(map(bound_name, statement.names))
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    return [dotted(part) for target in targets for part in getattr(target, "elts", [target])]


@lru_cache(maxsize=64)
def _bindings(helper: SourceFile) -> dict[str, Sequence[ast.stmt]]:
    """Returns the outer statements that may bind each of a file's global names."""
    found: dict[str, list[ast.stmt]] = {}
    for outer in helper.tree.body:
        for name in {name for each in own_statements([outer]) for name in _bound_by(each)}:
            found.setdefault(name, []).append(outer)
    return dict(found)


def _globals_of(state: State, module: str) -> Scope | None:
    """Imports a module. torch's helpers are long, so of them only what is read is run."""
    tree, loaded = state.tree, state.effects.files
    path = tree.locate(state.file.path, module) if tree else None
    if not (tree and path) or path == state.file.path or path in loaded:
        return loaded.get(path or "")
    is_helper = module.startswith(HELPERS)
    file = (
        tree.file(path) if tree.size(path) < (_LARGEST_HELPER if is_helper else _LARGEST) else None
    )
    if file:
        unrun = dict(_bindings(file)) if is_helper else {}
        loaded[path] = Scope(file, {"__name__": module}, unrun=unrun)
        run_definitions(state, () if is_helper else file.tree.body, loaded[path])
    return loaded.get(path)


def value_in(state: State, holder: Scope, name: str) -> Any:
    """Returns the value of a name that the scope has, and first runs what binds it if that is due."""
    if statements := holder.unrun.pop(name, None):
        own = Scope(holder.file, {}, holder)
        run_definitions(replace(state, trace=Trace(), stack=[]), statements, own)
        value = own.names.get(name, UNKNOWN)
        # The source does not say which modes are off in a plain run, or what a card can do.
        is_open = not (is_known(value) or isinstance(value, Closure | Class))
        usual = state.names.flag(f"{holder.names['__name__']}.{name}") if is_open else value
        holder.names[name] = value if isinstance(usual, Imported) else usual
    return holder.names[name]


def definition(state: State, imported: Imported) -> Any:
    """Returns what the source that is at hand makes of an imported name, or else ABSENT."""
    is_of_torch = imported.name.partition(".")[0] == "torch"
    # A vendor's module may have rewritten torch's helpers.
    if is_of_torch and (state.names.has_vendors_helpers or not imported.name.startswith(HELPERS)):
        return ABSENT
    for module, name in module_splits(imported.name):
        if (scope := _globals_of(state, module)) and scope.holder(name):
            found = value_in(state, scope, name)
            is_passed_on = isinstance(found, Imported) and found != imported
            further = definition(state, found) if is_passed_on and is_of_torch else ABSENT
            return found if further is ABSENT else further
    return ABSENT


def resolved(state: State, value: Any) -> Any:
    """Returns the value of an imported name if that is known. Any other value stays as it is.

    torch's functions and classes keep their names, by which much is known of them.
    """
    if not isinstance(value, Imported):
        return value
    usual = state.names.flag(value.name)
    if value.name.startswith("torch"):
        values = state.effects.values_of_torch
        if value.name not in values:
            found = definition(state, value)
            values[value.name] = found if is_known(found) and found is not None else usual
        return values[value.name]
    if not isinstance(usual, Imported) or (found := definition(state, value)) is ABSENT:
        return usual
    if not isinstance(found, Imported):
        return found
    return (
        resolved(state, found) if found.name.startswith("torch") else state.names.flag(found.name)
    )
