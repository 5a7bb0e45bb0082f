"""Streams and events. They keep their names and times; all work is done when a call returns."""

from __future__ import annotations

import time
from typing import Any

import torch

from ..settings import DEVICE_TYPE, DISPATCH_KEY
from .devices import DeviceLike, _exchange_device, existing_index

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "_set_stream_by_id",
    "current_stream",
    "default_stream",
    "set_stream",
    "stream",
]

_DEVICE_TYPE_ID = int(getattr(torch._C._autograd.DeviceType, DISPATCH_KEY))


class Event(torch.Event):
    device: torch.device | None = None  # that of the stream on which it was recorded
    _is_timed: bool

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        event = super().__new__(cls, DEVICE_TYPE, enable_timing=enable_timing)
        event._is_timed = enable_timing
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = stream or current_stream()
        super().record(_plain(stream))
        self._recorded_at, self.device = time.perf_counter(), stream.device

    def elapsed_time(self, end_event: Event) -> float:
        # torch's own takes no subclass. Kernels end before they return, so the clock is right.
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (hasattr(self, "_recorded_at") and hasattr(end_event, "_recorded_at")):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1000 * (end_event._recorded_at - self._recorded_at)

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(_plain(stream or current_stream()))


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        place = torch.device(DEVICE_TYPE, existing_index(device))
        return super().__new__(cls, place, priority=priority)

    @property
    def npu_stream(self) -> int:
        return int(self.stream_id)

    def record_event(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        self.wait_event(stream.record_event())


def _identity(stream_id: int, index: int) -> dict[str, int]:
    return {"stream_id": stream_id, "device_index": index, "device_type": _DEVICE_TYPE_ID}


def _plain(stream: torch.Stream) -> torch.Stream:
    return torch.Stream(**_identity(stream.stream_id, stream.device_index))


def _stream(stream_id: int, index: int) -> Stream:
    found: Stream = Stream(**_identity(stream_id, index))
    return found


def current_stream(device: DeviceLike = None) -> Stream:
    index = existing_index(device)
    return _stream(torch.accelerator.current_stream(index).stream_id, index)


def default_stream(device: DeviceLike = None) -> Stream:
    return _stream(0, existing_index(device))


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    set_stream(Stream(**_identity(stream_id, device_index)))


class StreamContext:
    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self._device = _exchange_device(self.stream.device_index)
            self._previous = current_stream()
            set_stream(self.stream)

    def __exit__(self, *error: object) -> None:
        if self.stream is not None:
            set_stream(self._previous)
            _exchange_device(self._device)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)
