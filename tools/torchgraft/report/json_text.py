"""JSON that is written piece by piece, with one record on a line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any


def _plain(value: object) -> object:
    return list(value) if isinstance(value, Iterator) else str(value)


def json_lines(top: Mapping[str, Any]) -> Iterator[str]:
    """Its values may be lists or iterators of any length. Paths are written as text."""
    yield "{"
    for number, (key, value) in enumerate(top.items()):
        yield f"{',' if number else ''}\n  {json.dumps(key)}: "
        if not isinstance(value, list | Iterator):
            yield json.dumps(value, default=_plain)
            continue
        opening = "["
        for item in value:
            yield f"{opening}\n    {json.dumps(item, default=_plain)}"
            opening = ","
        yield "[]" if opening == "[" else "\n  ]"
    yield "\n}\n"
