"""Variants in which tensors have other sizes or ranks."""

import math
from collections.abc import Iterator, Sequence
from random import Random

from ..calls import Call
from ..varying import layouts
from ..varying.editing import data_of, dense_operands, is_valid, trusts_its_caller, with_tensors
from ..varying.sizes import Axis, axes_among, rank_of, slots_of, with_rank
from .bases import LARGEST_BASE
from .of_tensors import all_laid_out
from .streams import MOST_ELEMENTS, shuffled, while_quick

# Tiles end at the even sizes, and indices of 8, 10, 12, 16 and 20 bits below the odd ones.
SIZES = (8, 17, 64, 259, 1024, 4099, 65539, (1 << 20) + 3)


def shuffled_axes(call: Call, random: Random) -> Iterator[Axis]:
    return axes_among(call, shuffled(slots_of(call), random))


def _elements(call: Call, axis: Axis, size: int) -> int:
    """Returns how many elements the largest tensor would have."""
    return max(
        math.prod(
            size if (place, dim) in axis.slots else n for dim, n in enumerate(each.values.shape)
        )
        for place, each in enumerate(dense_operands(call))
    )


def small_sizes(call: Call, random: Random) -> Iterator[Call]:
    for axis in shuffled_axes(call, random):
        yield from (axis.resized(call, size) for size in (0, 1) if size != axis.size)


def sizes_of_one(call: Call, random: Random) -> Iterator[Call]:
    for axis in shuffled_axes(call, random):
        yield from all_laid_out(layouts.odd_unit_strides, axis.resized(call, 1), random)


def _slimmed(call: Call, but: Axis, random: Random) -> Call:
    """Cuts the other axes, so that this one can grow far."""
    for axis in list(shuffled_axes(call, random)):
        if axis.size > 2 and axis.slots.isdisjoint(but.slots) and not axis.is_named:
            call = next(filter(is_valid, [axis.resized(call, 2)]), call)
    return call


def _series(call: Call, axis: Axis, sizes: Sequence[int], random: Random) -> Iterator[Call]:
    slim = None
    for size in (each for each in sizes if each > axis.size):
        if _elements(call, axis, size) > LARGEST_BASE:
            call = slim = slim or _slimmed(call, axis, random)
        # A size that an argument states too may be a count of kernel launches, as `groups` is.
        if _elements(call, axis, size) > MOST_ELEMENTS // 2 + 3 or (axis.is_named and size > 5000):
            return
        yield axis.resized(call, size)


def large_sizes(call: Call, random: Random) -> Iterator[Call]:
    for axis in shuffled_axes(call, random):
        yield from while_quick(_series(call, axis, SIZES[:-1], random))


def sizes_past_a_tile(call: Call, random: Random) -> Iterator[Call]:
    for axis in shuffled_axes(call, random):
        yield from _series(call, axis, [259], random)


def largest_size(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with up to a million elements. One costs as much as a hundred other variants."""
    for axis in axes_among(call, sorted(slots_of(call), key=lambda slot: (slot[0], -slot[1]))):
        yield from list(while_quick(_series(call, axis, SIZES[-3:], random)))[-1:]


def all_sizes_grown(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls in which every size is a multiple of a tile, and then just past one."""
    axes = list(shuffled_axes(call, random))

    def grown_to(size: int) -> Call:
        grown = call
        for axis in axes:
            if _elements(grown, axis, size) <= (MOST_ELEMENTS if len(axes) < 3 else 1 << 16):
                grown = axis.resized(grown, size)
        return grown

    yield from while_quick(map(grown_to, (16, 33, 128, 515) if axes else ()))


def medium_sizes(call: Call, random: Random) -> Iterator[Call]:
    for axis in shuffled_axes(call, random):
        size = random.choice((0, 1, 8, 16, 17, 32, 33, 64, 130))
        if _elements(call, axis, size) <= 4 * LARGEST_BASE:
            yield axis.resized(call, size)


def other_ranks(call: Call, random: Random) -> Iterator[Call]:
    rank = rank_of(call)
    ranks = dict.fromkeys((0, rank + 1, 9, max(rank - 1, 0), 1, 4, 5, 6))
    yield from filter(None, (with_rank(call, each) for each in ranks))


def broadcast(call: Call, random: Random) -> Iterator[Call]:
    operands = data_of(call)
    for operand in shuffled(operands, random) if len(operands) > 1 else ():
        tensor = operand.values
        if tensor.numel() > 1 and not trusts_its_caller(call):
            cut = tensor.narrow(random.randrange(tensor.dim()), 0, 1)
            for part in (cut, tensor[0], tensor.flatten()[0]):
                yield with_tensors(call, {operand: layouts.packed(part)})
