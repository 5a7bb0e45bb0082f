"""Variants that are wrong on purpose, which a device must refuse as the CPU does."""

from collections.abc import Iterator
from itertools import chain, islice
from random import Random

from ..calls import Call
from ..judge.inputs import rebuilt
from ..varying.editing import (
    data_of,
    is_integers,
    is_valid,
    names_dimension,
    trusts_its_caller,
    with_argument,
)
from ..varying.sizes import Axis, rank_of
from .of_arguments import usable_indices, with_index
from .of_sizes import shuffled_axes
from .of_tensors import NEGATIVE, changing, revalued


def mistakes(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls that a kernel must check for: the CPU tells which of them are mistakes."""
    indices, sizes = usable_indices(call)
    for operand in indices:
        beyond = (with_index(call, operand, size) for size in sizes)
        yield from islice((each for each in beyond if not is_valid(each)), 1)
        yield with_index(call, operand, -max(sizes, default=0) - 1)
    for parameter, value in call.op.paired(call.arguments) if not trusts_its_caller(call) else ():
        if names_dimension(parameter.name) and (type(value) is int or is_integers(value)):
            yield with_argument(call, parameter.name, rebuilt(value, lambda _: rank_of(call) + 2))
    for axis in shuffled_axes(call, random) if not trusts_its_caller(call) else ():
        if len({place for place, _ in axis.slots}) > 1:  # one grows alone, so no read is outside it
            yield Axis(axis.size, frozenset([max(axis.slots)]), False).resized(call, axis.size + 1)


def out_of_domain(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with a negative input or option, or with integers, where the CPU refuses that."""
    tensors = (revalued(call, [each], NEGATIVE, random) for each in data_of(call)[:4])
    pairs = call.op.paired(call.arguments) if not trusts_its_caller(call) else ()
    numbers = (
        with_argument(call, p.name, -1 - abs(v)) for p, v in pairs if type(v) in (int, float)
    )
    integers = changing(
        call, data_of(call), lambda t: t.long() + 10 if t.is_floating_point() else None
    )
    return (each for each in chain(integers, *tensors, numbers) if not is_valid(each))
