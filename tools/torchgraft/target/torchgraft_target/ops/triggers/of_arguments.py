"""Undoes a call's options, and its form: in place, or with `out=`."""

import math
from collections.abc import Callable
from typing import Any

from ...phrases import THE_CALL, Phrase
from ..calls import Call, Operand, OpParameter
from ..judge.inputs import leaves, rebuilt
from ..traits import shown
from ..varying.editing import (
    dense_operands,
    is_integers,
    is_number,
    misfit_outputs,
    names_dimension,
    outputs_of,
    trusts_its_caller,
    with_argument,
    with_tensors,
)
from ..varying.overloads import family_of, has_out, in_other_overloads, is_in_place
from ..varying.sizes import rank_of
from .search import SMALL_SIZE, Search, boundary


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
        plain += [value[:1]] if is_integers(value) else []
        plain += [None] * parameter.takes_none
    return [each for each in plain if shown(each) != shown(value)]


def _name_value(search: Search, parameter: OpParameter, passing: Any) -> None:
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
        and value.real > SMALL_SIZE + 1
        and fails_with(lambda v: type(v)(3)) is False
    ):
        bound = boundary(lambda n: fails_with(lambda v: type(v)(n)), 3, math.ceil(value.real))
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


def undo_options(search: Search) -> None:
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
                search.keep(other)
            break


def undo_form(search: Search) -> None:
    op = search.call.op
    if not (is_in_place(op) or has_out(op)) or trusts_its_caller(search.call):
        return
    fitting = misfit_outputs(search.call)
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
