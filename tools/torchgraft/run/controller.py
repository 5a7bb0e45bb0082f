"""Drives slots from the scheduler, one thread for each."""

import threading
import time
from collections.abc import Callable, Sequence
from enum import StrEnum

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import FAILURES, RAISED, BadDevice, Outcome, Result
from torchgraft.run.pool import CardPool, Seat
from torchgraft.run.ranks import lacked_devices
from torchgraft.run.scheduler import Scheduler
from torchgraft.run.slot import Assignment, Slot, SlotLost
from torchgraft.target.torchgraft_target import messages

_MESSAGE_KEPT = 1000
_DETAILS_KEPT = 7000
_LIMIT_SIGN = "torchgraft simulator limit: "
# How long a cluster may be without any machine before the run gives up.
_PATIENCE = 120.0
# How long tests that start ranks wait for cards that a cluster has not handed over yet.
_PATIENCE_FOR_CARDS = 60.0

DEATHS = (Outcome.CRASHED, Outcome.TIMEOUT)
News = messages.Report | messages.Finding | messages.Trying


class Stop(StrEnum):
    """Why a run ended before its last test."""

    INTERRUPTED = "the run was interrupted"
    NO_SOUND_DEVICE = "every device failed its probe"
    NO_MACHINE = "every machine was lost"


def _result(test_id: TestId, report: messages.Report) -> Result:
    details = report.details
    is_limit = report.outcome in RAISED and _LIMIT_SIGN in report.message + details
    if len(details) > _DETAILS_KEPT:
        details = f"{details[: _DETAILS_KEPT // 2]}\n[...]\n{details[-_DETAILS_KEPT // 2 :]}"
    if report.output:
        details += f"\nLast output:\n{report.output}"
    if details and report.spared_by:
        details += f"\nOps ran on the CPU, as they crash: {', '.join(report.spared_by)}."
    if report.probe_problem:
        details += (
            f"\nAfter this test the device failed its probe ({report.probe_problem}), "
            "so its worker was replaced."
        )
    failed_in = OpCall.parse(report.in_op if report.outcome in FAILURES else "")
    return Result(
        id=str(test_id),
        outcome=Outcome(report.outcome),
        seconds=round(report.seconds, 4),
        used_device=report.used_device,
        message=report.message[:_MESSAGE_KEPT].strip(),
        details=details.strip(),
        simulator_limit=is_limit,
        called=report.called,
        op=failed_in.op,
        dtype=failed_in.dtype,
        limit=next(iter(report.limits), ""),
        other_limits=tuple(report.limits[1:]),
        fell_back=tuple(report.fell_back),
        in_subprocess=report.in_subprocess,
    )


def _suspect(path: str, event: messages.Event) -> str:
    """Returns the id of the test or file that the event ends, if a bad card may be behind that."""
    if isinstance(event, messages.FileReport):
        return "" if event.outcome == Outcome.SKIPPED else path
    if isinstance(event, messages.Report) and (event.probe_problem or event.outcome in DEATHS):
        return str(TestId.of(path, event.name))
    return ""


class EventListener:
    """Hears what workers say of each test, beyond its result. This one does nothing with it."""

    def triage_plan(self, test_id: TestId) -> messages.TriagePlan | None:
        """Returns a plan if a worker is to examine the test for triage."""
        return None

    def collected(self, path: str, names: list[str]) -> None:
        """Receives the names of all tests that a file has yielded, also of those that are deselected."""

    def hear(self, test_id: TestId, event: News) -> None:
        """Receives news of a test. A report comes here before the scheduler has it."""


