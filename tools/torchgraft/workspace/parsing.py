"""Parses TOML and JSON into plain values, and explains what is wrong with their syntax."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.limits import DEEPEST, LARGEST_TOML, line_too_deep
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import briefly


def too_deep(where: object, line: int) -> TorchgraftError:
    return TorchgraftError(f"{where}: line {line} is nested over the limit of {DEEPEST} levels.")


def _odd_character(text: str, error: Exception) -> str:
    """Names the character at the error if it is not ASCII, as a curly quote looks like a plain one."""
    place = re.search(r"line (\d+),? column (\d+)", str(error))
    rows = text.split("\n")[int(place[1]) - 1 :] if place else []
    found = rows[0][int(place[2]) - 1 :][:1] if place and rows else ""
    return "" if found.isascii() else f" It has a {unicodedata.name(found, 'character')} there."


def parse_toml(path: Path) -> dict[str, Any]:
    if line := line_too_deep(text := read_text(path, LARGEST_TOML)):
        raise too_deep(path, line)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise TorchgraftError(
            f"{path}: not valid TOML: {error}.{_odd_character(text, error)}"
        ) from error


def _repeated_keys(text: str, where: str) -> Iterator[str]:
    """Yields a message for each key that a table of valid JSON has twice, with its line."""
    tables: list[set[str]] = []
    line, counted = 1, 0
    for token in re.finditer(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]', text):
        if token[0] == "{":
            tables.append(set())
        elif token[0] == "}":
            tables.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in tables[-1]:
                line, counted = line + text.count("\n", counted, token.start()), token.start()
                place = f"{where}: line {line}" if "\n" in text else where
                yield f"{place}: {briefly(key)} comes twice, which hides the first. Join the two."
            tables[-1].add(key)


def parse_json(text: str, where: str, warnings: list[str] | None = None) -> Any:
    """Parses JSON. A key with two values is refused, or is added to `warnings` if those are given."""
    if line := line_too_deep(text):
        raise too_deep(where, line)
    repeats = False

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        values = dict(pairs)
        if len(values) < len(pairs):
            repeats |= warnings is not None or any(values[key] != each for key, each in pairs)
        return values

    try:
        top = json.loads(text, object_pairs_hook=table)
    except (ValueError, RecursionError) as error:
        raise TorchgraftError(
            f"{where}: not valid JSON: {error}.{_odd_character(text, error)}"
        ) from error
    if repeats:
        if warnings is None:
            raise TorchgraftError(next(_repeated_keys(text, where)))
        warnings += _repeated_keys(text, where)
    return top
