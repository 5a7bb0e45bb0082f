"""What a transform is, and how the calls that transforms yield are put together."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from random import Random
from typing import TypeVar

from ..calls import Call
from ..judge.inputs import tensors_in
from ..varying.editing import cpu_outcome, is_valid

_Item = TypeVar("_Item")
MOST_ELEMENTS = 1 << 21
_MOST_RESULTS = 300  # an op such as `unbind` gives one for each index
_SLOW_STEP = 0.02  # seconds on the CPU, after which a series goes no higher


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


def shuffled(items: Iterable[_Item], random: Random) -> list[_Item]:
    listed = list(items)
    return random.sample(listed, len(listed))


def while_quick(calls: Iterable[Call]) -> Iterator[Call]:
    """Yields the calls of a series that gets harder, until the CPU finds one slow."""
    for call in calls:
        start = time.process_time()
        outcome = cpu_outcome(call)
        seconds = time.process_time() - start
        sizes = [each.numel() for each in tensors_in(outcome)]
        is_large = len(sizes) > _MOST_RESULTS or max(sizes, default=0) > MOST_ELEMENTS
        if not (is_large or seconds > 4 * _SLOW_STEP or isinstance(outcome, Exception)):
            yield call
        if is_large or seconds > _SLOW_STEP:
            return


def then(first: Transform, second: Transform, each: int) -> Transform:
    """Returns a transform that makes `each` variants of every valid one of the first's."""

    def both(call: Call, random: Random) -> Iterator[Call]:
        for changed in filter(is_valid, first(call, random)):
            yield from islice(second(changed, random), each)

    return both


def any_of(changes: Iterable[Transform]) -> Transform:
    return lambda call, random: chain.from_iterable(islice(c(call, random), 1) for c in changes)
