"""Changes the sizes and ranks of a call's tensors. The CPU tells which dimensions must agree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from random import Random
from typing import Any

import torch

from ..calls import Call, Operand
from ..judge.inputs import rebuilt
from .editing import (
    dense_operands,
    indices_of,
    is_integers,
    is_rigid,
    is_valid,
    names_dimension,
    trusts_its_caller,
    with_tensors,
)
from .layouts import laid_like
from .values import more_like

_MOST_GUESSES = 24
_MOST_GUESSED_TENSORS = 5

# A tensor, by its place among the dense operands, and one of its dimensions.
Slot = tuple[int, int]


@dataclass(frozen=True)
class Axis:
    """The dimensions of a call that must have one size."""

    size: int
    slots: frozenset[Slot]
    is_named: bool  # an argument states the size too

    def resized(self, call: Call, size: int, start: int = 0) -> Call:
        """Returns the call with another size. A cut keeps what follows `start`."""
        new, indices, random = {}, indices_of(call), Random(size)
        for place, operand in enumerate(dense_operands(call)):
            values = operand.values
            if dims := [dim for each, dim in self.slots if each == place]:
                values = _resized(values, dims, size, start, random)
            if operand in indices and size < self.size and values.numel():
                values = self._within(call, values, size)
            if values is not operand.values:
                new[operand] = laid_like(values, operand.values)
        call = with_tensors(call, new)
        return _renumbered(call, self.size, size) if self.is_named else call

    def _within(self, call: Call, indices: torch.Tensor, size: int) -> torch.Tensor:
        """Returns indices that stay inside this axis, if they may point into it."""
        if trusts_its_caller(call) and any(dim for _, dim in self.slots):
            return torch.zeros_like(indices)
        return indices % max(size, 1) if size <= indices.max() < self.size else indices


def _resized(
    values: torch.Tensor, dims: list[int], size: int, start: int, random: Random
) -> torch.Tensor:
    shape = [size if dim in dims else old for dim, old in enumerate(values.shape)]
    if size <= values.size(dims[0]):
        cut = slice(start, start + size)
        return values[tuple(cut if dim in dims else slice(None) for dim in range(values.dim()))]
    grown = more_like(values, shape, random)
    grown[tuple(map(slice, values.shape))] = values
    return grown


def _renumbered(call: Call, old: int, new: int) -> Call:
    def change(value: Any) -> Any:
        return new if type(value) is int and value == old else value

    arguments = [
        value if names_dimension(each.name) else rebuilt(value, change)
        for each, value in call.op.paired(call.arguments)
    ]
    return replace(call, arguments=arguments)


def _guesses(call: Call, pivot: Slot) -> Iterator[frozenset[Slot]]:
    """Yields sets of dimensions that may go with the pivot: first those with one in each tensor."""
    shapes = [each.values.shape for each in dense_operands(call)]
    place, dim = pivot
    size, from_right = shapes[place][dim], dim - len(shapes[place])

    def matching(shape: torch.Size) -> list[int]:
        dims = (each for each, length in enumerate(shape) if length == size)
        return sorted(dims, key=lambda each: (each - len(shape) != from_right, each != dim))

    alike = list(map(matching, shapes))
    whole = frozenset((each, d) for each, dims in enumerate(alike) for d in dims)
    if len(set(shapes) - {()}) == 1:
        yield frozenset((each, dim) for each, shape in enumerate(shapes) if shape)
    if trusts_its_caller(call):  # a wrong guess would write outside a tensor
        yield from [whole] if all(len(dims) < 2 for dims in alike) else []
        return
    others = [
        [(each, d) for d in dims] for each, dims in enumerate(alike) if dims and each != place
    ]
    yield frozenset([pivot, *(slots[0] for slots in others)])
    if len(others) < _MOST_GUESSED_TENSORS:
        choices = product(*([*slots, None] for slots in others))
        for choice in islice(sorted(choices, key=lambda c: c.count(None)), _MOST_GUESSES):
            yield frozenset([pivot, *filter(None, choice)])
    yield from (frozenset([pivot]), whole)


def axis_of(call: Call, pivot: Slot) -> Axis | None:
    """Returns the dimensions that change with the pivot, or None if the CPU accepts no change."""
    if is_rigid(call):
        return None
    size = list(dense_operands(call))[pivot[0]].values.size(pivot[1])
    is_stated = size > 1 and _renumbered(call, size, -1).arguments != call.arguments
    other = 3 if size > 64 else 2 * size or 2
    for is_named in (False, True)[trusts_its_caller(call) and is_stated : 1 + is_stated]:
        for slots in dict.fromkeys(_guesses(call, pivot)):
            axis = Axis(size, slots, is_named)
            tried = (other, size // 2) if size > 64 else (other,)
            if any(is_valid(axis.resized(call, each)) for each in tried):
                return axis
    return None


def slots_of(call: Call) -> list[Slot]:
    operands = enumerate(dense_operands(call))
    return [(place, dim) for place, each in operands for dim in range(each.values.dim())]


def axes_among(call: Call, slots: Iterable[Slot]) -> Iterator[Axis]:
    """Yields the axis of each of those dimensions, once."""
    seen: set[Slot] = set()
    for slot in slots:
        if slot not in seen and (axis := axis_of(call, slot)):
            seen |= axis.slots
            yield axis


def _shifted(call: Call, by: int) -> Call:
    """Returns the call with its `dim` arguments moved along with the dimensions."""

    def change(value: Any) -> Any:
        return max(value + by, 0) if value >= 0 else value

    arguments = [
        rebuilt(value, change)
        if names_dimension(each.name) and (type(value) is int or is_integers(value))
        else value
        for each, value in call.op.paired(call.arguments)
    ]
    return replace(call, arguments=arguments)


def rank_of(call: Call) -> int:
    return max((each.values.dim() for each in dense_operands(call)), default=0)


def with_rank(call: Call, rank: int, only: Operand | None = None) -> Call | None:
    """Adds or drops leading dimensions: of `only` one tensor, or of all that have the highest rank."""
    old = only.values.dim() if only else rank_of(call)
    chosen = [only] if only else [each for each in dense_operands(call) if each.values.dim() == old]
    is_fixed = trusts_its_caller(call) or is_rigid(call)
    if rank == old or is_fixed or not all(each.values.numel() for each in chosen):
        return None
    new, random = {}, Random(rank)
    for operand in chosen:
        values = operand.values
        if rank < old:
            values = values[(0,) * (old - rank)]
        else:
            # Only some of the new sizes are 2, or a high rank would be large too.
            leading = list(islice(chain((2, 1, 2), (1,) * rank), rank - old))
            values, part = more_like(values, [*leading, *values.shape], random), values
            values[(0,) * len(leading)] = part
        new[operand] = laid_like(values, operand.values)
    call = with_tensors(call, new)
    return call if only or not old else _shifted(call, rank - old)
