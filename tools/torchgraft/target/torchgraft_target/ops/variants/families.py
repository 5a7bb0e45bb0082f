"""Says which transforms make up each family of variants, and how many each may give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from random import Random

from ..calls import Call
from ..varying import layouts, values
from ..varying.editing import is_valid
from ..varying.overloads import family_of, in_other_overloads
from .bases import BASES, KINDS
from .mistakes import mistakes, out_of_domain
from .of_arguments import (
    first_as_integers,
    follow_ups,
    forms,
    large_numbers,
    numbers_on_cpu,
    other_dtypes,
    other_indices,
    other_options,
    shared,
    some_gradients,
    writing_forms,
    written_states,
)
from .of_sizes import (
    all_sizes_grown,
    broadcast,
    large_sizes,
    largest_size,
    medium_sizes,
    other_ranks,
    sizes_of_one,
    sizes_past_a_tile,
    small_sizes,
)
from .of_tensors import (
    LAYOUTS,
    NAN,
    VALUES,
    all_laid_out,
    any_layout,
    any_values,
    growing_magnitudes,
    laid_out,
    special_in_each,
    with_values,
)
from .streams import Transform, Variant, any_of, in_turn, then


def _mixed(call: Call, random: Random) -> Iterator[Call]:
    """Yields calls with several changes at once, in an order in which none undoes another."""
    stages: list[list[Transform]] = [
        [medium_sizes, medium_sizes, other_ranks, broadcast],
        [other_options],
        [any_values, any_values, other_indices],
        [forms, other_dtypes, some_gradients],
        [any_layout],
    ]
    for _ in range(20):
        changed = call
        for stage in sorted(random.sample(range(len(stages)), 3)):
            tried = islice(random.choice(stages[stage])(changed, random), 3)
            changed = next(filter(is_valid, tried), changed)
        if changed is not call:
            yield changed


@dataclass(frozen=True)
class _Share:
    """One transform's share of the variants. Its numbers are for each unit of effort."""

    transform: Callable[[Call, Random], Iterable[Call | Variant]]
    count: int
    width: int = BASES  # of calls that take turns. The others wait until those have no more.
    has_reserve: bool = True  # or there are no others


_ON_EVERY_KIND = any_of(
    [
        partial(all_laid_out, layouts.every_other),
        partial(all_laid_out, layouts.channels_last),
        partial(with_values, NAN),
        first_as_integers,
    ]
)
_ON_LARGE_SIZES = any_of([partial(with_values, NAN), partial(with_values, values.ties), any_layout])
_FAMILIES: dict[str, list[_Share]] = {
    "layouts": [_Share(partial(laid_out, each), 6, width=3) for each in LAYOUTS],
    "values": [_Share(partial(with_values, each), 3) for each in VALUES],
    "magnitudes": [_Share(growing_magnitudes, 24, width=1), _Share(large_numbers, 12, width=1)],
    "every kind of call": [_Share(_ON_EVERY_KIND, 70, width=KINDS)],
    "options": [_Share(other_options, 30, width=3)],
    "options with values": [
        _Share(then(partial(other_options, most=2), special_in_each, 5), 35, 1)
    ],
    "overloads": [
        _Share(then(forms, each, 3), 12, width=2) for each in (other_options, any_values)
    ],
    "outputs": [_Share(then(writing_forms, written_states, 12), 30, width=1)],
    "operands": [
        _Share(each, 6, width=1)
        for each in (numbers_on_cpu, shared, other_dtypes, some_gradients, broadcast)
    ],
    "indices": [_Share(other_indices, 8, width=3)],
    "small sizes": [
        _Share(small_sizes, 16, width=2),
        _Share(other_ranks, 12, width=2),
        _Share(sizes_of_one, 6, width=1),
    ],
    "large sizes": [
        _Share(large_sizes, 56, width=1, has_reserve=False),
        _Share(sizes_past_a_tile, 14),
        _Share(largest_size, 1, width=1),
        _Share(all_sizes_grown, 6, width=1),
        _Share(then(all_sizes_grown, _ON_LARGE_SIZES, 3), 9, width=1),
    ],
    "follow-ups": [_Share(follow_ups, 12, width=1)],
    "mixed": [_Share(_mixed, 30)],
    "mistakes": [_Share(mistakes, 8, width=2), _Share(out_of_domain, 8, width=2)],
}


def _every_overload(bases: Sequence[Call]) -> Iterator[Variant]:
    for op in family_of(bases[0].op) if bases else ():
        calls = chain.from_iterable(in_other_overloads(base, [op]) for base in bases)
        yield from map(Variant, islice(calls, 1))


def families(bases: Sequence[Call], effort: int = 1) -> dict[str, Iterator[Variant]]:
    """Returns the variants of some calls by family. They are made on demand, and always alike."""

    def stream(name: str, place: int, share: _Share) -> Iterator[Variant]:
        random, width = Random(f"{name} {place}"), share.width * effort
        calls = bases[: max(BASES * effort, width) if share.has_reserve else width]
        # Each transform starts at another call, so that all of them get their turn.
        start = 3 * place % max(len(calls), 1) if name in ("layouts", "values") else 0
        each = [share.transform(call, random) for call in [*calls[start:], *calls[:start]]]
        made = chain(in_turn(each[:width]), *each[width:])
        for variant in islice(made, share.count * effort):
            yield variant if isinstance(variant, Variant) else Variant(variant, name == "mistakes")

    return {"every overload": _every_overload(bases[: BASES * effort])} | {
        name: in_turn([stream(name, *each) for each in enumerate(shares)])
        for name, shares in _FAMILIES.items()
    }
