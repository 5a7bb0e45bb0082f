"""Variants in which tensors have other layouts or other values."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from random import Random

import torch

from ..calls import Call, Operand
from ..varying import layouts, values
from ..varying.editing import data_of, dense_operands, indices_of, is_rigid, with_tensors
from .streams import in_turn, shuffled, while_quick

LAYOUTS: tuple[layouts.Layout, ...] = (
    *(layouts.every_other, layouts.transposed, layouts.channels_last, layouts.with_offset),
    *(layouts.cut_rows, layouts.cut_batches, layouts.permuted, layouts.expanded),
    *(layouts.expanded_number, layouts.conjugate_view),
)
NAN, _INFINITY = values.with_numbers(math.nan), values.with_numbers(math.inf, -math.inf)
NEGATIVE = values.computed(lambda x: -x.abs() - 1, exact=True)
_ALL_ZERO = values.computed(lambda x: x * 0, exact=True)
VALUES: tuple[values.ValueChange, ...] = (
    *(NAN, _INFINITY, values.whole_row(-math.inf), values.whole_row(math.nan)),
    *(values.with_numbers(0, -0.0), _ALL_ZERO, values.whole_row(0), values.with_numbers(1, -1)),
    *(values.ties, values.constant, values.subnormal),
    NEGATIVE,
    values.computed(lambda x: x.floor() + 0.5),
    values.computed(torch.round),
    values.filled(-math.inf),
    values.computed(lambda x: x + 1000),  # a mean that dwarfs the spread
    values.computed(lambda x: x * 1e-4),
    values.computed(lambda x: x * 1e-9),
    values.with_numbers(1e-30, -1e-20, 1e-7),
)
# Past the range of exp, and of 8, 16, 24, 31 and 53 bits. Some ops take time by the value.
MAGNITUDES: tuple[values.ValueChange, ...] = (
    values.computed(lambda x: x * 30),
    values.with_numbers(100, -100),
    values.with_numbers(30001, -301),
    values.with_numbers(70001, -70001),
    values.with_numbers(2**24 + 1, -(2**24) - 3),
    values.with_numbers(2**32 + 5, -(2**31) - 3),
    values.with_numbers(2**53 + 1, -(2**62) - 1),
    values.extremes,
)


def _choices(operands: Sequence[Operand], random: Random) -> list[Sequence[Operand]]:
    """Returns the tensors to change: all, and each alone."""
    alone = [[each] for each in [*operands[:1], *shuffled(operands[1:], random)[:4]]]
    return shuffled([operands, *alone] if len(operands) > 1 else alone, random)


def changing(
    call: Call, chosen: Sequence[Operand], change: Callable[[torch.Tensor], torch.Tensor | None]
) -> list[Call]:
    new = {each: change(each.values) for each in chosen if each.values.numel()}
    changed = {each: tensor for each, tensor in new.items() if tensor is not None}
    return [with_tensors(call, changed)] if changed else []


def revalued(
    call: Call, chosen: Sequence[Operand], change: values.ValueChange, random: Random
) -> list[Call]:
    return changing(call, chosen, lambda tensor: change(tensor, random))


def laid_out(layout: layouts.Layout, call: Call, random: Random) -> Iterator[Call]:
    fixed = indices_of(call) if is_rigid(call) else []  # to expand them would change their values
    for chosen in _choices([each for each in dense_operands(call) if each not in fixed], random):
        yield from changing(call, chosen, layout)


def with_values(change: values.ValueChange, call: Call, random: Random) -> Iterator[Call]:
    for chosen in _choices(data_of(call), random):
        yield from revalued(call, chosen, change, random)


def any_layout(call: Call, random: Random) -> Iterator[Call]:
    return in_turn(laid_out(each, call, random) for each in shuffled(LAYOUTS, random))


def any_values(call: Call, random: Random) -> Iterator[Call]:
    changes = shuffled((*VALUES, NAN, _INFINITY, *MAGNITUDES[:2]), random)
    return in_turn(with_values(each, call, random) for each in changes)


def growing_magnitudes(call: Call, random: Random) -> Iterator[Call]:
    for chosen in _choices(data_of(call), random):
        seed = random.random()  # the same places each time, so that each step is a test of the next
        steps = (revalued(call, chosen, each, Random(seed)) for each in MAGNITUDES)
        yield from while_quick(chain.from_iterable(steps))


def special_in_each(call: Call, random: Random) -> Iterator[Call]:
    """Yields the call itself, and with NaN in each input. An option may say to ignore that input."""
    yield call
    for operand in data_of(call)[:3]:
        yield from revalued(call, [operand], NAN, random)
    yield from islice(any_layout(call, random), 1)


def all_laid_out(layout: layouts.Layout, call: Call, random: Random) -> list[Call]:
    return changing(call, list(dense_operands(call)), layout)
