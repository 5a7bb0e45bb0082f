"""Makes the slots of this machine, and shares its cards and threads among them."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

from torchgraft.backends.profile import Profile
from torchgraft.run.slot import LocalSlot, Slot, SlotSpec
from torchgraft.workspace.machine import cores

SlotMakers = list[Callable[[], Slot]]
# Given the number of slots, the helpers that are worth importing once in each.
Preloader = Callable[[int], tuple[str, ...]]


def with_threads(spec: SlotSpec, threads: int) -> SlotSpec:
    chosen = os.environ.get("OMP_NUM_THREADS") or str(max(1, threads))
    return replace(spec, variables={**spec.variables, "OMP_NUM_THREADS": chosen})


def allowed_cards(profile: Profile) -> list[str]:
    """Returns the cards to which the environment limits this process, if it does."""
    return os.environ.get(profile.visible_devices or "", "").replace(",", " ").split()


def _cards(spec: SlotSpec) -> list[str]:
    # Counting costs an import of torch, for which every slot would wait.
    if named := allowed_cards(spec.profile):
        return list(dict.fromkeys(named))
    with closing(LocalSlot(spec)) as slot:
        count = max(slot.count_devices(), 1)
    if not spec.profile.visible_devices:
        return ["0"]  # with no way to hide a card, tests use the first
    return [str(index) for index in range(count)]


def _shares(cards: list[str], jobs: int) -> list[tuple[str, ...]]:
    if jobs > len(cards):
        return [(cards[slot % len(cards)],) for slot in range(jobs)]
    bounds = [slot * len(cards) // jobs for slot in range(jobs + 1)]
    return [tuple(cards[start:end]) for start, end in pairwise(bounds)]


@contextmanager
def local_slots(spec: SlotSpec, jobs: int | None, preloader: Preloader) -> Iterator[SlotMakers]:
    """Yields this machine's slots. On hardware each has one card, or more if `jobs` is smaller."""
    cards = _cards(spec) if spec.profile.is_hardware else []
    jobs = jobs or len(cards) or cores()
    spec = with_threads(replace(spec, preload=preloader(jobs)), cores() // jobs)
    shares = _shares(cards, jobs) if cards else [()] * jobs
    yield [partial(LocalSlot, spec, share) for share in shares]
