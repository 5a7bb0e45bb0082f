"""Checks whether Python can decode a source."""

import codecs
import re
from typing import NamedTuple

_DECLARES_ANOTHER = re.compile(rb"(.*\n)?.*coding[:=][ \t]*+(?!(?i:utf-?8))")


class Misencoded(NamedTuple):
    message: str
    line: int


def encoding_problem(data: bytes) -> Misencoded | None:
    """Finds bytes that `python FILE` would refuse. `ast` does not, as it passes over comments."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return Misencoded("line 1: it is saved as UTF-16. Save it as UTF-8", 1)
    try:
        data.decode()
    except UnicodeDecodeError as error:
        if not _DECLARES_ANOTHER.match(data):
            line = data.count(b"\n", 0, error.start) + 1
            return Misencoded(f"line {line} is not UTF-8. Save it as UTF-8", line)
    return None


def new_encoding_problem(edited: bytes, original: bytes) -> Misencoded | None:
    problem = encoding_problem(edited)
    return problem if problem and not encoding_problem(original) else None
