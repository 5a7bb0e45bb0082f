"""Variants with other options, indices, dtypes or overloads."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from random import Random
from typing import Any

import torch

from ..calls import Call, Operand, OpParameter
from ..judge.inputs import are_identical, is_inexact, tensors_in
from ..traits import shown
from ..varying import layouts, values
from ..varying.editing import (
    cpu_outcome,
    data_of,
    dense_operands,
    indices_of,
    is_integers,
    is_number,
    is_rigid,
    is_valid,
    names_dimension,
    outputs_of,
    trusts_its_caller,
    with_argument,
    with_operands,
    with_tensors,
)
from ..varying.overloads import family_of, has_out, in_other_overloads, is_in_place
from ..varying.sizes import rank_of
from .of_tensors import LAYOUTS, changing, laid_out, revalued, with_values
from .streams import Variant, in_turn, shuffled, while_quick

_NUMBERS = (0.5, 70001, 2**24 + 1, 2**32 + 5, 2**53 + 1)  # the first is no integer
_OTHER_DTYPES = (torch.float32, torch.float16, torch.int64, torch.int32, torch.bool)


def numbers_on_cpu(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with a 0-dim tensor on the CPU, which elementwise ops take beside others."""
    for parameter, value in reversed(call.op.paired(call.arguments)):
        others = [each for each in data_of(call) if each is not value]
        if value in data_of(call) and others and value.values.numel():
            number = value.values.flatten()[-1].clone()
            # The last has a wider dtype, and a value that a narrow one cannot hold.
            wide = (
                torch.tensor(70001.25, dtype=torch.float64)
                if is_inexact(number.dtype)
                else torch.tensor(70001)
            )
            for each in (layouts.placed(number, (), 3), number, wide):
                yield with_argument(call, parameter.name, Operand(each, on_device=False))


