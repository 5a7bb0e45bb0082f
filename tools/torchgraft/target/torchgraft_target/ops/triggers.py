"""Finds what a failing call needs in order to fail, by undoing one of its traits at a time."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, takewhile
from random import Random
from typing import Any

import torch

from ..errors import error_line
from ..phrases import ANY_ARGUMENT, STRIDED, THE_CALL, THE_OVERLOAD, Phrase, Trait
from .call_words import argument_in_words
from .calls import Call, Operand, OpParameter, dtype_name, main_dtype
from .judge.inputs import is_inexact, leaves, rebuilt, tensors_in
from .traits import broadcast_shape, has_trait, operand_has, shown
from .varying import layouts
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
from .varying.values import SPECIAL, from_reals, ordinary, reals

_SECONDS = 60  # after which a search tries nothing more
_SMALL_SIZE, _TILE = 3, 64
_RARE = (
    *(Phrase.EMPTY, Phrase.ZERO_DIM, Phrase.SIZE_ABOVE, *STRIDED, Phrase.OFFSET, Phrase.ON_CPU),
    *(Phrase.NAN, Phrase.INFINITY, Phrase.ZEROS, Phrase.SIZE_ONE, Phrase.OTHER_DTYPE),
)
_ORDINARY_BOUNDS = {Phrase.LARGE: 10.0, Phrase.SMALL: 1e-3}


@dataclass(frozen=True)
class Trigger:
    call: Call  # it still fails, and has lost the traits that it does not need
    traits: tuple[str, ...] = ()  # with none, no input was found that passes
    words: str = ""

    @property
    def needs_strides(self) -> bool:
        """Whether the same call is right if its inputs are contiguous."""
        phrases = tuple(each.value for each in STRIDED)
        return any(each.endswith(phrases) for each in self.traits)


def _boundary(fails_at: Callable[[int], bool | None], passing: int, failing: int) -> int:
    """Returns the largest number that is not known to fail. Limits lie at powers of two."""
    while failing - passing > 1:
        low, high = passing.bit_length(), (failing - 1).bit_length()
        if low < high:
            middle = 1 << (low + high - 1) // 2
        elif passing.bit_count() == 1:
            middle = passing + 1
        else:
            middle = failing - 1 if failing.bit_count() == 1 else (passing + failing) // 2
        if (fails := fails_at(middle)) is None and middle + 1 < failing:
            middle += 1
            fails = fails_at(middle)
        if fails is None:
            break
        passing, failing = (passing, middle) if fails else (middle, failing)
    return passing


class _Search:
    """Tries changed calls. One that still fails takes the call's place."""

    def __init__(self, call: Call, fails: Callable[[Call], bool], tries: int) -> None:
        self.call, self._fails, self._tries = call, fails, tries
        self._deadline = time.monotonic() + _SECONDS
        self.found: dict[Trait, str] = {}  # each with a remark
        self.remarks: list[str] = []  # what is needed, but is no trait

    def fails(self, call: Call | None, but: Trait | None = None) -> bool | None:
        """Returns None if the call says nothing: it is invalid, or has lost a needed trait."""
        if not call or self._tries <= 0 or time.monotonic() > self._deadline:
            return None
        if not (
            all(has_trait(call, each) for each in self.found if each != but) and is_valid(call)
        ):
            return None
        self._tries -= 1
        return self._fails(call)

    def needs(self, *undone: Call | None) -> bool | None:
        """Returns whether the first valid one of those calls passes."""
        for call in undone:
            if call and (fails := self.fails(call)) is not None:
                self.call = call if fails else self.call
                return not fails
        return None

    def note(self, argument: str, phrase: Phrase, value: object = "", remark: str = "") -> None:
        self.found.setdefault(Trait(argument, phrase, str(value)), remark)

    def operands(self) -> Iterator[tuple[int, str]]:
        """Yields the place and the name of each tensor. The tensors themselves are replaced."""
        return enumerate(list(dense_operands(self.call).values()))

    def operand(self, place: int) -> Operand:
        return list(dense_operands(self.call))[place]

    def having(self, place: int, tensor: torch.Tensor | None) -> Call | None:
        return None if tensor is None else with_tensors(self.call, {self.operand(place): tensor})

    def holding(self, place: int, values: torch.Tensor) -> Call | None:
        return self.having(place, layouts.laid_like(values, self.operand(place).values))


