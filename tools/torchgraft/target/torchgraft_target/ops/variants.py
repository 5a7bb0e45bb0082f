"""Varies calls in the ways behind which kernel bugs hide. No transform knows an op's name.

A variant may be invalid. The CPU decides that, when the caller makes the call there.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from random import Random
from typing import Any, TypeVar

import torch

from .calls import Call, Operand, OpParameter
from .judge.inputs import are_identical, is_inexact, rebuilt, tensors_in
from .traits import shown
from .varying import layouts, values
from .varying.editing import (
    cpu_outcome,
    data_of,
    dense_operands,
    indices_of,
    is_integers,
    is_number,
    is_valid,
    names_dimension,
    outputs_of,
    trusts_its_caller,
    with_argument,
    with_operands,
    with_tensors,
)
from .varying.overloads import family_of, has_out, in_other_overloads, is_in_place
from .varying.sizes import Axis, Slot, axis_of, rank_of, slots_of, with_rank

_Item = TypeVar("_Item")

# For each unit of effort: the calls that are varied in every way, and those that are in a few.
_BASES, _KINDS = 10, 40
_LARGEST_BASE = 4096  # elements
# Tiles end at the even sizes, and indices of 8, 10, 12, 16 and 20 bits below the odd ones.
_SIZES = (8, 17, 64, 259, 1024, 4099, 65539, (1 << 20) + 3)
_MOST_ELEMENTS = 1 << 21
_SLOW_STEP = 0.02  # seconds on the CPU, after which a series goes no higher

_LAYOUTS: tuple[layouts.Layout, ...] = (
    *(layouts.every_other, layouts.transposed, layouts.channels_last, layouts.with_offset),
    *(layouts.cut_rows, layouts.cut_batches, layouts.permuted, layouts.expanded),
    *(layouts.expanded_number, layouts.conjugate_view),
)
_NAN, _INFINITY = values.with_numbers(math.nan), values.with_numbers(math.inf, -math.inf)
_NEGATIVE = values.computed(lambda x: -x.abs() - 1, exact=True)
_ALL_ZERO = values.computed(lambda x: x * 0, exact=True)
_VALUES: tuple[values.ValueChange, ...] = (
    *(_NAN, _INFINITY, values.whole_row(-math.inf), values.whole_row(math.nan)),
    *(values.with_numbers(0, -0.0), _ALL_ZERO, values.whole_row(0), values.with_numbers(1, -1)),
    *(values.ties, values.constant, values.subnormal),
    _NEGATIVE,
    values.computed(lambda x: x.floor() + 0.5),
    values.computed(torch.round),
    values.filled(-math.inf),
    values.computed(lambda x: x + 1000),  # a mean that dwarfs the spread
    values.computed(lambda x: x * 1e-4),
    values.computed(lambda x: x * 1e-9),
    values.with_numbers(1e-30, -1e-20, 1e-7),
)
# Past the range of exp, and of 8, 16, 24, 31 and 53 bits. Some ops take time by the value.
_MAGNITUDES: tuple[values.ValueChange, ...] = (
    values.computed(lambda x: x * 30),
    values.with_numbers(100, -100),
    values.with_numbers(30001, -301),
    values.with_numbers(70001, -70001),
    values.with_numbers(2**24 + 1, -(2**24) - 3),
    values.with_numbers(2**32 + 5, -(2**31) - 3),
    values.with_numbers(2**53 + 1, -(2**62) - 1),
    values.extremes,
)
_NUMBERS = (0.5, 70001, 2**24 + 1, 2**32 + 5, 2**53 + 1)  # the first is no integer
_OTHER_DTYPES = (torch.float32, torch.float16, torch.int64, torch.int32, torch.bool)


@dataclass(frozen=True)
class Variant:
    call: Call
    must_raise: bool = False  # it is wrong on purpose, and counts only if the CPU refuses it
    earlier: Call | None = None  # to be made just before it


Transform = Callable[[Call, Random], Iterable[Call]]


def in_turn(streams: Iterable[Iterable[_Item]]) -> Iterator[_Item]:
    """Yields the first of each stream, then the second of each, and so on."""
    waiting = [iter(each) for each in streams]
    while waiting:
        stream = waiting.pop(0)
        for item in islice(stream, 1):
            waiting.append(stream)
            yield item


def _shuffled(items: Iterable[_Item], random: Random) -> list[_Item]:
    listed = list(items)
    return random.sample(listed, len(listed))


def _choices(operands: Sequence[Operand], random: Random) -> list[Sequence[Operand]]:
    """Returns the tensors to change: all, and each alone."""
    alone = [[each] for each in [*operands[:1], *_shuffled(operands[1:], random)[:4]]]
    return _shuffled([operands, *alone] if len(operands) > 1 else alone, random)


def _changing(
    call: Call, chosen: Sequence[Operand], change: Callable[[torch.Tensor], torch.Tensor | None]
) -> list[Call]:
    new = {each: change(each.values) for each in chosen if each.values.numel()}
    changed = {each: tensor for each, tensor in new.items() if tensor is not None}
    return [with_tensors(call, changed)] if changed else []


def _revalued(
    call: Call, chosen: Sequence[Operand], change: values.ValueChange, random: Random
) -> list[Call]:
    return _changing(call, chosen, lambda tensor: change(tensor, random))


def _laid_out(layout: layouts.Layout, call: Call, random: Random) -> Iterator[Call]:
    for chosen in _choices(list(dense_operands(call)), random):
        yield from _changing(call, chosen, layout)


def _with_values(change: values.ValueChange, call: Call, random: Random) -> Iterator[Call]:
    for chosen in _choices(data_of(call), random):
        yield from _revalued(call, chosen, change, random)


def _any_layout(call: Call, random: Random) -> Iterator[Call]:
    return in_turn(_laid_out(each, call, random) for each in _shuffled(_LAYOUTS, random))


def _any_values(call: Call, random: Random) -> Iterator[Call]:
    changes = _shuffled((*_VALUES, _NAN, _INFINITY, *_MAGNITUDES[:2]), random)
    return in_turn(_with_values(each, call, random) for each in changes)


def _while_quick(calls: Iterable[Call]) -> Iterator[Call]:
    """Yields the calls of a series that gets harder, until the CPU finds one slow."""
    for call in calls:
        start = time.process_time()
        outcome = cpu_outcome(call)
        is_slow = time.process_time() - start > _SLOW_STEP
        is_large = any(each.numel() > _MOST_ELEMENTS for each in tensors_in(outcome))
        if not (is_large or isinstance(outcome, Exception)):
            yield call
        if is_slow or is_large:
            return


def _magnitudes(call: Call, random: Random) -> Iterator[Call]:
    for chosen in _choices(data_of(call), random):
        seed = random.random()  # the same places each time, so that each step is a test of the next
        steps = (_revalued(call, chosen, each, Random(seed)) for each in _MAGNITUDES)
        yield from _while_quick(chain.from_iterable(steps))


def _axes(call: Call, random: Random) -> Iterator[Axis]:
    seen: set[Slot] = set()
    for slot in _shuffled(slots_of(call), random):
        if slot not in seen and (axis := axis_of(call, slot)):
            seen |= axis.slots
            yield axis


def _elements(call: Call, axis: Axis, size: int) -> int:
    """Returns how many elements the largest tensor would have."""
    return max(
        math.prod(
            size if (place, dim) in axis.slots else n for dim, n in enumerate(each.values.shape)
        )
        for place, each in enumerate(dense_operands(call))
    )


def _small_sizes(call: Call, random: Random) -> Iterator[Call]:
    for axis in _axes(call, random):
        yield from (axis.resized(call, size) for size in (0, 1) if size != axis.size)


def _sizes_of_one(call: Call, random: Random) -> Iterator[Call]:
    for axis in _axes(call, random):
        yield from _all_laid_out(layouts.odd_unit_strides, axis.resized(call, 1), random)


def _slimmed(call: Call, but: Axis, random: Random) -> Call:
    """Cuts the other axes, so that this one can grow far."""
    for axis in list(_axes(call, random)):
        if axis.size > 2 and axis.slots.isdisjoint(but.slots) and not axis.is_named:
            call = next(filter(is_valid, [axis.resized(call, 2)]), call)
    return call


def _series(call: Call, axis: Axis, random: Random) -> Iterator[Call]:
    slim = None
    for size in (each for each in _SIZES if each > axis.size):
        if _elements(call, axis, size) > _LARGEST_BASE:
            call = slim = slim or _slimmed(call, axis, random)
        # A size that an argument states too may be a count of kernel launches, as `groups` is.
        if _elements(call, axis, size) > _MOST_ELEMENTS // 2 + 3 or (axis.is_named and size > 5000):
            return
        yield axis.resized(call, size)


def _large_sizes(call: Call, random: Random) -> Iterator[Call]:
    for axis in _axes(call, random):
        yield from _while_quick(_series(call, axis, random))


def _all_sizes_grown(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls in which every size is a multiple of a tile, and then just past one."""
    axes = list(_axes(call, random))

    def grown_to(size: int) -> Call:
        grown = call
        for axis in axes:
            if _elements(grown, axis, size) <= (_MOST_ELEMENTS if len(axes) < 3 else 1 << 16):
                grown = axis.resized(grown, size)
        return grown

    yield from _while_quick(map(grown_to, (16, 33, 128, 515) if axes else ()))


