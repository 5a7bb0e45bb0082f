"""Drives slots from the scheduler, one thread for each."""

import threading
import time
from collections.abc import Callable, Sequence

from torchgraft.errors import TorchgraftError
from torchgraft.report.results import Result
from torchgraft.run.scheduler import Scheduler
from torchgraft.run.slot import Message, Slot, SlotLost

_MESSAGE_KEPT = 1000
_DETAILS_KEPT = 7000
_LIMIT_SIGN = "torchgraft simulator limit: "
# How long a cluster may be without any machine before the run gives up.
_PATIENCE = 120.0


def _result(test_id: str, event: Message) -> Result:
    message, details = event.get("message", ""), event.get("details", "")
    limit = event["outcome"] in ("failed", "error") and _LIMIT_SIGN in message + details
    if len(details) > _DETAILS_KEPT:
        details = f"{details[: _DETAILS_KEPT // 2]}\n[...]\n{details[-_DETAILS_KEPT // 2 :]}"
    if event.get("output"):
        details += f"\nLast output:\n{event['output']}"
    if event.get("poisoned"):
        details += (
            f"\nAfter this test the device answered a probe with {event['poisoned']}, "
            "so its worker was replaced."
        )
    return Result(
        id=test_id,
        outcome=event["outcome"],
        seconds=round(event.get("seconds", 0.0), 4),
        used_device=event.get("used_device"),
        message=message[:_MESSAGE_KEPT].strip(),
        details=details.strip(),
        simulator_limit=limit,
        called=event.get("called", ""),
    )


class Controller:
    """`on_device` sees each slot's device, and refuses it or returns the run's scheduler."""

    def __init__(self, on_device: Callable[[Message], Scheduler]) -> None:
        self._on_device = on_device
        self._scheduler: Scheduler
        self._changed = threading.Condition()
        self._stopping = False
        self._error: BaseException | None = None
        self._working: set[int] = set()
        self._last_loss: float | None = None
        self._started = False

    def _handle(self, number: int, path: str, event: Message, began: float) -> Message | None:
        """Returns the answer to send, if the event asks for one."""
        scheduler, kind = self._scheduler, event["kind"]
        if kind == "more":
            return {"kind": "tests", "names": scheduler.next_batch(number)}
        if kind == "result":
            scheduler.finished(number, _result(f"{path}::{event['name']}", event))
        elif kind == "collected":
            scheduler.collected(number, event["names"], time.monotonic() - began)
        elif kind == "file":
            scheduler.faulted(number, _result(path, event))
        elif kind == "fatal":
            raise TorchgraftError(f"pytest refuses its arguments: {event['message']}")
        elif kind == "ended":
            scheduler.ended(number)
            self._changed.notify_all()
        return None

    def _work(self, number: int, slot: Slot) -> None:
        while True:
            with self._changed:
                while not (task := self._scheduler.next_job(number)):
                    if self._stopping or self._scheduler.done:
                        return
                    self._changed.wait(0.5)
            message: Message | None = {"kind": "job", "path": task.path, "fresh": task.fresh}
            began, events = time.monotonic(), list[Message]()
            while not any(event["kind"] == "ended" for event in events):
                events, message = slot.exchange(message), None
                with self._changed:
                    for event in events if self._started else ():
                        message = self._handle(number, task.path, event, began)
                    if self._stopping:
                        return

    def _drive(self, number: int, make_slot: Callable[[], Slot]) -> None:
        while not self._stopping:
            slot = make_slot()
            try:
                device = slot.start()
                with self._changed:
                    if self._stopping:
                        return
                    self._scheduler = self._on_device(device)
                    self._started = True
                    self._working.add(number)
                self._work(number, slot)
                return
            except SlotLost:
                with self._changed:
                    if self._started:
                        self._scheduler.lost(number)
                    self._last_loss = time.monotonic()
            finally:
                slot.close()
                with self._changed:
                    self._working.discard(number)
                    self._changed.notify_all()

    def _guarded(self, number: int, make_slot: Callable[[], Slot]) -> None:
        try:
            self._drive(number, make_slot)
        except BaseException as error:
            with self._changed:
                self._error = self._error or error
                self._changed.notify_all()

    def _abandoned(self) -> bool:
        since = self._last_loss
        return not self._working and since is not None and time.monotonic() - since > _PATIENCE

    def run(self, slots: Sequence[Callable[[], Slot]], tick: Callable[[], None]) -> str:
        """Returns why it stopped early, or nothing. No result is recorded after it returns."""
        reason = ""
        try:
            for number, make_slot in enumerate(slots):
                threading.Thread(
                    target=self._guarded, args=(number, make_slot), daemon=True
                ).start()
            with self._changed:
                while not (self._error or (self._started and self._scheduler.done)):
                    if self._abandoned():
                        reason = "every machine was lost"
                        break
                    tick()
                    self._changed.wait(0.2)
        except KeyboardInterrupt:
            reason = "the run was interrupted"
        finally:
            with self._changed:
                self._stopping = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._working, timeout=10)
                self._started = False
        if self._error:
            raise self._error
        return reason