def _undo_sharing(search: _Search) -> None:
    for parameter in search.call.op.parameters:
        value = search.call.argument(parameter.name)
        if isinstance(value, Operand) and operand_has(search.call, value, Phrase.REPEATED):
            apart = replace(value, values=layouts.laid_like(value.values, value.values))
            if search.needs(with_argument(search.call, parameter.name, apart)):
                search.note(parameter.name, Phrase.REPEATED)
                return


def _undo_places_and_dtypes(search: _Search) -> None:
    for place, name in search.operands():
        if not (operand := search.operand(place)).on_device:
            moved = with_operands(search.call, {operand: replace(operand, on_device=True)})
            if search.needs(moved):
                search.note(name, Phrase.ON_CPU)
        values, data = search.operand(place).values, data_of(search.call)
        main = main_dtype(each.values.dtype for each in data if each.on_device)
        is_mixed = main is not None and values.dtype != main
        if search.operand(place) in indices_of(search.call):
            if values.dtype != torch.int64 and search.needs(search.holding(place, values.long())):
                search.note(name, Phrase.DTYPE, values.dtype)
        elif is_mixed:
            cast = (values.real if values.is_complex() else values).to(main)
            if not trusts_its_caller(search.call) and search.needs(search.holding(place, cast)):
                beside = f"{dtype_name(values.dtype)} beside {dtype_name(cast.dtype)}"
                search.note(name, Phrase.OTHER_DTYPE, remark=beside)


def _undo_strides(search: _Search, place: int, name: str) -> None:
    values = search.operand(place).values
    plain = layouts.packed(values)
    is_odd = layouts.has_odd_unit_strides(values) and not values.storage_offset()
    if is_odd and search.needs(search.having(place, plain)):
        search.note(name, Phrase.UNIT_STRIDE)
    if not (phrase := layouts.layout_of(values)):
        return
    if search.needs(
        search.having(place, layouts.placed(plain, plain.stride(), values.storage_offset()))
    ):
        others = (layout(plain) for layout in (layouts.every_other, layouts.transposed))
        unlike = [each for each in others if each is not None and layouts.layout_of(each) != phrase]
        if all(search.fails(search.having(place, each)) is not False for each in unlike):
            search.note(name, Phrase.NOT_CONTIGUOUS)
        else:
            search.note(name, phrase, remark="not contiguous")


def _undo_layouts(search: _Search) -> None:
    for place, name in search.operands():
        values = search.operand(place).values
        if values.is_conj() or values.is_neg():
            resolved = values.resolve_conj().resolve_neg()
            if search.needs(search.having(place, resolved)):
                search.note(name, Phrase.LAZY)
        if (values := search.operand(place).values).storage_offset() and not values.is_conj():
            at_start = layouts.placed(values, values.stride())
            if search.needs(search.having(place, at_start)):
                search.note(name, Phrase.OFFSET)
        _undo_strides(search, place, name)