def _medium_sizes(call: Call, random: Random) -> Iterator[Call]:
    for axis in _axes(call, random):
        size = random.choice((0, 1, 8, 16, 17, 32, 33, 64, 130))
        if _elements(call, axis, size) <= 4 * _LARGEST_BASE:
            yield axis.resized(call, size)


def _ranks(call: Call, random: Random) -> Iterator[Call]:
    rank = rank_of(call)
    ranks = dict.fromkeys((0, rank + 1, 9, max(rank - 1, 0), 1, 4, 5, 6))
    yield from filter(None, (with_rank(call, each) for each in ranks))


def _broadcast(call: Call, random: Random) -> Iterator[Call]:
    operands = data_of(call)
    for operand in _shuffled(operands, random) if len(operands) > 1 else ():
        tensor = operand.values
        if tensor.numel() > 1 and not trusts_its_caller(call):
            cut = tensor.narrow(random.randrange(tensor.dim()), 0, 1)
            for part in (cut, tensor[0], tensor.flatten()[0]):
                yield with_tensors(call, {operand: layouts.packed(part)})


def _numbers_on_cpu(call: Call, random: Random) -> Iterator[Call]:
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


def _shared(call: Call, random: Random) -> Iterator[Call]:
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


def _other_dtypes(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with one tensor in another dtype. The first keeps its own, which names the call."""
    for operand in indices_of(call):
        yield with_tensors(call, {operand: operand.values.to(torch.int32)})
    for dtype in _shuffled(_OTHER_DTYPES, random):
        for operand in [*data_of(call)[1:3], *outputs_of(call)[:1]]:
            is_higher = is_inexact(dtype) > is_inexact(operand.values.dtype)
            if dtype != operand.values.dtype and not (is_higher or trusts_its_caller(call)):
                yield with_tensors(call, {operand: _cast(operand.values, dtype)})


def _first_as_integers(call: Call, random: Random) -> Iterator[Call]:
    for first in data_of(call)[:-1][:1] if not trusts_its_caller(call) else ():
        if not first.values.is_floating_point():
            return
        yield with_tensors(
            call, {first: first.values.to(random.choice((torch.int32, torch.int64)))}
        )


def _some_gradients(call: Call, random: Random) -> Iterator[Call]:
    wanting = [each for each in dense_operands(call) if each.requires_grad]
    # With no gradient wanted, an op may take another path.
    for kept in [None, *wanting][: len(wanting) + (len(wanting) > 1)]:
        others = (each for each in wanting if each is not kept)
        yield with_operands(call, {each: replace(each, requires_grad=False) for each in others})


def _with_index(call: Call, operand: Operand, index: int) -> Call:
    changed = layouts.packed(operand.values)
    changed.view(-1)[-1] = index
    return with_tensors(call, {operand: changed})


def _usable_indices(call: Call) -> tuple[list[Operand], list[int]]:
    """Returns the tensors of indices, and the sizes that they may point into."""
    indices = [each for each in indices_of(call) if each.values.numel()]
    sizes = sorted({size for each in data_of(call) for size in each.values.shape if size})
    return ([], []) if trusts_its_caller(call) else (indices, sizes)


def _are_alike(one: Any, other: Any) -> bool:
    pairs = list(zip(tensors_in(one), tensors_in(other), strict=False))
    return bool(pairs) and all(are_identical(a.to_dense(), b.to_dense()) for a, b in pairs)


def _indices(call: Call, random: Random) -> Iterator[Call]:
    indices, sizes = _usable_indices(call)
    for operand in indices:
        # An op that does not count from the end may read outside its input, with no error.
        negative = _with_index(call, operand, -1)
        outcome = cpu_outcome(negative)
        if any(_are_alike(outcome, cpu_outcome(_with_index(call, operand, n - 1))) for n in sizes):
            yield negative
        for change in (values.constant, values.ties):
            yield from _revalued(call, [operand], change, random)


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


def _options(call: Call, random: Random, most: int | None = None) -> Iterator[Call]:
    """Yields calls with one argument changed. With `most`, each gets only its likeliest values."""

    def changed(parameter: OpParameter, value: Any) -> Iterator[Call]:
        others = _shuffled(_other_values(call, parameter, value)[:most], random)
        return (with_argument(call, parameter.name, each) for each in others)

    pairs = _shuffled(call.op.paired(call.arguments), random)
    free = (pair for pair in pairs if pair[0].name not in ("requires_grad", "pin_memory", "unsafe"))
    return iter(()) if trusts_its_caller(call) else in_turn(changed(*each) for each in free)


def _large_numbers(call: Call, random: Random) -> Iterator[Call]:
    for each in chain([call], _forms(call, random)):
        for parameter in (p for p in each.op.parameters if p.type_kind == "NumberType"):
            numbers = () if trusts_its_caller(each) else _NUMBERS
            if each.operands and not outputs_of(each):
                yield from _while_quick(with_argument(each, parameter.name, n) for n in numbers)


def _forms(call: Call, random: Random) -> Iterator[Call]:
    return in_other_overloads(call, _shuffled(family_of(call.op), random))


def _writing_forms(call: Call, random: Random) -> Iterator[Call]:
    ops = [each for each in family_of(call.op) if has_out(each) or is_in_place(each)]
    return in_other_overloads(call, _shuffled(ops, random))


def _written(call: Call, random: Random) -> Iterator[Call]:
    """Yields a call that writes to an argument, with that argument in each state that it may be in."""
    outputs = outputs_of(call)
    targets = outputs or data_of(call)[:1]
    for layout in _LAYOUTS[:7]:
        yield from _changing(call, targets, layout)
    if outputs:
        yield from _changing(call, outputs, lambda out: out.new_empty(0))
        yield from _changing(
            call, outputs, lambda out: out * math.nan if out.is_floating_point() else None
        )
    yield from _shared(call, random)
    yield from islice(_other_dtypes(call, random), 3)


def _then(first: Transform, second: Transform, each: int) -> Transform:
    """Returns a transform that makes `each` variants of every valid one of the first's."""

    def both(call: Call, random: Random) -> Iterator[Call]:
        for changed in filter(is_valid, first(call, random)):
            yield from islice(second(changed, random), each)

    return both


def _special_in_each(call: Call, random: Random) -> Iterator[Call]:
    """Yields the call itself, and with NaN in each input. An option may say to ignore that input."""
    yield call
    for operand in data_of(call)[:3]:
        yield from _revalued(call, [operand], _NAN, random)
    yield from islice(_any_layout(call, random), 1)


def _mixed(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with several changes at once, in an order in which none undoes another."""
    stages: list[list[Transform]] = [
        [_medium_sizes, _medium_sizes, _ranks, _broadcast],
        [_options],
        [_any_values, _any_values, _indices],
        [_forms, _other_dtypes, _some_gradients],
        [_any_layout],
    ]
    for _ in range(20):
        changed = call
        for stage in sorted(random.sample(range(len(stages)), 3)):
            tried = islice(random.choice(stages[stage])(changed, random), 3)
            changed = next(filter(is_valid, tried), changed)
        if changed is not call:
            yield changed


def _mistakes(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls that a kernel must check for: the CPU tells which of them are mistakes."""
    indices, sizes = _usable_indices(call)
    for operand in indices:
        beyond = (_with_index(call, operand, size) for size in sizes)
        yield from islice((each for each in beyond if not is_valid(each)), 1)
        yield _with_index(call, operand, -max(sizes, default=0) - 1)
    for parameter, value in call.op.paired(call.arguments) if not trusts_its_caller(call) else ():
        if names_dimension(parameter.name) and (type(value) is int or is_integers(value)):
            yield with_argument(call, parameter.name, rebuilt(value, lambda _: rank_of(call) + 2))
    for axis in _axes(call, random) if not trusts_its_caller(call) else ():
        if len({place for place, _ in axis.slots}) > 1:  # one grows alone, so no read is outside it
            yield Axis(axis.size, frozenset([max(axis.slots)]), False).resized(call, axis.size + 1)


def _out_of_domain(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with a negative input or option, or with integers, where the CPU refuses that."""
    tensors = (_revalued(call, [each], _NEGATIVE, random) for each in data_of(call)[:4])
    pairs = call.op.paired(call.arguments) if not trusts_its_caller(call) else ()
    numbers = (
        with_argument(call, p.name, -1 - abs(v)) for p, v in pairs if type(v) in (int, float)
    )
    integers = _changing(
        call, data_of(call), lambda t: t.long() + 10 if t.is_floating_point() else None
    )
    return (each for each in chain(integers, *tensors, numbers) if not is_valid(each))


def _follow_ups(call: Call, random: Random) -> Iterator[Variant]:
    """Yields calls that a cache of kernels, or of their buffers, may take for the one before."""
    for each in chain([call], islice(_forms(call, random), 6)):
        for parameter, value in each.op.paired(each.arguments):
            if isinstance(value, float) and math.isfinite(value) and not trusts_its_caller(each):
                for old, new in ((1e-8, 4e-7), (value, value * 1.001)):
                    earlier = with_argument(each, parameter.name, old)
                    yield Variant(with_argument(each, parameter.name, new), earlier=earlier)
    fresh = partial(_with_values, lambda t, r: values.more_like(t, t.shape, r))
    for transform in (fresh, _options, partial(_laid_out, layouts.transposed)):
        for changed in islice(filter(is_valid, transform(call, random)), 1):
            yield Variant(changed, earlier=call)


def _kind_of(call: Call) -> str:
    def form(value: Any) -> Any:
        if isinstance(value, Operand):
            return value.values.dim()
        return (value > 0) - (value < 0) + (value == 1) if type(value) in (int, float) else value

    return repr(rebuilt(call.arguments, form))


def bases_among(calls: Iterable[Call], effort: int) -> list[Call]:
    """Returns the calls that are worth varying: valid, not tiny, and as unlike as can be."""

    def richness(call: Call) -> tuple[bool, int]:
        tensors = [each.values for each in call.operands]
        is_plain = all(1 < each.numel() <= _LARGEST_BASE for each in tensors)
        return is_plain, sum(min(size, 4) - 1 for each in tensors for size in each.shape)

    kinds: dict[str, Call] = {}
    for call in sorted(calls, key=richness, reverse=True):
        if all(0 < each.values.numel() <= 16 * _LARGEST_BASE for each in call.operands):
            kinds.setdefault(_kind_of(call), call)

    def features(call: Call) -> set[str]:
        pairs = zip(call.op.parameters, call.arguments, strict=True)
        return {each.name + _kind_of(replace(call, arguments=[value])) for each, value in pairs}

    waiting = {place: (call, features(call)) for place, call in enumerate(kinds.values())}
    chosen: list[Call] = []
    seen: set[str] = set()
    while waiting and len(chosen) < _KINDS * effort:
        best = max(waiting, key=lambda p: (richness(waiting[p][0])[0], len(waiting[p][1] - seen)))
        call, own = waiting.pop(best)
        if is_valid(call):
            chosen.append(call)
            seen |= own
    return chosen


def _any_of(changes: Iterable[Transform]) -> Transform:
    return lambda call, random: chain.from_iterable(islice(c(call, random), 1) for c in changes)


def _all_laid_out(layout: layouts.Layout, call: Call, random: Random) -> list[Call]:
    return _changing(call, list(dense_operands(call)), layout)


@dataclass(frozen=True)
class _Share:
    """One transform's share of the variants. Its numbers are for each unit of effort."""

    transform: Callable[[Call, Random], Iterable[Call | Variant]]
    count: int
    width: int = _BASES  # of calls that take turns. The others wait until those have no more.


_ON_EVERY_KIND = _any_of(
    [
        partial(_all_laid_out, layouts.every_other),
        partial(_all_laid_out, layouts.channels_last),
        partial(_with_values, _NAN),
        _first_as_integers,
    ]
)
_ON_LARGE_SIZES = _any_of(
    [partial(_with_values, _NAN), partial(_with_values, values.ties), _any_layout]
)
_FAMILIES: dict[str, list[_Share]] = {
    "layouts": [_Share(partial(_laid_out, each), 6, width=3) for each in _LAYOUTS],
    "values": [_Share(partial(_with_values, each), 3) for each in _VALUES],
    "magnitudes": [_Share(_magnitudes, 24, width=1), _Share(_large_numbers, 12, width=1)],
    "every kind of call": [_Share(_ON_EVERY_KIND, 70, width=_KINDS)],
    "options": [_Share(_options, 30, width=3)],
    "options with values": [_Share(_then(partial(_options, most=2), _special_in_each, 5), 35, 1)],
    "overloads": [_Share(_then(_forms, each, 3), 12, width=2) for each in (_options, _any_values)],
    "outputs": [_Share(_then(_writing_forms, _written, 12), 30, width=1)],
    "operands": [
        _Share(each, 6, width=1)
        for each in (_numbers_on_cpu, _shared, _other_dtypes, _some_gradients, _broadcast)
    ],
    "indices": [_Share(_indices, 8, width=3)],
    "small sizes": [
        _Share(_small_sizes, 16, width=2),
        _Share(_ranks, 12, width=2),
        _Share(_sizes_of_one, 6, width=1),
    ],
    "large sizes": [
        _Share(_large_sizes, 35, width=1),
        _Share(_all_sizes_grown, 6, width=1),
        _Share(_then(_all_sizes_grown, _ON_LARGE_SIZES, 3), 9, width=1),
    ],
    "follow-ups": [_Share(_follow_ups, 12, width=1)],
    "mixed": [_Share(_mixed, 30)],
    "mistakes": [_Share(_mistakes, 8, width=2), _Share(_out_of_domain, 8, width=2)],
}


def _every_overload(bases: Sequence[Call]) -> Iterator[Variant]:
    for op in family_of(bases[0].op) if bases else ():
        calls = chain.from_iterable(in_other_overloads(base, [op]) for base in bases)
        yield from map(Variant, islice(calls, 1))


def families(bases: Sequence[Call], effort: int = 1) -> dict[str, Iterator[Variant]]:
    """Returns the variants of some calls by family. They are made on demand, and always alike."""

    def stream(name: str, place: int, share: _Share) -> Iterator[Variant]:
        random, width = Random(f"{name} {place}"), share.width * effort
        calls = bases[: max(_BASES * effort, width)]
        # Each transform starts at another call, so that all of them get their turn.
        start = 3 * place % max(len(calls), 1) if name in ("layouts", "values") else 0
        each = [share.transform(call, random) for call in [*calls[start:], *calls[:start]]]
        made = chain(in_turn(each[:width]), *each[width:])
        for variant in islice(made, share.count * effort):
            yield variant if isinstance(variant, Variant) else Variant(variant, name == "mistakes")

    return {"every overload": _every_overload(bases[: _BASES * effort])} | {
        name: in_turn([stream(name, *each) for each in enumerate(shares)])
        for name, shares in _FAMILIES.items()
    }
