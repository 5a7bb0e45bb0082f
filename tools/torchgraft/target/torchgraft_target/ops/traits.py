"""Decides whether a call has a trait, such as `self has NaN`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..phrases import ANY_ARGUMENT, THE_CALL, THE_OVERLOAD, Phrase, Trait, read_trait
from .calls import Call, Operand
from .judge.inputs import is_dense, leaves
from .varying.editing import cpu_outcome, data_of, is_integers, is_number
from .varying.layouts import has_odd_unit_strides, layout_of
from .varying.overloads import is_in_place
from .varying.values import SPECIAL, reals

_OF_TENSOR: dict[Phrase, Callable[[torch.Tensor, float], object]] = {
    Phrase.NOT_CONTIGUOUS: lambda tensor, _: not tensor.is_contiguous(),
    Phrase.OFFSET: lambda tensor, _: tensor.storage_offset(),
    Phrase.UNIT_STRIDE: lambda tensor, _: has_odd_unit_strides(tensor),
    Phrase.LAZY: lambda tensor, _: tensor.is_conj() or tensor.is_neg(),
    Phrase.EMPTY: lambda tensor, _: not tensor.numel(),
    Phrase.ZERO_DIM: lambda tensor, _: tensor.dim() == 0,
    Phrase.ONE_DIM: lambda tensor, _: tensor.dim() == 1,
    Phrase.RANK: lambda tensor, rank: tensor.dim() > rank,
    Phrase.SIZE_ONE: lambda tensor, _: 1 in tensor.shape,
    Phrase.SIZE_ABOVE: lambda tensor, bound: any(size > bound for size in tensor.shape),
    Phrase.SIZE_BELOW: lambda tensor, bound: any(size < bound for size in tensor.shape),
    Phrase.ELEMENTS: lambda tensor, bound: tensor.numel() > bound,
    Phrase.UNALIGNED: lambda tensor, tile: tile and any(size % tile for size in tensor.shape),
    Phrase.ALIGNED: lambda tensor, tile: tile and not all(size % tile for size in tensor.shape),
}


def shown(value: Any) -> str:
    """Writes a value as a trait has it: `0.0` and `0` are alike, and so are tuples and lists."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    return "a tensor" if isinstance(value, Operand) else repr(value).removesuffix(".0")


def broadcast_shape(call: Call, operand: Operand) -> torch.Size | None:
    """Returns the larger shape that the call's other inputs would broadcast this one to, if any."""
    try:
        shape = torch.broadcast_tensors(*(each.values for each in data_of(call)))[0].shape
    except (RuntimeError, IndexError):
        return None
    return shape if shape != operand.values.shape and operand in data_of(call) else None


def operand_has(call: Call, operand: Operand, phrase: Phrase, number: float = 0) -> bool:
    tensor = operand.values
    if phrase is Phrase.ON_CPU:
        return not operand.on_device
    if phrase is Phrase.REPEATED:
        return sum(value is operand for _, value in leaves(call.arguments)) > 1
    if phrase is Phrase.OTHER_DTYPE:
        return any(each.values.dtype != tensor.dtype for each in data_of(call))
    if not is_dense(tensor):
        return False
    if phrase is Phrase.BROADCAST:
        return broadcast_shape(call, operand) is not None
    if phrase in SPECIAL:
        return bool(SPECIAL[phrase](reals(tensor), number).any())
    if phrase in _OF_TENSOR:
        return bool(_OF_TENSOR[phrase](tensor, number))
    return layout_of(tensor) is phrase


def _argument_has(call: Call, argument: Any, trait: Trait) -> bool:
    phrase, items = trait.phrase, [item for _, item in leaves(argument)]
    if phrase is Phrase.GIVEN:
        return argument is not None and bool(items)
    if phrase in (Phrase.EQUAL, Phrase.OTHER_THAN):
        return (shown(argument) == trait.value) == (phrase is Phrase.EQUAL)
    if phrase is Phrase.DTYPE:
        return any(isinstance(e, Operand) and shown(e.values.dtype) == trait.value for e in items)
    if phrase is Phrase.UNEVEN:
        return is_integers(argument) and len(set(argument)) > 1
    number, numbers = float(trait.value or 0), [each.real for each in items if is_number(each)]
    if phrase is Phrase.NEGATIVE:
        return any(each < 0 for each in numbers)
    if phrase is Phrase.FRACTION:
        return any(each % 1 > 0 for each in numbers)
    if phrase is Phrase.ABOVE:
        return any(each > number for each in numbers)
    operands = (each for each in items if isinstance(each, Operand))
    return any(operand_has(call, each, phrase, number) for each in operands)


def has_trait(call: Call, trait: Trait) -> bool:
    if trait.argument == THE_OVERLOAD:
        return _argument_has(call, call.op.overload, trait)
    if trait.argument == THE_CALL:
        if trait.phrase is Phrase.IN_PLACE:
            return is_in_place(call.op)
        # One call does not show what came before it.
        return trait.phrase is Phrase.FOLLOWS or isinstance(cpu_outcome(call), Exception)
    return any(
        _argument_has(call, argument, trait)
        for parameter, argument in call.op.paired(call.arguments)
        if trait.argument in (parameter.name, ANY_ARGUMENT)
    )


def has_traits(call: Call, traits: Iterable[str]) -> bool:
    return all((trait := read_trait(text)) and has_trait(call, trait) for text in traits)
