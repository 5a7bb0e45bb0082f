"""Binds a value to the target of an assignment or of a loop."""

import ast
from functools import reduce
from typing import Any

from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour import layers
from torchgraft.review.behaviour.members import class_members
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Class,
    Imported,
    Object,
    Scope,
    Tensor,
    joined,
)


def _bind_attribute(state: State, target: ast.Attribute, value: Any, scope: Scope) -> None:
    holder, name = state.value(target.value, scope), target.attr
    lasting = UNKNOWN if state.maybe else value
    if isinstance(holder, Object):
        layers.set_attribute(state, holder, name, value)
    elif isinstance(holder, Class):
        class_members(state, holder)[name] = lasting
    elif isinstance(holder, Tensor) and name == "data":  # this may move it
        bind(state, target.value, UNKNOWN, scope)
    elif isinstance(holder, Imported):
        state.replaced[f"{holder.name}.{name}"] = lasting
        is_switch = holder.name.startswith("torch.backends.cud") and "tf32" in name
        if is_switch and not state.names.has(CUDA):
            state.note(EventKind.CUDA_SWITCH, target)


def bind(state: State, target: ast.AST, value: Any, scope: Scope) -> None:
    if isinstance(target, ast.Name):
        scope.names[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        fits = isinstance(value, list | tuple) and len(value) == len(target.elts)
        for number, each in enumerate(target.elts):
            bind(state, each, value[number] if fits else UNKNOWN, scope)
    elif isinstance(target, ast.Starred):
        bind(state, target.value, UNKNOWN, scope)
    elif isinstance(target, ast.Attribute):
        _bind_attribute(state, target, value, scope)
    elif isinstance(target, ast.Subscript):
        holder = state.value(target.value, scope)
        if isinstance(holder, list):
            holder[:] = [UNKNOWN]
        elif isinstance(holder, dict):
            holder.update(dict.fromkeys([*holder, UNKNOWN], UNKNOWN))
        else:
            layers.forget_devices(state, [holder], target)


def any_item(state: State, items: Any, node: ast.AST) -> Any:
    """Returns what is known of every item that a loop gets."""
    if isinstance(items, Tensor):
        return items.derived()
    if not (isinstance(items, list | tuple) and items):
        return UNKNOWN
    common = reduce(joined, items)
    if common is UNKNOWN:  # the loop may move each of them
        layers.forget_devices(state, items, node)
    return common
