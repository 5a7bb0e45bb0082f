"""Reads and parses Python source, and says plainly why a file cannot be parsed."""

import ast
import warnings
from pathlib import Path

from torchgraft.source.encoding import encoding_problem
from torchgraft.workspace.limits import LARGEST_SOURCE, MB

TOO_DEEP = "its code is nested too deeply, as in a very long chain of calls, operators or elif"


class UnreadableSource(Exception):
    """The file is no Python that this interpreter can parse."""

    def __init__(self, message: str, line: int = 1, *, may_be_newer: bool = False) -> None:
        super().__init__(message)
        self.line, self.may_be_newer = line, may_be_newer


def source_bytes(path: Path) -> bytes:
    """Reads a file. Of one that is too large, it reads only as much as `parse` needs to refuse it."""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, LARGEST_SOURCE) + 1)


def parse(data: bytes) -> ast.Module:
    if len(data) > LARGEST_SOURCE:
        raise UnreadableSource(f"it is over the limit of {LARGEST_SOURCE // MB} MB")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        # For a wrong encoding, Python's own message names neither the line nor the cause.
        if problem := encoding_problem(data):
            raise UnreadableSource(problem.message, problem.line) from error
        if isinstance(error, SyntaxError):
            line = error.lineno or 1
            raise UnreadableSource(f"line {line}: {error.msg}", line, may_be_newer=True) from error
        cause = str(error) if isinstance(error, ValueError) else TOO_DEEP
        raise UnreadableSource(cause) from error


def parses(data: bytes) -> bool:
    try:
        parse(data)
    except UnreadableSource:
        return False
    return True
