"""What verbs print, and how they end."""

import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from torchgraft.report.json_text import json_lines

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escapes control characters, as text from a test or a patch must not steer the terminal."""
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
    sys.stdout.flush()


def finish(form: str, top: Mapping[str, Any], lines: Iterable[str], ok: bool = True) -> NoReturn:
    """Prints `top` as JSON or `lines` as text, as `form` says, and exits with 0 if `ok`, else 1."""
    if form == "json":
        print_json(top)
    else:
        print_lines(lines)
    raise click.exceptions.Exit(0 if ok else 1)
