"""Turns messages into lines of JSON, and back."""

import json
from typing import Any

_TAG = "<message>"
_classes: dict[str, type] = {}


class Message:
    """A value that can go to another process. Its class must have a name of its own."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _classes[cls.__name__] = cls


def _as_table(message: object) -> dict[str, Any]:
    if not isinstance(message, Message):
        raise TypeError(f"a {type(message).__name__} is no message")
    return {_TAG: type(message).__name__, **vars(message)}


def _from_table(table: dict[str, Any]) -> object:
    return _classes[table.pop(_TAG)](**table) if _TAG in table else table


def encode(value: object) -> str:
    """Returns one line of JSON for messages and plain values."""
    return json.dumps(value, default=_as_table)


def decode(line: str | bytes | bytearray) -> Any:
    """Returns the value, with lists for its tuples, or None for a line that a kill cut off."""
    try:
        return json.loads(line, object_hook=_from_table)
    except (ValueError, TypeError, KeyError):
        return None
