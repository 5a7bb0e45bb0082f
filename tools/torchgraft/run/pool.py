"""Decides which cards each job gets. It starts no process, and reads no clock."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Seat:
    """Where a slot is, and the cards that are its own. Only hardware has cards."""

    machine: str
    hostname: str
    cards: tuple[str, ...] = ()


class CardPool:
    """Hands out cards: a job takes its slot's or, if its tests start ranks, all of its machine."""

    def __init__(self, most_jobs: int | None = None) -> None:
        self._most_jobs = most_jobs
        self._seats: dict[int, Seat] = {}
        self._on_trial: set[int] = set()  # their cards are being probed for the first time
        self._jobs: dict[int, bool] = {}  # by slot: whether its tests start ranks
        self._bad: set[tuple[str, str]] = set()

    def join(self, slot: int, seat: Seat) -> None:
        self._seats[slot] = seat
        self._on_trial.add(slot)

    def admit(self, slot: int) -> None:
        self._on_trial.discard(slot)

    def leave(self, slot: int) -> None:
        self._seats.pop(slot, None)
        self._on_trial.discard(slot)
        self._jobs.pop(slot, None)

    def retire(self, slot: int, card: str) -> bool:
        """Returns whether the card was in use until now."""
        known = self.any_bad(slot, (card,))
        self._bad.add((self._seats[slot].machine, card))
        return not known

    @property
    def has_cards_on_trial(self) -> bool:
        return any(self._seats[slot].cards for slot in self._on_trial)

    def _own_cards(self, slot: int) -> tuple[str, ...]:
        return tuple(card for card in self._seats[slot].cards if not self.any_bad(slot, (card,)))

    def _neighbours(self, slot: int) -> list[int]:
        """Returns the slots of its machine, itself among them."""
        machine = self._seats[slot].machine
        return sorted(other for other, seat in self._seats.items() if seat.machine == machine)

    def _machine_cards(self, slot: int) -> tuple[str, ...]:
        cards = {card for other in self._neighbours(slot) for card in self._own_cards(other)}
        # Ascend's driver sees no card at all unless their numbers rise.
        return tuple(sorted(cards, key=lambda card: (len(card), card)))

    def any_bad(self, slot: int, cards: tuple[str, ...]) -> bool:
        return any((self._seats[slot].machine, card) in self._bad for card in cards)

    def is_out(self, slot: int) -> bool:
        """Returns whether all of its cards are bad."""
        return bool(self._seats[slot].cards) and not self._own_cards(slot)

    def may_start(self, slot: int, ranks: bool) -> bool:
        if self._most_jobs and len(self._jobs) >= self._most_jobs:
            return False
        neighbours = self._neighbours(slot)
        running = [self._jobs[other] for other in neighbours if other in self._jobs]
        if not self._seats[slot].cards:
            # Each process has devices of its own, but the ports are the machine's.
            return not (ranks and any(running))
        if not ranks:
            return not any(running)
        if running or self._on_trial.intersection(neighbours):
            return False
        # On a smaller machine, tests might skip that a larger one can run.
        largest = max(len(self._machine_cards(other)) for other in self._seats)
        return len(self._machine_cards(slot)) == largest

    def start(self, slot: int, ranks: bool) -> tuple[str, ...]:
        """Returns the job's cards."""
        self._jobs[slot] = ranks
        return self._machine_cards(slot) if ranks else self._own_cards(slot)

    def workers_beside(self, slot: int) -> int:
        """Returns how many workers share the machine's memory with the slot's job, itself included."""
        if self._jobs[slot] and self._seats[slot].cards:
            return 1
        workers = len(self._neighbours(slot))
        return min(workers, self._most_jobs or workers)

    def finish(self, slot: int) -> None:
        del self._jobs[slot]
