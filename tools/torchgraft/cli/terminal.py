"""Shows a verb's progress and warnings on stderr: live on a terminal, and as plain lines in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from torchgraft.cli.output import printable, warn
from torchgraft.listener import Listener, Progress, Tally, tallying
from torchgraft.project import Project
from torchgraft.workspace.context import Context

# Between the lines of a log. A command that ends within the first pause prints none.
SHORTEST_PAUSE, LONGEST_PAUSE = 10.0, 60.0


@dataclass
class _Step:
    """What a verb is doing. The work sets its fields, and a display reads them at its own pace."""

    label: str
    tally: Tally = field(default_factory=Tally)

    def __str__(self) -> str:
        done, total = self.tally.done, self.tally.total
        return printable(self.label + (f": {done:,} of {total:,} done" if total > 1 else ""))

    def __rich__(self) -> Any:
        from rich.text import Text

        return Text(str(self))


def _testing_label(share: float, outcomes: Mapping[str, int], seconds: float) -> str:
    counts = [f"{count:,} {name}" for name, count in outcomes.items() if count]
    # An estimate from the first few files would be far off.
    minutes = round(seconds * (1 - share) / share / 60) if share > 0.05 else 0
    left = [f"about {minutes:,} min left"] if minutes else []
    return ", ".join([f"testing: {int(share * 100)}% done", *counts, *left])


class TerminalListener(Listener):
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._next_line = self._began + SHORTEST_PAUSE

    def warn(self, warnings: Iterable[str]) -> None:
        warn(warnings)

    def _log(self, step: _Step, ended: threading.Event) -> None:
        while not ended.wait(self._next_line - time.monotonic()):
            seconds = time.monotonic() - self._began
            pause = min(max(seconds / 4, SHORTEST_PAUSE), LONGEST_PAUSE)
            self._next_line = self._began + seconds + pause
            line = f"[{timedelta(seconds=int(seconds))}] {step}\n"
            # Past `sys.stderr`, whose lock a child would inherit if the work forked just now.
            with suppress(OSError):
                os.write(2, line.encode(errors="backslashreplace"))

    @contextmanager
    def _logging(self, step: _Step) -> Iterator[None]:
        ended = threading.Event()
        thread = threading.Thread(target=self._log, args=(step, ended), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _showing(self, step: _Step) -> AbstractContextManager[object]:
        if not sys.stderr.isatty():
            return self._logging(step)
        from rich.console import Console

        return Console(stderr=True).status(step)

    @contextmanager
    def working(self, label: str) -> Iterator[Callable[[str], None]]:
        step = _Step(label)
        with tallying(step.tally), self._showing(step):
            yield lambda label: setattr(step, "label", label)

    @contextmanager
    def testing(self) -> Iterator[Progress | None]:
        began, last = time.monotonic(), 0.0

        def progress(share: float, outcomes: Mapping[str, int]) -> None:
            nonlocal began, last
            if share < last - 0.5:  # another round, as when triage follows a run
                began = time.monotonic()
            last = share
            show(_testing_label(share, outcomes, time.monotonic() - began))

        with self.working("preparing the tests") as show:
            yield progress


def terminal_context(folder: str = ".") -> Context:
    return Context(Project(folder).folder, TerminalListener())
