"""Tries combinations of likely arguments until the CPU takes one."""

import contextlib
import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from ..inspection.isolation import each_isolated
from .names import namespace_for
from .running import execute, test_names
from .scenario import Scenario, Value, bound_names

SECONDS = 15  # for one call
_IN_ONE_CHILD = 30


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


def _works(source: str) -> bool:
    with contextlib.suppress(Exception, SystemExit), test_names() as names:
        execute(source, names)
        return True
    return False


def first_that_works(
    start: Scenario, options: Mapping[str, Sequence[Value]], most: int
) -> Scenario | None:
    due = filter(is_coherent, islice(_combinations(start, options), most))
    while group := list(islice(due, _IN_ONE_CHILD)):
        namespace_for("\n".join(each.source for each in group))  # so that no child imports it again
        found: list[str] = []

        def attempt(source: str, found: list[str] = found) -> tuple[bool, bool]:
            found += [source] if not found and _works(source) else []
            return source in found, True

        outcomes = each_isolated([partial(attempt, each.source) for each in group], SECONDS)
        if True in outcomes or outcomes[-1] is None:
            return group[outcomes.index(True)] if True in outcomes else None
    return None
