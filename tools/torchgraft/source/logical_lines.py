"""Splits Python source into logical lines, without parsing it.

A logical line is a simple statement, a decorator, or the header of a block, with all its
continuation lines. Finding them takes a small part of the time that parsing does.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torchgraft.source.parsing import UnreadableSource

_DEEPEST_BRACKET = 30
_STRING = (
    rb'"""(?:[^"\\]++|\\.|"(?!""))*+"""|'
    rb"'''(?:[^'\\]++|\\.|'(?!''))*+'''|"
    rb'"(?:[^"\\\n]++|\\\r\n|\\.)*+"|'
    rb"'(?:[^'\\\n]++|\\\r\n|\\.)*+'"
)


def _code_pattern(depth: int) -> bytes:
    """Returns a pattern for code with balanced brackets. Only within them may it hold a line end."""
    plain = rb"""[^][(){}"'#\\]++""" if depth else rb"""[^][(){}"'#\\\n]++"""
    bracket = rb"|[({\[]%b[])}]" % _code_pattern(depth + 1) if depth < _DEEPEST_BRACKET else b""
    return rb"(?:%b|%b|#[^\n]*+|\\\r?\n%b)*+" % (plain, _STRING, bracket)


_LINE = re.compile(
    rb"((?:\xef\xbb\xbf)?(?:[ \t\f]*+(?:#[^\n]*+|\r)?(?:\n|\Z))*+)([ \t\f]*+)(%b(?:\n|\Z))"
    % _code_pattern(0),
    re.DOTALL,
)
_IMPORT = re.compile(rb"(?:import|from)\s")
_DEFINITION = re.compile(rb"(?:async\s+)?(def|class)\s+(\w+)")
_CONTINUATION = re.compile(rb"(?:else|elif|except|finally)\b")
_DOCSTRING = re.compile(rb"""[rRuU]?["']""")


class Line(NamedTuple):
    lead: bytes  # the blank lines and comments above it
    indent: bytes
    code: bytes  # with its comments and its line end. It is empty at the end of the file

    @property
    def text(self) -> bytes:
        return self.lead + self.indent + self.code

    @property
    def is_import(self) -> bool:
        return bool(_IMPORT.match(self.code))

    @property
    def is_decorator(self) -> bool:
        return self.code.startswith(b"@")

    @property
    def defines(self) -> tuple[bytes, str] | None:
        """`def` or `class`, and the name, if the line opens a definition."""
        found = _DEFINITION.match(self.code)
        return (found[1], found[2].decode()) if found else None


def _scan(content: bytes) -> Iterator[Line]:
    offset = 0
    while found := _LINE.match(content, offset):
        yield Line._make(found.groups())
        if not found[3]:
            return
        offset = found.end()
    raise UnreadableSource(
        "a bracket or a string is not closed", content.count(b"\n", 0, offset) + 1
    )


def logical_lines(content: bytes) -> list[Line]:
    """Returns all lines. The last has no code, and holds what follows it. Raises UnreadableSource."""
    return list(_scan(content))


def opening_lines(content: bytes) -> list[Line]:
    """Returns the lines above the first function or class at the margin. Raises UnreadableSource."""
    lines = []
    for line in _scan(content):
        if not line.code or (not line.indent and (line.is_decorator or line.defines)):
            break
        lines.append(line)
    return lines


def first_lead(content: bytes) -> bytes:
    """Returns the blank lines and comments with which a text starts. Raises UnreadableSource."""
    return next(_scan(content)).lead


def first_statement(lines: list[Line]) -> int:
    """Returns the number of the lines that must stay first: a docstring, and imports of `__future__`."""
    number = int(bool(lines and _DOCSTRING.match(lines[0].code)))
    while lines[number:] and lines[number].code.split()[:2] == [b"from", b"__future__"]:
        number += 1
    return number


def top_statements(lines: list[Line]) -> list[list[Line]]:
    """Groups lines into the statements at the margin, each with its blocks."""
    groups: list[list[Line]] = []
    for line in lines:
        if groups and (line.indent or _CONTINUATION.match(line.code)):
            groups[-1].append(line)
        else:
            groups.append([line])
    return groups


def owners(lines: list[Line]) -> list[str]:
    """Returns, for each line, the outermost function that holds it, as `Class.test`, or else its class."""
    names: list[str] = []
    around: list[
        tuple[int, str, bool]
    ] = []  # indentation, dotted name, and whether it is a function
    decorators = 0
    for line in lines:
        while around and around[-1][0] >= len(line.indent):
            around.pop()
        if not (around and around[-1][2]) and (defined := line.defines):
            name = f"{around[-1][1]}.{defined[1]}" if around else defined[1]
            around.append((len(line.indent), name, defined[0] == b"def"))
            names[len(names) - decorators :] = [name] * decorators
        names.append(around[-1][1] if around else "")
        decorators = decorators + 1 if line.is_decorator else 0
    return names
