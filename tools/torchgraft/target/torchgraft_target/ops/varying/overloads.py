"""Turns a call into calls of its op's other overloads: with `out=`, in place, or with numbers."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from ..calls import Call, Op, Operand, OpParameter, find_op
from ..judge.inputs import tensors_in
from .editing import cpu_outcome, is_integers, is_number, names_dimension, outputs_of, with_tensors

_UNFIT = object()


@functools.cache
def overloads_of(name: str) -> tuple[Op, ...]:
    """Returns those that a backend can implement, without the forms for named dimensions."""
    found = []
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
        full_name = ".".join(filter(None, (schema.name, schema.overload_name)))
        by_name = any(
            "str" in str(each.type) and (names_dimension(each.name) or each.name == "names")
            for each in schema.arguments
        )
        if torch._C._dispatch_has_kernel(full_name) and not by_name:
            found.append(find_op(schema.name, schema.overload_name))
    return tuple(found)


def is_in_place(op: Op) -> bool:
    return op.name.endswith("_") and not op.name.endswith("__")


def has_out(op: Op) -> bool:
    return any(each.is_keyword and each.is_written for each in op.parameters)


def family_named(name: str) -> tuple[Op, ...]:
    """Returns the overloads of an op, and those of its form that works in place."""
    return (*overloads_of(name), *overloads_of(f"{name}_"))


def family_of(op: Op) -> tuple[Op, ...]:
    return family_named(op.name[:-1] if is_in_place(op) else op.name)


def _converted(value: Any, parameter: OpParameter, call: Call) -> Any:
    kind = parameter.type_kind
    if kind == "TensorType" and is_number(value):
        return Operand(torch.tensor(value).real.to(call.dtype or torch.float32), on_device=True)
    if kind in ("NumberType", "FloatType") and isinstance(value, Operand):
        is_dense = value.values.numel() and value.values.layout == torch.strided
        return value.values.flatten()[0].item() if is_dense else _UNFIT
    if kind == "ListType" and type(value) is int:
        return [value]
    if kind in ("IntType", "SymIntType") and is_integers(value):
        return value[0]
    return _UNFIT if isinstance(value, Operand) and kind != "TensorType" else value


def _filler(parameter: OpParameter) -> Any:
    if parameter.has_default:
        return parameter.default
    return 0 if names_dimension(parameter.name) else {"BoolType": False}.get(parameter.type_kind)


def _bound(call: Call, op: Op, dtypes: list[torch.dtype]) -> Call | None:
    """Passes the arguments by name, or else by place. None if one that matters would be lost."""
    outputs, names = outputs_of(call), [each.name for each in op.parameters]
    given: dict[str, Any] = {}
    for place, (parameter, value) in enumerate(call.op.paired(call.arguments)):
        is_default = parameter.has_default and value == parameter.default
        if is_default or (isinstance(value, Operand) and value in outputs):
            continue
        at_place = op.parameters[place : place + 1]
        if parameter.name in names and (place or not at_place):
            given[parameter.name] = value
        elif at_place and not at_place[0].is_keyword and not names_dimension(names[place]):
            given.setdefault(names[place], value)
        elif value is not None and value is not False:
            return None
    arguments, kinds = [], iter(dtypes)
    for parameter in op.parameters:
        if parameter.is_keyword and parameter.is_written:
            arguments.append(Operand(torch.empty(0, dtype=next(kinds, dtypes[0])), on_device=True))
        else:
            value = given.get(parameter.name, _filler(parameter))
            arguments.append(_converted(value, parameter, call))
    return None if any(each is _UNFIT for each in arguments) else Call(op, arguments)


def _fits_in_place(call: Call, result: Any) -> bool:
    # Some CPU kernels do not check that.
    first = call.arguments[0]
    if not (isinstance(first, Operand) and isinstance(result, torch.Tensor)):
        return False
    return bool((first.values.shape, first.values.dtype) == (result.shape, result.dtype))


def in_other_overloads(call: Call, ops: list[Op]) -> Iterator[Call]:
    """Yields the call in each of those overloads that the CPU accepts. `out=` has the right shape."""
    result = cpu_outcome(call)
    if not (dtypes := [each.dtype for each in tensors_in(result)]):
        return
    for op in ops:
        other = _bound(call, op, [*dtypes, torch.int64]) if op is not call.op else None
        if not (other and other.operands) or (
            is_in_place(op) and not _fits_in_place(other, result)
        ):
            continue
        if isinstance(outcome := cpu_outcome(other), Exception):
            continue
        pairs = zip(outputs_of(other), tensors_in(outcome), strict=False)
        yield with_tensors(other, {out: torch.ones(t.shape, dtype=t.dtype) for out, t in pairs})