class Controller:
    """Runs jobs on slots. `on_device` sees each slot's device, and returns the run's scheduler."""

    def __init__(
        self,
        on_device: Callable[[messages.Device], Scheduler],
        most_jobs: int | None = None,
        listener: EventListener | None = None,
    ) -> None:
        self._on_device, self._listener = on_device, listener or EventListener()
        self._scheduler: Scheduler
        self._pool = CardPool(most_jobs)
        self._seats: dict[int, Seat] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._error: BaseException | None = None
        self._working: set[int] = set()
        self._unseated: set[int] = set()
        self._alive: set[int] = set()
        self._began = time.monotonic()
        self._last_loss: float | None = None
        self._started = False
        self._device_type = ""
        self._has_many_slots = False
        self.bad_devices: list[BadDevice] = []

    def _take_result(self, number: int, job: Assignment, report: messages.Report) -> None:
        result = _result(TestId.of(job.task.path, report.name), report)
        could_have_more = job.cards and not job.task.ranks and self._has_many_slots
        if could_have_more and lacked_devices(result, self._device_type):
            self._scheduler.needs_all_devices(number, result)
        elif report.name:
            self._scheduler.finished(number, result)
        else:
            self._scheduler.faulted(number, result)

    def _next_tests(self, number: int, job: Assignment) -> messages.Batch:
        if self._scheduler.takes_back_tests(number):
            return messages.Batch([], enough=True)
        names = self._scheduler.next_batch(number)
        plans = {name: self._listener.triage_plan(TestId.of(job.task.path, name)) for name in names}
        return messages.Batch(names, {name: plan for name, plan in plans.items() if plan})

    def _handle(
        self, number: int, job: Assignment, event: messages.Event, began: float
    ) -> messages.Batch | None:
        """Returns the answer to send, if the event asks for one."""
        if isinstance(event, News) and not isinstance(event, messages.FileReport):
            self._listener.hear(TestId.of(job.task.path, event.name), event)
        match event:
            case messages.WantsBatch():
                return self._next_tests(number, job)
            case messages.Report():
                self._take_result(number, job, event)
            case messages.Collected():
                self._listener.collected(job.task.path, [*event.names, *event.deselected])
                self._scheduler.collected(number, event.names, time.monotonic() - began)
            case messages.BadArguments():
                raise TorchgraftError(f"pytest refuses its arguments: {event.message}")
        return None

    def _probe(
        self, number: int, slot: Slot, cards: tuple[str, ...], after: str = ""
    ) -> messages.Device | None:
        """Retires those of the cards that are bad. Returns a sound one's description."""
        device = slot.start(cards)
        if not device.problem:
            return device
        if len(cards) > 1:
            each = [self._probe(number, slot, (card,), after) for card in cards]
            return next(filter(None, each), None)
        with self._changed:
            if self._pool.retire(number, cards[0]):
                hostname = self._seats[number].hostname
                self.bad_devices.append(BadDevice(hostname, cards[0], device.problem, after))
        return None

    def _next_job(self, number: int) -> Assignment | None:
        if self._seats[number].cards:
            # Ranks leave the machine's other workers idle, so they come last.
            late = time.monotonic() - self._began > _PATIENCE_FOR_CARDS
            kinds = (False, True) if late or not self._unseated else (False,)
        else:
            kinds = (True, False)  # their files take turns, so they start first
        for ranks in kinds:
            may_start = self._pool.may_start(number, ranks)
            if may_start and (task := self._scheduler.next_job(number, ranks)):
                cards = self._pool.start(number, ranks)
                return Assignment(task, cards, self._pool.workers_beside(number))
        return None

    def _run_job(self, number: int, slot: Slot, job: Assignment) -> None:
        message: Assignment | messages.Batch | None = job
        began, events, suspect = time.monotonic(), list[messages.Event](), ""
        while not any(isinstance(event, messages.Exited) for event in events):
            events, message = slot.exchange(message), None
            with self._changed:
                for event in events if self._started else ():
                    message = self._handle(number, job, event, began)
                    suspect = _suspect(job.task.path, event) or suspect
                if self._stopping:
                    return
        # A test often spoils only its own process. A new one tells whether the card is bad.
        if suspect and job.cards:
            self._probe(number, slot, job.cards, suspect)
        with self._changed:
            if self._started:
                self._scheduler.ended(number, self._pool.any_bad(number, job.cards))
            self._pool.finish(number)
            self._changed.notify_all()

    def _work(self, number: int, slot: Slot) -> None:
        while True:
            with self._changed:
                if self._stopping or self._scheduler.done or self._pool.is_out(number):
                    return
                if not (job := self._next_job(number)):
                    self._changed.wait(0.5)
                    continue
            self._run_job(number, slot, job)

    def _open(self, number: int, slot: Slot) -> bool:
        """Returns whether the slot can take tests."""
        seat = slot.seat()
        with self._changed:
            self._seats[number] = seat
            self._pool.join(number, seat)
            self._unseated.discard(number)
        device = self._probe(number, slot, seat.cards)
        with self._changed:
            if self._stopping or not device:
                return False
            self._scheduler = self._on_device(device)
            self._device_type, self._started = device.device_type, True
            self._pool.admit(number)
            self._working.add(number)
            self._changed.notify_all()
        return True

    def _drive(self, number: int, make_slot: Callable[[], Slot]) -> None:
        while not self._stopping:
            slot = make_slot()
            try:
                if self._open(number, slot):
                    self._work(number, slot)
                return
            except SlotLost:
                with self._changed:
                    if self._started:
                        self._scheduler.lost(number)
                    self._last_loss = time.monotonic()
            finally:
                with self._changed:
                    self._pool.leave(number)
                slot.close()
                with self._changed:
                    self._working.discard(number)
                    self._changed.notify_all()

    def _guarded(self, number: int, make_slot: Callable[[], Slot]) -> None:
        error = None
        try:
            self._drive(number, make_slot)
        except BaseException as raised:
            error = raised
        with self._changed:
            self._error = self._error or error
            self._alive.discard(number)
            self._changed.notify_all()

    def _is_over(self) -> bool:
        # A card that hangs its probe is named even if the others have done all the work.
        return self._started and self._scheduler.done and not self._pool.has_cards_on_trial

    def _wait(self, tick: Callable[[], None]) -> Stop | None:
        while not (self._error or self._is_over()):
            if not self._alive:
                return Stop.NO_SOUND_DEVICE
            since = self._last_loss
            if not self._working and since is not None and time.monotonic() - since > _PATIENCE:
                return Stop.NO_MACHINE
            tick()
            self._changed.wait(0.2)
        return None

    def run(self, slots: Sequence[Callable[[], Slot]], tick: Callable[[], None]) -> Stop | None:
        """Returns why it stopped early, if it did. No result is recorded after it returns."""
        self._alive, self._unseated = set(range(len(slots))), set(range(len(slots)))
        self._has_many_slots = len(slots) > 1
        try:
            for number, make_slot in enumerate(slots):
                threading.Thread(
                    target=self._guarded, args=(number, make_slot), daemon=True
                ).start()
            with self._changed:
                reason = self._wait(tick)
        except KeyboardInterrupt:
            reason = Stop.INTERRUPTED
        finally:
            with self._changed:
                self._stopping = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._working, timeout=10)
                self._started = False
        if self._error:
            raise self._error
        return reason
