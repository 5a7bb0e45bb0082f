"""Refuses ranks that share a card, when HCCL does: as a group first uses a device."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from . import settings

# What collectives.cpp passes in place of a peer's rank.
_ALL_RANKS, _BARRIER = -1, -2
_TIME_TO_READ_A_REFUSAL = timedelta(seconds=10)


@dataclass
class _Communicators:
    """A rank's communicators in one group: one for each card that it has used, in that order."""

    cards: list[int] = field(default_factory=list)
    connected: set[tuple[int, int]] = field(default_factory=set)  # of a card and a peer


_groups: WeakKeyDictionary[Any, _Communicators] = WeakKeyDictionary()
_library = torch.library.Library("torchgraft_sim", "FRAGMENT")


def _failing_call() -> str:
    if settings.IS_NPU:
        return "HCCL function error: hcclCommInitRootInfoConfig"
    return f"{settings.collective_library().upper()} error"


def _cards_of(ranks: Sequence[int], store: Any, number: int) -> list[int]:
    keys = [f"card/{number}/{rank}" for rank in ranks]
    seconds = int(os.environ.get("HCCL_CONNECT_TIMEOUT") or 120)
    try:
        store.wait(keys, timedelta(seconds=seconds))
    except RuntimeError as error:
        raise RuntimeError(
            f"{_failing_call()}: not all of ranks {list(ranks)} came "
            f"to make a communicator within {seconds} s. Did only some of them change their device?"
        ) from error
    return [int(store.get(key)) for key in keys]


def _refuse_shared_cards(own_rank: int, ranks: Sequence[int], store: Any, number: int) -> None:
    cards = _cards_of(ranks, store, number)
    shared = next((card for card in cards if cards.count(card) > 1), None)
    if shared is None:
        return
    # The rank that serves the store must stay until the others have read it.
    with contextlib.suppress(RuntimeError):
        store.set(f"refused/{own_rank}", "")
        store.wait([f"refused/{rank}" for rank in ranks], _TIME_TO_READ_A_REFUSAL)
    sharing = [str(rank) for rank, card in zip(ranks, cards, strict=True) if card == shared]
    raise RuntimeError(
        f"{_failing_call()}, error code is 1\n"
        f"Ranks {' and '.join(sharing)} use the same physical device, card {shared}. Give each rank "
        "its own, as with torch.accelerator.set_device_index(rank)."
    )


def _store_of(group: Any) -> Any:
    """Returns the group's store, or None if another library serves it, such as torch's fake one."""
    known = dist.distributed_c10d._world.pg_map.get(group)
    ours = f"{settings.DEVICE_TYPE}:{settings.collective_library()}"
    if known and ours in dist.get_backend_config(group).split(","):
        return dist.PrefixStore("communicators", known[1])
    return None


def _connect(group: Any, card: int, peer: int) -> None:
    made = _groups.setdefault(group, _Communicators())
    if peer == _BARRIER:  # it uses a device that the group has used, or else the current one
        card, peer = made.cards[0] if made.cards else card, _ALL_RANKS
    if (card, peer) in made.connected:
        return
    if (store := _store_of(group)) is not None:
        rank = group.rank()
        if card not in made.cards:
            store.set(f"card/{len(made.cards)}/{rank}", str(card))
            made.cards.append(card)
        number = made.cards.index(card)
        if peer == _ALL_RANKS:
            _refuse_shared_cards(rank, range(group.size()), store, number)
        elif number == 0 and peer < group.size():  # later, the peer's card is not known
            _refuse_shared_cards(rank, sorted({rank, peer}), store, number)
    made.connected.add((card, peer))


def _connect_and_count(boxed_group: Any, card: int, peer: int) -> int:
    """Returns the group's size, or 0 if another library serves it."""
    group = dist.ProcessGroup.unbox(boxed_group)
    _connect(group, card, peer)
    return 0 if _store_of(group) is None else int(group.size())


def register() -> None:
    """Defines the op that collectives.cpp calls before each collective on the device."""
    _library.define(
        "connect(__torch__.torch.classes.c10d.ProcessGroup group, int card, int peer) -> int"
    )
    _library.impl("connect", _connect_and_count, "CompositeExplicitAutograd")
