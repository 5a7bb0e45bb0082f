"""Undoes what a call's tensors have: their sharing, places, dtypes, layouts and values."""

import math
from dataclasses import replace
from random import Random

import torch

from ...phrases import Phrase
from ..calls import Operand, dtype_name, main_dtype
from ..judge.inputs import is_inexact
from ..traits import operand_has
from ..varying import layouts
from ..varying.editing import (
    data_of,
    indices_of,
    names_index,
    outputs_of,
    trusts_its_caller,
    with_argument,
    with_operands,
)
from ..varying.values import SPECIAL, from_reals, ordinary, reals
from .search import Search, boundary

_ORDINARY_BOUNDS = {Phrase.LARGE: 10.0, Phrase.SMALL: 1e-3}


def undo_sharing(search: Search) -> None:
    for parameter in search.call.op.parameters:
        value = search.call.argument(parameter.name)
        if isinstance(value, Operand) and operand_has(search.call, value, Phrase.REPEATED):
            apart = replace(value, values=layouts.laid_like(value.values, value.values))
            if search.needs(with_argument(search.call, parameter.name, apart)):
                search.note(parameter.name, Phrase.REPEATED)
                return


def undo_places_and_dtypes(search: Search) -> None:
    for place, name in search.operands():
        if not (operand := search.operand(place)).on_device:
            moved = with_operands(search.call, {operand: replace(operand, on_device=True)})
            if search.needs(moved):
                search.note(name, Phrase.ON_CPU)
        values, data = search.operand(place).values, data_of(search.call)
        main = main_dtype(each.values.dtype for each in data if each.on_device)
        # Integers beside floats are indices only if the op takes no floats in their place.
        cast = (values.real if values.is_complex() else values).to(main or values.dtype)
        is_index = search.operand(place) in indices_of(search.call)
        is_fixed = cast.dtype == values.dtype or (is_index and names_index(name))
        is_fixed = is_fixed or trusts_its_caller(search.call)
        if is_needed := None if is_fixed else search.needs(search.holding(place, cast)):
            beside = f"{dtype_name(values.dtype)} beside {dtype_name(cast.dtype)}"
            search.note(name, Phrase.OTHER_DTYPE, remark=beside)
        may_widen = is_needed is None and is_index and values.dtype != torch.int64
        if may_widen and search.needs(search.holding(place, values.long())):
            search.note(name, Phrase.DTYPE, values.dtype)


def _undo_strides(search: Search, place: int, name: str) -> None:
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


def undo_layouts(search: Search) -> None:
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


def _magnitude(search: Search, place: int, phrase: Phrase) -> float:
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
    exponent = boundary(fails_at, least, max(math.ceil(furthest), least + 1))
    return 2**exponent if is_large and exponent < 40 else float(f"{2.0 ** (sign * exponent):.2g}")


def undo_values(search: Search) -> None:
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


def _undo_indices(search: Search, place: int, name: str) -> None:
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
