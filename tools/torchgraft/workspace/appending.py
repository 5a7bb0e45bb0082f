"""Adds entries to the end of a TOML file, so that all that a person wrote there stays."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from torchgraft.errors import TorchgraftError


def with_entries(text: str, key: str, entries: Iterable[str], path: Path) -> str:
    """Returns the text with a `[[key]]` table for each of `entries`. `path` is for the message."""
    for entry in entries:
        text = f"{text.rstrip()}\n\n[[{key}]]\n{entry}"
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TorchgraftError(
            f"{path}: cannot be added to. Write its entries as [[{key}]]."
        ) from error
    return text
