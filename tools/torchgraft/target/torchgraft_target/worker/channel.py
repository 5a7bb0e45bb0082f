"""Messages to and from the controller: JSON objects, one on a line."""

import os
from typing import TypeVar

from ..encoding import decode, encode
from ..messages import Event

Wanted = TypeVar("Wanted")


class Channel:
    def __init__(self, requests: int, events: int) -> None:
        self.requests, self.events = requests, events
        self._unread = b""
        self._owner = os.getpid()
        self.share(False)

    def share(self, inheritable: bool) -> None:
        os.set_inheritable(self.requests, inheritable)
        os.set_inheritable(self.events, inheritable)

    def take_over(self) -> None:
        self._owner = os.getpid()

    def send(self, event: Event) -> None:
        if os.getpid() != self._owner:
            os._exit(0)  # a test forked, and its child came back into the test loop
        # The first newline ends what a killed worker left half written.
        data = memoryview(f"\n{encode(event)}\n".encode())
        while data:
            data = data[os.write(self.events, data) :]

    def receive(self, kind: type[Wanted]) -> Wanted | None:
        """Returns the next message of that kind, or None when the controller is gone."""
        while True:
            while b"\n" not in self._unread:
                if not (data := os.read(self.requests, 1 << 16)):
                    return None
                self._unread += data
            line, _, self._unread = self._unread.partition(b"\n")
            # Anything else was meant for a worker that died.
            if isinstance(message := decode(line), kind):
                return message