def _without(values: torch.Tensor, phrase: Phrase, bound: float) -> torch.Tensor | None:
    """Returns the tensor with as small a change as takes that trait away, or None if it lacks it."""
    parts = reals(values)
    if not (special := SPECIAL[phrase](parts, bound)).any():
        return None
    other = reals(ordinary(values.shape, values.dtype, Random(1)))
    if phrase is Phrase.TIES and not is_inexact(values.dtype):
        other = parts.max() + special.flatten().cumsum(0).reshape(parts.shape)
    elif phrase in (Phrase.HALVES, Phrase.WHOLE):
        other = parts + 0.25
    elif phrase in (Phrase.NEGATIVES, Phrase.NEGATIVE_ZERO):
        other = parts.abs()
    elif phrase in _ORDINARY_BOUNDS:
        other = other.copysign(parts)
    changed = from_reals(torch.where(special, other, parts), values.dtype)
    # A double cannot hold every integer.
    return changed if values.is_complex() else torch.where(special, changed, values)


def _magnitude(search: _Search, place: int, phrase: Phrase) -> float:
    """Returns the power of two past which the values fail."""
    values, is_large = search.operand(place).values, phrase is Phrase.LARGE
    parts, sign = reals(values), 1 if is_large else -1
    special = SPECIAL[phrase](parts, _ORDINARY_BOUNDS[phrase])
    furthest = (sign * parts[special].abs().log2()).max().item()

    def fails_at(exponent: int) -> bool | None:
        # Just inside that power, and odd, as a float holds every even integer a little longer.
        inside = 2.0 ** (sign * exponent)
        inside = inside * (1 - sign / 16) if is_inexact(values.dtype) else inside - 1
        beyond = SPECIAL[phrase](parts, inside)
        spread = inside * (1 - sign * reals(ordinary(values.shape, torch.float64, Random(1))) / 16)
        near = spread if values.is_floating_point() else torch.tensor(inside, dtype=torch.float64)
        new = from_reals(torch.where(beyond, near.copysign(parts), parts), values.dtype)
        return search.fails(search.holding(place, new))

    least = math.floor(sign * math.log2(_ORDINARY_BOUNDS[phrase]))
    exponent = _boundary(fails_at, least, max(math.ceil(furthest), least + 1))
    return 2**exponent if is_large and exponent < 40 else float(f"{2.0 ** (sign * exponent):.2g}")


def _undo_values(search: _Search) -> None:
    for place, name in search.operands():
        operand, known = search.operand(place), len(search.found)
        values, is_index = operand.values, operand in indices_of(search.call)
        if not values.numel() or values.dtype == torch.bool or operand in outputs_of(search.call):
            continue
        phrases = [each for each in SPECIAL if is_inexact(values.dtype) or each is not Phrase.WHOLE]
        if is_index:
            _undo_indices(search, place, name)
            continue
        plain = ordinary(values.shape, values.dtype, Random(place))
        if (is_needed := search.needs(search.holding(place, plain))) is False:
            if not operand_has(search.call, search.operand(place), Phrase.TIES):
                continue
            phrases = [Phrase.TIES]  # small integers repeat
        for phrase in phrases:
            bound = _ORDINARY_BOUNDS.get(phrase, 0)
            undone = _without(search.operand(place).values, phrase, bound)
            if undone is not None and search.needs(search.holding(place, undone)):
                search.note(name, phrase, _magnitude(search, place, phrase) if bound else "")
        if is_needed and len(search.found) == known:
            search.remarks.append(f"{name} has certain values")


def _undo_indices(search: _Search, place: int, name: str) -> None:
    values = search.operand(place).values
    if trusts_its_caller(search.call):
        return
    if (values < 0).any() and search.needs(search.holding(place, values.clamp(min=0))):
        search.note(name, Phrase.NEGATIVES)
    if operand_has(search.call, operand := search.operand(place), Phrase.TIES):
        shape, count = operand.values.shape, operand.values.numel()
        distinct = torch.arange(count, dtype=values.dtype).reshape(shape)
        along = (
            distinct // max(step, 1) % size
            for step, size in zip(distinct.stride(), shape, strict=True)
        )
        if search.needs(*(search.holding(place, each) for each in (distinct, *along))):
            search.note(name, Phrase.TIES)