def shared(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls in which two arguments are one tensor. That may be `out=`."""
    operands = [*data_of(call), *outputs_of(call)]
    for first, second in (
        (a, b) for place, a in enumerate(operands) for b in operands[place + 1 :]
    ):
        is_alike = (first.values.shape, first.values.dtype) == (
            second.values.shape,
            second.values.dtype,
        )
        is_written = is_in_place(call.op) or second in outputs_of(call)
        if is_alike and (
            not is_written or torch.Tag.pointwise in getattr(call.op.function, "tags", ())
        ):
            yield with_operands(call, {second: first})


def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (tensor.real if tensor.is_complex() else tensor).to(dtype)


def other_dtypes(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with one tensor in another dtype. The first keeps its own, which names the call."""
    for operand in indices_of(call):
        yield with_tensors(call, {operand: operand.values.to(torch.int32)})
    for dtype in shuffled(_OTHER_DTYPES, random):
        for operand in [*data_of(call)[1:3], *outputs_of(call)[:1]]:
            is_higher = is_inexact(dtype) > is_inexact(operand.values.dtype)
            if dtype != operand.values.dtype and not (is_higher or trusts_its_caller(call)):
                yield with_tensors(call, {operand: _cast(operand.values, dtype)})


def first_as_integers(call: Call, random: Random) -> Iterator[Call]:
    for first in data_of(call)[:-1][:1] if not trusts_its_caller(call) else ():
        if not first.values.is_floating_point():
            return
        yield with_tensors(
            call, {first: first.values.to(random.choice((torch.int32, torch.int64)))}
        )


def some_gradients(call: Call, random: Random) -> Iterator[Call]:
    wanting = [each for each in dense_operands(call) if each.requires_grad]
    # With no gradient wanted, an op may take another path.
    for kept in [None, *wanting][: len(wanting) + (len(wanting) > 1)]:
        others = (each for each in wanting if each is not kept)
        yield with_operands(call, {each: replace(each, requires_grad=False) for each in others})


def with_index(call: Call, operand: Operand, index: int) -> Call:
    changed = layouts.packed(operand.values)
    changed.view(-1)[-1] = index
    return with_tensors(call, {operand: changed})


def usable_indices(call: Call) -> tuple[list[Operand], list[int]]:
    """Returns the tensors of indices, and the sizes that they may point into."""
    indices = [each for each in indices_of(call) if each.values.numel()]
    sizes = sorted({size for each in data_of(call) for size in each.values.shape if size})
    return ([], []) if trusts_its_caller(call) or is_rigid(call) else (indices, sizes)


def _are_alike(one: Any, other: Any) -> bool:
    pairs = list(zip(tensors_in(one), tensors_in(other), strict=False))
    return bool(pairs) and all(are_identical(a.to_dense(), b.to_dense()) for a, b in pairs)


def other_indices(call: Call, random: Random) -> Iterator[Call]:
    indices, sizes = usable_indices(call)
    for operand in indices:
        # An op that does not count from the end may read outside its input, with no error.
        negative = with_index(call, operand, -1)
        outcome = cpu_outcome(negative)
        if any(_are_alike(outcome, cpu_outcome(with_index(call, operand, n - 1))) for n in sizes):
            yield negative
        for change in (values.constant, values.ties):
            yield from revalued(call, [operand], change, random)


def _other_values(call: Call, parameter: OpParameter, value: Any) -> list[Any]:
    """Returns what else an argument might be, by its type or its name."""
    rank, dtype = rank_of(call), call.dtype or torch.float32
    found: list[Any] = [parameter.default] if parameter.has_default else []
    if isinstance(value, bool) or parameter.type_kind == "BoolType":
        found += [True, False]
    elif names_dimension(parameter.name) and not isinstance(value, Operand):
        dims = [0, -1, rank - 1, -rank, 1]
        found += [[each] for each in dims] if is_integers(value) else dims
        found += [[0, -1], list(range(rank)), []] if parameter.type_kind != "IntType" else []
    elif is_integers(value):
        found += [[*value[:-1], value[-1] + 1], [value[0] + 1, *value[1:]], [1] * len(value)]
        found += [[each + 2 for each in value], [-1 - each for each in value]]
    elif type(value) is int and parameter.type_kind != "NumberType":
        found += [0, 1, 2, value + 1, value + 3, -1, -value, 17]
    elif is_number(value) or parameter.type_kind in ("NumberType", "FloatType"):
        found += [0, 1, 2, -1, 3, -3, 301]
        found += [0.5, -2.5, 1e-3, math.inf, -math.inf, math.nan] if is_inexact(dtype) else [0.5]
    elif parameter.name == "dtype":
        found += [dtype, torch.float32 if is_inexact(dtype) else torch.int32]
    elif parameter.name == "memory_format":
        found += [torch.channels_last, torch.contiguous_format]
    elif isinstance(value, Operand) and value is not call.arguments[0] and parameter.takes_none:
        found.append(None)
    return list({shown(each): each for each in found if shown(each) != shown(value)}.values())


def other_options(call: Call, random: Random, most: int | None = None) -> Iterator[Call]:
    """Yields calls with one argument changed. With `most`, each gets only its likeliest values."""

    def changed(parameter: OpParameter, value: Any) -> Iterator[Call]:
        others = shuffled(_other_values(call, parameter, value)[:most], random)
        return (with_argument(call, parameter.name, each) for each in others)

    pairs = shuffled(call.op.paired(call.arguments), random)
    free = (pair for pair in pairs if pair[0].name not in ("requires_grad", "pin_memory", "unsafe"))
    return iter(()) if trusts_its_caller(call) else in_turn(changed(*each) for each in free)


def large_numbers(call: Call, random: Random) -> Iterator[Call]:
    for each in chain([call], forms(call, random)):
        for parameter in (p for p in each.op.parameters if p.type_kind == "NumberType"):
            numbers = () if trusts_its_caller(each) else _NUMBERS
            if each.operands and not outputs_of(each):
                yield from while_quick(with_argument(each, parameter.name, n) for n in numbers)


def forms(call: Call, random: Random) -> Iterator[Call]:
    return in_other_overloads(call, shuffled(family_of(call.op), random))


def writing_forms(call: Call, random: Random) -> Iterator[Call]:
    ops = [each for each in family_of(call.op) if has_out(each) or is_in_place(each)]
    return in_other_overloads(call, shuffled(ops, random))


def written_states(call: Call, random: Random) -> Iterator[Call]:
    """Yields a call that writes to an argument, with that argument in each state that it may be in."""
    outputs = outputs_of(call)
    targets = outputs or data_of(call)[:1]
    for layout in LAYOUTS[:7]:
        yield from changing(call, targets, layout)
    if outputs:
        yield from changing(call, outputs, lambda out: out.new_empty(0))
        yield from changing(
            call, outputs, lambda out: out * math.nan if out.is_floating_point() else None
        )
    yield from shared(call, random)
    yield from islice(other_dtypes(call, random), 3)


def follow_ups(call: Call, random: Random) -> Iterator[Variant]:
    """Yields calls that a cache of kernels, or of their buffers, may take for the one before."""
    for each in chain([call], islice(forms(call, random), 6)):
        for parameter, value in each.op.paired(each.arguments):
            if isinstance(value, float) and math.isfinite(value) and not trusts_its_caller(each):
                for old, new in ((1e-8, 4e-7), (value, value * 1.001)):
                    earlier = with_argument(each, parameter.name, old)
                    yield Variant(with_argument(each, parameter.name, new), earlier=earlier)
    fresh = partial(with_values, lambda t, r: values.more_like(t, t.shape, r))
    for transform in (fresh, other_options, partial(laid_out, layouts.transposed)):
        for changed in islice(filter(is_valid, transform(call, random)), 1):
            yield Variant(changed, earlier=call)
