"""The error for bad usage, input or environment."""

from collections.abc import Iterable
from difflib import get_close_matches


class TorchgraftError(Exception):
    """Its message names the file, the cause and the next step. The command exits with 2."""


def explained(error: Exception) -> str:
    if isinstance(error, TorchgraftError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename2 or error.filename or 'cannot go on'}: {error.strerror}."
    return f"unexpected {type(error).__name__}: {error}. `torchgraft --debug ...` shows where."


def last_words(output: str) -> str:
    """How another process ended. Of a traceback, only the error and its place."""
    lines = output.strip().splitlines()
    place = next((line for line in reversed(lines) if line.startswith('  File "')), None)
    told = [x for x in lines if x is place or (x and not x.startswith(("  ", "Traceback (")))]
    return "\n".join(told[-8:])


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known names, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    near = [by_folded[match] for match in get_close_matches(name.casefold(), by_folded, n=3)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