def _plain_values(call: Call, parameter: OpParameter, value: Any) -> list[Any]:
    """Returns what the argument might be in a call with nothing special about it."""
    plain = [parameter.default] if parameter.has_default else []
    if isinstance(value, bool):
        plain.append(not value)
    elif names_dimension(parameter.name) and type(value) is int:
        plain += [dim for dim in reversed(range(rank_of(call))) if dim != value % rank_of(call)]
    elif names_dimension(parameter.name) and value in (None, [], ()):
        plain += [0, [0]]
    elif isinstance(value, str):
        plain.append(None)
    elif is_number(value) and not parameter.has_default:
        plain += [type(value)(2), type(value)(1)]
    elif is_integers(value) and not names_dimension(parameter.name):
        plain.append(value[:1] * len(value))
    elif is_integers(value) or (isinstance(value, Operand) and value is not call.arguments[0]):
        plain += [None] * parameter.takes_none
    return [each for each in plain if shown(each) != shown(value)]


def _name_value(search: _Search, parameter: OpParameter, passing: Any) -> None:
    """Notes the widest phrase that fits the argument's failing values."""
    name, value = parameter.name, search.call.argument(parameter.name)

    def fails_with(change: Callable[[Any], Any]) -> bool | None:
        return search.fails(with_argument(search.call, name, rebuilt(value, change)))

    if any(isinstance(item, Operand) for _, item in leaves(value)):
        search.note(name, Phrase.GIVEN)
    elif is_integers(value) and len(set(value)) > 1 and passing is not parameter.default:
        search.note(name, Phrase.UNEVEN, remark=shown(value))
    elif not (is_integers(value) or (is_number(value) and math.isfinite(abs(value)))):
        search.note(name, Phrase.EQUAL, shown(value))
    elif _needs_fraction(value, fails_with):
        search.note(name, Phrase.FRACTION)
    elif (
        is_number(value)
        and value.real < 0
        and fails_with(abs) is False
        and fails_with(lambda v: v - 1)
    ):
        search.note(name, Phrase.NEGATIVE)
    elif (
        is_number(value)
        and value.real > _SMALL_SIZE + 1
        and fails_with(lambda v: type(v)(3)) is False
    ):
        bound = _boundary(lambda n: fails_with(lambda v: type(v)(n)), 3, math.ceil(value.real))
        search.note(name, Phrase.ABOVE, bound)
    elif passing is parameter.default and _fails_with_others(value, passing, fails_with):
        is_given = passing is None or passing == []
        search.note(
            name, *((Phrase.GIVEN, "") if is_given else (Phrase.OTHER_THAN, shown(passing)))
        )
    else:
        search.note(name, Phrase.EQUAL, shown(value))


