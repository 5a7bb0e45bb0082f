"""JSON that is written piece by piece, with one record on a line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any


def _plain(value: object) -> object:
    return list(value) if isinstance(value, Iterator) else str(value)


_encode = json.JSONEncoder(default=_plain).encode


def json_lines(top: Mapping[str, Any]) -> Iterator[str]:
    """Yields the text of `top`, whose values may be lists or iterators. Paths become text."""
    yield "{"
    for number, (key, value) in enumerate(top.items()):
        yield f"{',' if number else ''}\n  {json.dumps(key)}: "
        if not isinstance(value, list | Iterator):
            yield _encode(value)
            continue
        opening = "["
        for item in value:
            yield f"{opening}\n    {_encode(item)}"
            opening = ","
        yield "[]" if opening == "[" else "\n  ]"
    yield "\n}\n"
