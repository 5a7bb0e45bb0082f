"""What verbs print, and how they end."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import typer

from torchgraft.cli.options import Format
from torchgraft.report.json_text import json_lines

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a test or a patch must not steer the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def shown(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(printable(line) + "\n" for line in lines)
    sys.stdout.flush()


def print_json(top: Mapping[str, Any]) -> None:
    sys.stdout.writelines(json_lines(top))


def finish(form: Format, top: Mapping[str, Any], lines: Iterable[str], ok: bool = True) -> NoReturn:
    if form == Format.JSON:
        print_json(top)
    else:
        print_lines(lines)
    raise typer.Exit(0 if ok else 1)


@contextmanager
def working(label: str) -> Iterator[Callable[[str], None]]:
    """A spinner, on a terminal only. What it yields changes the label."""
    if not sys.stderr.isatty():
        yield lambda label: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(label)) as status:
        yield lambda label: status.update(Text(label))


@contextmanager
def test_progress() -> Iterator[Callable[[float, Mapping[str, int]], None] | None]:
    """A bar with counts and the time left, on a terminal only."""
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
