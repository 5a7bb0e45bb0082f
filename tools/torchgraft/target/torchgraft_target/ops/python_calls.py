"""Makes a `Call` of any Python function, so that it can be varied like a call of an ATen op."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .calls import Call, Op, Operand, OpParameter
from .judge.inputs import rebuilt
from .varying.overloads import has_out, overloads_of

_ORDINALS = ("input", "other")


@dataclass(frozen=True)
class PythonOp(Op):
    """Its `name` is that of the ATen op behind it, if there is one."""

    given: frozenset[str] = frozenset()  # the parameters that are passed even at their defaults

    def passed(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the positional arguments and the keywords."""
        pairs = self.paired(arguments)
        keywords = {
            each.name: value
            for each, value in pairs
            if each.is_keyword and (each.name in self.given or value is not each.default)
        }
        return [value for each, value in pairs if not each.is_keyword], keywords

    def __call__(self, arguments: Sequence[Any]) -> Any:
        positional, keywords = self.passed(arguments)
        return self.function(*positional, **keywords)


def _parameter(name: str, default: Any = inspect.Parameter.empty) -> OpParameter:
    has_default = default is not inspect.Parameter.empty
    return OpParameter(name, "", False, False, has_default, default if has_default else None)


def _from_signature(function: Callable[..., Any]) -> list[OpParameter]:
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is written in C++
        return []
    named = (each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return [_parameter(each.name, each.default) for each in named]


def _from_schema(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """Returns the parameters of the overload that takes these arguments."""
    if not (ops := overloads_of(name)):
        return []
    try:
        overload = torch._C._jit_resolve_packet(f"aten::{name}", *arguments, **keywords)
    except (RuntimeError, TypeError):  # Python takes more, such as a number for a list
        fitting = (
            op for op in ops if sum(not p.is_keyword for p in op.parameters) >= len(arguments)
        )
        overload = next((op.overload for op in fitting if not has_out(op)), "")
    return next((list(op.parameters) for op in ops if op.overload == overload), [])


def call_of(
    function: Callable[..., Any],
    name: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    wrapped: Any = None,
) -> Call:
    """Returns the call, with CPU tensors standing for tensors on the device.

    The names and defaults of its parameters are the function's own. If it does not tell them,
    they are those of the function that it has `wrapped`, or of the ATen op `name`.
    """
    known = _from_signature(function)
    if len(known) < len(arguments) or not any(each.has_default for each in known):
        others = _from_signature(wrapped) or _from_schema(name, arguments, keywords)
        known = max(others, known, key=len)
    for place in range(len(known), len(arguments)):
        known.append(_parameter(_ORDINALS[place] if place < 2 else f"argument{place + 1}"))
    positional = [replace(each, is_keyword=False) for each in known[: len(arguments)]]
    rest = {each.name: each for each in known[len(arguments) :] if each.has_default}
    rest |= {key: _parameter(key) for key in keywords if key not in rest}
    parameters = (*positional, *(replace(each, is_keyword=True) for each in rest.values()))
    values = [*arguments, *(keywords.get(key, each.default) for key, each in rest.items())]
    operands: dict[int, Operand] = {}

    def captured(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return tuple(value) if isinstance(value, torch.Size) else value
        return operands.setdefault(id(value), Operand(value.detach(), True, value.requires_grad))

    op = PythonOp(name, "", function, parameters, frozenset(keywords))
    return Call(op, rebuilt(values, captured))
