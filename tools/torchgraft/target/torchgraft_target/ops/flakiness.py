"""Tells a change that decides a test's outcome from a test that fails at random."""

import time
from collections.abc import Callable

_MOST_PAIRS = 8


def decides_outcome(passes: Callable[[bool], bool], least_pairs: int, seconds: float) -> bool:
    """Returns whether the test always passes with a change, and never without it.

    `passes(changed)` runs it once. A quick test gets further pairs of runs, for those `seconds`.
    """
    deadline = time.monotonic() + seconds
    for pair in range(_MOST_PAIRS):
        if pair >= least_pairs and time.monotonic() > deadline:
            break
        # This order never repeats itself, so a test that fails every other time cannot follow it.
        first = bool(pair.bit_count() % 2)
        if any(passes(changed) != changed for changed in (first, not first)):
            return False
    return True
