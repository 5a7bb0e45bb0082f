"""Finds what an imported name is: a flag of upstream's, or a definition of a file beside this one."""

from typing import Any

from torchgraft.review.behaviour.functions import run_definitions
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.values import Imported, Scope
from torchgraft.source.file import SourceFile
from torchgraft.source.source_tree import module_splits
from torchgraft.source.syntax import Function
from torchgraft.upstream.added_modules import added_text

_LARGEST = 150_000  # to parse a larger file for one name takes longer than the rest of a review


def _added_globals(state: State, module: str) -> Scope:
    """Returns the variables of a module that `adapt` adds. Its decorators are known by their names."""
    loaded = state.effects.files
    if module not in loaded:
        file = SourceFile(f"{module}.py", added_text(module).encode(), state.file.vocabulary)
        loaded[module] = Scope(file, {"__name__": module})
        plain = [each for each in file.tree.body if not isinstance(each, Function)]
        run_definitions(state, plain, loaded[module])
    return loaded[module]


def _globals_of(state: State, module: str) -> Scope | None:
    if added_text(module):
        return _added_globals(state, module)
    tree, loaded = state.tree, state.effects.files
    path = tree.locate(state.file.path, module) if tree else None
    if not (tree and path) or path.startswith("torch/") or path == state.file.path:
        return None
    if path not in loaded and tree.size(path) < _LARGEST and (file := tree.file(path)):
        loaded[path] = Scope(file, {"__name__": module})
        run_definitions(state, file.tree.body, loaded[path])
    return loaded.get(path)


def resolved(state: State, value: Any) -> Any:
    """Returns the value of an imported name if that is known. Any other value stays as it is."""
    if not isinstance(value, Imported):
        return value
    flag = state.names.flag(value.name)
    if not isinstance(flag, Imported) or value.name.startswith("torch"):
        return flag
    for module, name in module_splits(value.name):
        if (scope := _globals_of(state, module)) and name in scope.names:
            found = scope.names[name]
            return state.names.flag(found.name) if isinstance(found, Imported) else found
    return value
