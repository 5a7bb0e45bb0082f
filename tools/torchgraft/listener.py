"""How a verb tells of its progress while it works."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

# The share of the tests that is done, from 0 to 1, and the count of each outcome so far.
Progress = Callable[[float, Mapping[str, int]], None]
Item = TypeVar("Item")


class Listener:
    """This one ignores everything. Override the methods that you need."""

    def warn(self, warnings: Iterable[str]) -> None:
        """Something may be wrong, but the verb goes on."""

    @contextmanager
    def working(self, label: str) -> Iterator[Callable[[str], None]]:
        """Surrounds a slow step. What it yields is called with each new label."""
        yield lambda label: None

    @contextmanager
    def testing(self) -> Iterator[Progress | None]:
        """Surrounds a run of tests. What it yields is called several times a second."""
        yield None


@dataclass
class Tally:
    """How far a step has come with its items. The total is 0 while it counts none."""

    done: int = 0
    total: int = 0


_tally: ContextVar[Tally | None] = ContextVar("tally", default=None)


@contextmanager
def tallying(tally: Tally) -> Iterator[None]:
    """Lets `counting` write to the tally, wherever in the step it is called."""
    token = _tally.set(tally)
    try:
        yield
    finally:
        _tally.reset(token)


def counting(items: Iterable[Item], total: int) -> Iterator[Item]:
    """Yields the items, and counts them as the progress of the step. Of two loops, the outer counts."""
    tally = _tally.get()
    if not tally or tally.total > 1:
        tally = Tally()
    tally.done, tally.total = 0, total
    try:
        for item in items:
            yield item
            tally.done += 1
    finally:
        tally.total = 0
