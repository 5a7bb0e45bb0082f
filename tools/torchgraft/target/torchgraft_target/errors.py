"""Shortens and compares the texts of errors."""

import re

_FIGURES = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z\d])\d+")


def error_line(error: object) -> str:
    return str(error).strip().partition("\n")[0][:500]


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error_line(error)}"


def quotes(text: str, error: object) -> bool:
    """Returns whether the text has the error's first line. Figures may differ between calls."""
    line = _FIGURES.sub("N", error_line(error)[:200])
    return bool(line) and line in _FIGURES.sub("N", text)


def same_words(error: object, other: object) -> bool:
    return quotes(str(error), other) and quotes(str(other), error)
