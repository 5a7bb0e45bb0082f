"""Shows a verb's progress and warnings on the terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from torchgraft.cli.output import warn
from torchgraft.listener import Listener, Progress
from torchgraft.project import Project
from torchgraft.workspace.context import Context


class TerminalListener(Listener):
    """Writes to stderr. A spinner or a bar is shown only if that is a terminal."""

    def warn(self, warnings: Iterable[str]) -> None:
        warn(warnings)

    @contextmanager
    def working(self, label: str) -> Iterator[Callable[[str], None]]:
        if not sys.stderr.isatty():
            yield lambda label: None
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(label)) as status:
            yield lambda label: status.update(Text(label))

    @contextmanager
    def testing(self) -> Iterator[Progress | None]:
        if not sys.stderr.isatty():
            yield None
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            "left  {task.description}",
        )
        console = Console(stderr=True)
        with progress.Progress(
            *columns, console=console, transient=True, speed_estimate_period=600
        ) as bar:
            task = bar.add_task("starting the workers", total=1.0)

            def show(share: float, outcomes: Mapping[str, int]) -> None:
                counts = ", ".join(f"{count:,} {name}" for name, count in outcomes.items() if count)
                bar.update(task, completed=share, description=counts or "collecting")

            yield show


def terminal_context(folder: str = ".") -> Context:
    return Context(Project(folder).folder, TerminalListener())
