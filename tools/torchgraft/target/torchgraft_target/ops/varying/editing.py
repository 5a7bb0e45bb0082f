"""Reads and replaces the arguments of a call, and asks the CPU whether the result is valid."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ..calls import Call, Operand, TheDevice, random_draws
from ..judge.inputs import Copies, is_dense, is_inexact, items_in, rebuilt, tensors_in
from ..memory import memory_length

_INNER = ("_", "native_", "slow_", "thnn_", "mkldnn_")


def with_operands(call: Call, new: Mapping[Operand, Any]) -> Call:
    def change(value: Any) -> Any:
        return new.get(value, value) if isinstance(value, Operand) else value

    return replace(call, arguments=rebuilt(call.arguments, change))


def with_tensors(call: Call, new: Mapping[Operand, torch.Tensor]) -> Call:
    """Returns the call with other tensors, each on the device of the one that it replaces."""
    operands = {
        old: Operand(values, old.on_device, old.requires_grad and is_inexact(values.dtype))
        for old, values in new.items()
    }
    return with_operands(call, operands)


def with_argument(call: Call, name: str, value: Any) -> Call:
    pairs = call.op.paired(call.arguments)
    return replace(call, arguments=[value if each.name == name else old for each, old in pairs])


def dense_operands(call: Call) -> dict[Operand, str]:
    """Returns the tensors that are neither sparse nor quantized, with their arguments' names."""
    found: dict[Operand, str] = {}
    for parameter, argument in call.op.paired(call.arguments):
        for value in items_in(argument, Operand):
            if is_dense(value.values):
                found.setdefault(value, parameter.name)
    return found


def elements(call: Call) -> int:
    return sum(memory_length(each.values) for each in dense_operands(call))


def outputs_of(call: Call) -> list[Operand]:
    """Returns the tensors that are only written, as `out=` is."""
    written = [
        v for each, v in call.op.paired(call.arguments) if each.is_keyword and each.is_written
    ]
    return items_in(written, Operand)


def indices_of(call: Call) -> list[Operand]:
    """Returns the tensors that hold positions or counts, and no data."""
    dtype, outputs = call.dtype, outputs_of(call)
    return [
        operand
        for operand, name in dense_operands(call).items()
        if operand.values.dtype in (torch.int32, torch.int64)
        and (operand.values.dtype != dtype or names_index(name))
        and operand not in outputs
    ]


def data_of(call: Call) -> list[Operand]:
    """Returns the inputs that may hold any values."""
    others = [*indices_of(call), *outputs_of(call)]
    return [each for each in dense_operands(call) if each not in others]


def trusts_its_caller(call: Call) -> bool:
    """Returns whether it is one of torch's inner ops, which check few sizes and no indices."""
    name = call.op.name
    is_inner = name.startswith(_INNER) and not name.startswith(("__", "_foreach"))
    return is_inner or "backward" in name


def is_rigid(call: Call) -> bool:
    """Returns whether its integers describe its sizes, and the CPU would not check that they fit."""
    names = [each.name for each in call.op.parameters]
    takes_pivots = any("pivots" in name for name in dense_operands(call).values())
    return takes_pivots or {"lengths", "unsafe"} <= set(names)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex) and not isinstance(value, bool)


def is_integers(value: Any) -> bool:
    """Returns whether it is a list of integers that is not empty, as sizes and dimensions are."""
    return isinstance(value, list | tuple) and {type(each) for each in value} == {int}


def names_index(name: str) -> bool:
    return bool(re.search(r"ind(ex|ices)|target|offsets|lengths|pivots|sorter|repeats", name))


def names_dimension(name: str) -> bool:
    return bool(re.search(r"dim|axis|axes", name)) and name != "keepdim"


def cpu_outcome(call: Call) -> Any:
    """Returns what the CPU gives for copies of the inputs, or the error that it raises."""

    def given(value: Any) -> Any:
        if isinstance(value, Operand):
            return value.values
        return torch.device("cpu") if isinstance(value, TheDevice) else value

    try:
        with torch.no_grad(), random_draws(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return call.op(Copies(rebuilt(call.arguments, given)).inputs)
    except Exception as error:
        return error.with_traceback(None)


def misfit_outputs(call: Call) -> dict[Operand, torch.Tensor]:
    """Returns each `out=` that has not the shape of its result, with ones in that shape."""
    outputs = outputs_of(call)
    pairs = zip(outputs, tensors_in(cpu_outcome(call)) if outputs else (), strict=False)
    return {out: torch.ones_like(got) for out, got in pairs if out.values.shape != got.shape}


def is_valid(call: Call) -> bool:
    """Returns whether the CPU accepts the call, and has no need to resize what `out=` holds."""
    outcome = cpu_outcome(call)
    pairs = zip(outputs_of(call), tensors_in(outcome), strict=False)
    fits = all(out.values.shape == got.shape or not out.values.numel() for out, got in pairs)
    return fits and not isinstance(outcome, Exception)
