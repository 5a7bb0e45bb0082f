"""Cuts the changed functions out of a Python file, since they compile far sooner than all of it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from torchgraft.source.landmarks import long_strings

Span = tuple[int, int]
# A statement at the margin that holds others, or else a method.
_BORDER = re.compile(rb"\n(?:(class |def |if |try:|with |for |while |async )| {4}def )")


def _borders(content: bytes, last: int) -> Iterator[int]:
    """Yields the offsets at which pieces start, up to the first one past `last`."""
    strings, in_class = long_strings(content), False
    yield 0
    for found in _BORDER.finditer(content):
        start = found.start() + 1
        if (found[1] or in_class) and not bisect_right(strings, start - 1) % 2:
            in_class = found[1] == b"class " if found[1] else in_class
            yield start
            if start > last:
                return
    yield len(content)


def _pieces(content: bytes, spans: Sequence[Span]) -> list[Span]:
    borders = list(_borders(content, spans[-1][1]))
    pieces: list[Span] = []
    for start, end in spans:
        first = borders[max(0, bisect_left(borders, start) - 1)]
        following = borders[min(bisect_right(borders, end), len(borders) - 1)]
        if pieces and first <= pieces[-1][1]:
            first = pieces.pop()[0]
        pieces.append((first, following))
    return pieces


def changed_code(content: bytes, spans: Sequence[Span]) -> Iterator[bytes]:
    """Yields a module for each changed piece, which compiles only if the piece fits between its ends."""
    for start, end in _pieces(content, spans) if spans else ():
        opening = b"class Piece:\n" if start and content.startswith(b" ", start) else b""
        if content.startswith((b"def ", b"class ", b"async "), end):
            closing = b"def following(): pass\n"
        elif content.startswith(b" ", end):
            closing = b"    def following(): pass\n"
        else:
            closing = b"\npass\n"
        yield opening + content[start:end] + closing