def _needs_fraction(value: Any, fails_with: Callable[[Any], bool | None]) -> bool:
    if not (isinstance(value, float) and value % 1):
        return False
    wholes = (fails_with(lambda v, step=step: v // 1 + step) for step in (1, 2))
    return all(each is False for each in wholes) and bool(fails_with(lambda v: v + 1))


def _fails_with_others(value: Any, default: Any, fails_with: Callable[[Any], bool | None]) -> bool:
    changes = [lambda each, step=step: each + step for step in (1, -1, 2)]
    others = (each for each in changes if shown(rebuilt(value, each)) != shown(default))
    return bool(next((fails for fails in map(fails_with, others) if fails is not None), False))


def _undo_options(search: _Search) -> None:
    for parameter in search.call.op.parameters:
        call, name = search.call, parameter.name
        value, rank = call.argument(name), rank_of(call)
        if (trusts_its_caller(call) and not isinstance(value, float)) or name == "device":
            continue
        if names_dimension(name) and rank and (type(value) is int or is_integers(value)):
            positive = rebuilt(value, rank.__rmod__)
            if positive != value and search.needs(with_argument(call, name, positive)):
                search.note(name, Phrase.NEGATIVE)
                continue
        for plain in _plain_values(search.call, parameter, search.call.argument(name)):
            if (fails := search.fails(other := with_argument(search.call, name, plain))) is None:
                continue
            if not fails:
                _name_value(search, parameter, plain)
            elif plain is parameter.default:
                search.call = other
            break


def _undo_ranks(search: _Search) -> None:
    for place, name in search.operands():
        operand = search.operand(place)
        if not operand.values.dim() and operand.on_device:
            if search.needs(with_rank(search.call, 1, operand), with_rank(search.call, 1)):
                search.note(name, Phrase.ZERO_DIM)
        elif (shape := broadcast_shape(search.call, operand)) and operand.on_device:
            whole = search.holding(place, operand.values.expand(shape))
            if not trusts_its_caller(search.call) and search.needs(whole):
                search.note(name, Phrase.BROADCAST)
    _undo_high_rank(search, 4)


def _undo_high_rank(search: _Search, usual: int) -> None:
    while (rank := rank_of(search.call)) > usual:
        if is_needed := search.needs(with_rank(search.call, rank - 1)):
            names = dense_operands(search.call)
            search.note(
                names[max(names, key=lambda each: each.values.dim())], Phrase.RANK, rank - 1
            )
        if is_needed is not False:
            break


def _name_size(search: _Search, axis: Axis, pivot: Slot, name: str, remark: str) -> None:
    """Notes why the call fails at this size, and not at a small one."""

    def fails_at(size: int) -> bool | None:
        return search.fails(axis.resized(search.call, size))

    size = axis.size
    if size % 2 == 0 and fails_at(size + 1) is False:
        tiles = (each for each in (2, 4, 8, 16, 32, _TILE) if size % each == 0)
        if tile := next((each for each in tiles if fails_at(size + each)), None):
            search.note(name, Phrase.ALIGNED, tile, remark)
        else:
            search.remarks.append(f"{name} has the size {size} ({remark})")
        return
    tile = _tile(fails_at, size)
    bound = _boundary(lambda n: fails_at(n + bool(tile and n % tile == 0)), _SMALL_SIZE, size)
    smallest = axis.resized(search.call, bound + 1 + bool(tile and (bound + 1) % tile == 0))
    if search.fails(smallest):
        search.call = smallest
    if tile:
        search.note(name, Phrase.UNALIGNED, tile, remark)
    if bound > _TILE and _depends_on_elements(search, pivot):
        count = search.operand(pivot[0]).values.numel()
        below = count // (bound + 1) * bound
        power = 1 << (count - 1).bit_length() - 1
        search.note(name, Phrase.ELEMENTS, max(below, power))
    elif bound > _SMALL_SIZE or size > _TILE:  # or a few more values only make it likelier to show
        search.note(name, Phrase.SIZE_ABOVE, bound, remark)


def _tile(fails_at: Callable[[int], bool | None], size: int) -> int | None:
    """Returns the number whose multiples pass, if there is one."""
    aligned = (size // _TILE + 1) * _TILE
    if size % _TILE == 0 or fails_at(aligned) is not False or not fails_at(aligned + 1):
        return None
    return next((each for each in (2, 4, 8, 16, 32) if fails_at(aligned + each) is False), _TILE)


def _depends_on_elements(search: _Search, pivot: Slot) -> bool:
    """Returns whether the call also fails with half that size, and more of another dimension."""
    call, axis = search.call, axis_of(search.call, pivot)
    if not axis:
        return False
    halved = axis.resized(call, axis.size // 2 + 1)
    slots = (slot for slot in slots_of(call) if slot[0] == pivot[0] and slot not in axis.slots)
    other = next(filter(None, (axis_of(halved, slot) for slot in slots)), None)
    wider = other.resized(halved, 2 * other.size) if other else with_rank(halved, rank_of(call) + 1)
    return bool(search.fails(wider))


def _axes(search: _Search, wanted: Callable[[int], bool]) -> Iterator[tuple[Axis, Slot, str, str]]:
    """Yields each axis of a wanted size, largest first, with the words for where it is."""
    seen: set[Slot] = set()

    def size_of(slot: Slot) -> int:
        return int(search.operand(slot[0]).values.size(slot[1]))

    for slot in sorted(slots_of(search.call), key=size_of, reverse=True):
        if slot not in seen and wanted(size_of(slot)) and (axis := axis_of(search.call, slot)):
            seen |= axis.slots
            operand = search.operand(slot[0])
            is_last = slot[1] == operand.values.dim() - 1
            where = "its last dimension" if is_last else f"dimension {slot[1]}"
            yield axis, slot, dense_operands(search.call)[operand], where


def _undo_sizes(search: _Search) -> None:
    for axis, _, name, where in _axes(search, lambda size: size < 2):
        if search.needs(axis.resized(search.call, _SMALL_SIZE), axis.resized(search.call, 2)):
            search.note(name, Phrase.SIZE_ONE if axis.size else Phrase.EMPTY, remark=where)
    for place, name in search.operands():
        operand = search.operand(place)
        is_stuck = not operand.values.numel() and operand not in outputs_of(search.call)
        if is_stuck and not any(each.phrase is Phrase.EMPTY for each in search.found):
            search.note(name, Phrase.EMPTY)  # no call without that could be made
    for axis, pivot, name, where in _axes(search, lambda size: size > _SMALL_SIZE + 1):
        if any(each.phrase is Phrase.ELEMENTS for each in search.found):
            break
        # A cut may lose the few values that fail, so others are tried before the size is blamed.
        is_by_value = search.remarks or any(each.phrase in SPECIAL for each in search.found)
        starts = _starts_of_cuts(search, axis)
        cuts = (search.needs(axis.resized(search.call, _SMALL_SIZE, each)) for each in starts)
        answers = list(takewhile(lambda is_needed: is_needed is not False, cuts))
        if len(answers) == len(starts) and any(answers) and (axis.size > _TILE or not is_by_value):
            _name_size(search, axis, pivot, name, where)


def _starts_of_cuts(search: _Search, axis: Axis) -> list[int]:
    """Returns where to cut an axis: at the values that the fault needs, and at both ends."""
    starts, last = [], axis.size - _SMALL_SIZE
    for trait, (place, dim) in product(search.found, axis.slots):
        operand = search.operand(place)
        if trait.phrase in SPECIAL and dense_operands(search.call)[operand] == trait.argument:
            special = SPECIAL[trait.phrase](reals(operand.values), float(trait.value or 0))
            starts += [min(each, last) for each in special.nonzero()[:1, dim].tolist()]
    return list(dict.fromkeys([*starts, 0, last]))


def _undo_form(search: _Search) -> None:
    op = search.call.op
    if not (is_in_place(op) or has_out(op)) or trusts_its_caller(search.call):
        return
    pairs = zip(outputs_of(search.call), tensors_in(cpu_outcome(search.call)), strict=False)
    fitting = {out: torch.ones_like(got) for out, got in pairs if out.values.shape != got.shape}
    name = dense_operands(search.call).get(next(iter(fitting))) if fitting else None
    if name and search.needs(with_tensors(search.call, fitting)):
        search.note(name, Phrase.EMPTY, remark="so it must be resized")
    plain = [each for each in family_of(op) if not (is_in_place(each) or has_out(each))]
    other = next(in_other_overloads(search.call, plain), None)
    names = {dense_operands(search.call).get(each) for each in outputs_of(search.call)}
    if names.isdisjoint(each.argument for each in search.found) and search.fails(other) is False:
        if is_in_place(op):
            search.note(THE_CALL, Phrase.IN_PLACE)
        else:
            search.note(min(filter(None, names)), Phrase.GIVEN)


def _undo_the_usual(search: _Search) -> None:
    """Looks for a trait that most calls have, so that the few which pass are not condemned."""
    if search.found or search.remarks or trusts_its_caller(search.call):
        return
    _undo_high_rank(search, 2)
    for axis, _, name, where in _axes(search, lambda size: not search.found):

        def fails_at(size: int, axis: Axis = axis) -> bool | None:
            return search.fails(axis.resized(search.call, size))

        if tile := _tile(fails_at, axis.size):
            search.note(name, Phrase.UNALIGNED, tile, where)
        elif axis.size < _TILE and fails_at(_TILE + 1) is False:
            bound = _boundary(lambda size: fails_at(size) is False, axis.size, _TILE + 1)
            search.note(name, Phrase.SIZE_BELOW, bound + 1, where)
    call = search.call
    if not search.found and rank_of(call) == 1 and search.fails(with_rank(call, 2)) is False:
        search.note(next(iter(dense_operands(call).values())), Phrase.ONE_DIM)
    if not search.found and call.op.overload:
        others = [each for each in family_of(call.op) if each.name == call.op.name]
        if any(search.fails(each) is False for each in in_other_overloads(call, others)):
            search.note(THE_OVERLOAD, Phrase.EQUAL, shown(call.op.overload))


_STEPS = (
    *(_undo_sharing, _undo_places_and_dtypes, _undo_layouts, _undo_values, _undo_ranks),
    *(_undo_sizes, _undo_options, _undo_form, _undo_the_usual),
)


def _trigger(call: Call, found: dict[Trait, str], remarks: Iterable[str] = ()) -> Trigger:
    words = [f"{trait} ({remark})" if remark else str(trait) for trait, remark in found.items()]
    return Trigger(call, tuple(map(str, found)), ", and ".join([*words, *remarks]))


def find_trigger(call: Call, fails: Callable[[Call], bool], tries: int = 150) -> Trigger:
    """Returns the traits without which the call passes. It asks `fails` at most `tries` times."""
    if isinstance(refusal := cpu_outcome(call), Exception):
        return _trigger(call, {Trait(THE_CALL, Phrase.REFUSED): error_line(refusal)[:150]})
    search = _Search(call, fails, tries)
    for step in _STEPS:
        # A dtype such as float8 lacks the ops that some changes need. The other steps still count.
        with contextlib.suppress(RuntimeError):
            step(search)
    return _trigger(search.call, search.found, search.remarks)


def contrast(call: Call, passing: Sequence[Call]) -> Trigger:
    """Returns what a call has that none of the passing ones has. It is for a call that kills."""
    if isinstance(cpu_outcome(call), Exception):
        return find_trigger(call, bool, tries=0)
    found: dict[Trait, str] = {}
    for operand, name in dense_operands(call).items() if passing else ():
        sizes = (each.values.shape for other in passing for each in dense_operands(other))
        largest = max((size for shape in sizes for size in shape), default=0)
        for phrase in _RARE:
            trait = Trait(name, phrase, str(largest) if phrase is Phrase.SIZE_ABOVE else "")
            anywhere = replace(trait, argument=ANY_ARGUMENT)
            if operand_has(call, operand, phrase, largest) and not any(
                has_trait(each, anywhere) for each in passing
            ):
                found[trait] = "no input that passed was so"
                break
    return _trigger(call, found)


def after_call(earlier: Call, call: Call) -> Trigger:
    """Returns the trigger of a call that fails only after another one."""
    before = {
        each.name: argument_in_words(value) for each, value in earlier.op.paired(earlier.arguments)
    }
    now = {each.name: argument_in_words(value) for each, value in call.op.paired(call.arguments)}
    changes = [
        f"{key} was {before[key]}, and now is {now[key]}"
        for key in now
        if before.get(key, now[key]) != now[key]
    ]
    remark = "; ".join(changes) or "it had the same shapes"
    return _trigger(call, {Trait(THE_CALL, Phrase.FOLLOWS): remark})
