"""Tries combinations of likely arguments until the CPU takes one."""

import contextlib
import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from ...processes import restart_clock
from ..inspection.isolation import Died, isolated
from .names import namespace_for
from .running import execute, test_names
from .scenario import Scenario, Value, bound_names

SECONDS = 15  # for one call
_IN_ONE_CHILD = 30
_MOST_DEATHS = 3


def related_first(values: Sequence[Value], receiver: Value | None) -> list[Value]:
    """Puts first the values that share the receiver's set-up, as a node of its own graph does."""
    own = set(receiver.setup) if receiver else set()
    return sorted(values, key=lambda value: not own.intersection(value.setup))


def is_coherent(scenario: Scenario) -> bool:
    """Returns whether no variable is bound twice: two recipes may use one name."""
    names = bound_names(scenario.written()[0])
    return len(names) == len(set(names))


def _combinations(start: Scenario, options: Mapping[str, Sequence[Value]]) -> Iterator[Scenario]:
    """Yields the combinations, in the order of the sum of the values' places in their lists."""
    lists = [related_first(values, start.receiver) for values in options.values()]
    due = [(0, (0,) * len(lists))] if all(lists) else []
    seen = set(due)
    while due:
        total, places = heapq.heappop(due)
        chosen = (values[place] for values, place in zip(lists, places, strict=True))
        yield replace(start, arguments=dict(zip(options, chosen, strict=True)))
        for n, place in enumerate(places):
            later = (total + 1, (*places[:n], place + 1, *places[n + 1 :]))
            if place + 1 < len(lists[n]) and later not in seen:
                seen.add(later)
                heapq.heappush(due, later)


def _first_in(sources: Sequence[str]) -> int | None:
    for number, source in enumerate(sources):
        restart_clock()
        with contextlib.suppress(Exception, SystemExit), test_names() as names:
            execute(source, names)
            return number
    return None


def first_that_works(
    start: Scenario, options: Mapping[str, Sequence[Value]], most: int
) -> Scenario | None:
    scenarios = list(filter(is_coherent, islice(_combinations(start, options), most)))
    deaths = 0
    due = [scenarios[n : n + _IN_ONE_CHILD] for n in range(0, len(scenarios), _IN_ONE_CHILD)]
    while due and deaths < _MOST_DEATHS:
        group = due.pop(0)
        sources = [each.source for each in group]
        namespace_for("\n".join(sources))  # here, so that no child imports it again
        try:
            if (number := isolated(partial(_first_in, sources), SECONDS)) is not None:
                return group[number]
        except Died:
            deaths += 1
            due[:0] = [[each] for each in group] if len(group) > 1 else []
    return None
