"""Finds the definitions of a file by its indentation, without parsing it.

Patches are also for C++, and for Python that is newer than ours. And parsing every patched file
would take several times as long as applying the patches.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_DEFINITION = rb"(?:async +)?(?P<kind>def|class) +(?P<defined>\w+)"
# At the margin, a line that opens a bracket: a long list in Python, or a function in C++.
_BRACKET = rb"(?!from |import )(?P<bracket>[A-Za-z_][\w:<>*&., ]*?)(?=: | *[=(\[{]).*[(\[{][ \r]*$"
# An entry of such a list, as in `OpInfo("sum",`.
_ENTRY = rb""" {4}[A-Za-z_][\w.]*\((?=\s*["']?(?P<entry>[\w.]+)["']?,)"""
_OPENING = re.compile(rb"(?m)^(?:[ \t]*+%b|%b|%b)" % (_DEFINITION, _BRACKET, _ENTRY))
# A search for a pattern that starts with a fixed byte is several times quicker.
_LATER_OPENING = re.compile(rb"(?m)\n" + _OPENING.pattern.removeprefix(b"(?m)^"))
_LONG_QUOTES = (b'"""', b"'''")
# GNU diff cuts a heading at 40 bytes, indentation and all. git cuts it at 80.
_SHORTEST_CUT = 32


def indent_of(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def opened_name(line: bytes) -> bytes | None:
    """Returns the name of the function, class or list entry that a line opens."""
    found = _OPENING.match(line)
    return (found["defined"] or found["entry"]) if found else None


def long_strings(content: bytes) -> list[int]:
    """Returns the offsets at which triple-quoted strings open and close, in turn."""
    edges: list[int] = []
    ahead = dict.fromkeys(_LONG_QUOTES, -1)  # searching for each is much quicker than for either
    position = 0
    while True:
        ahead = {q: content.find(q, position) if at < position else at for q, at in ahead.items()}
        if not (ahead := {quote: at for quote, at in ahead.items() if at >= 0}):
            return edges
        quote = min(ahead, key=ahead.__getitem__)
        closing = content.find(quote, ahead[quote] + 3)
        position = len(content) if closing < 0 else closing + 3
        edges += [ahead[quote], position]


@dataclass(eq=False)
class Block:
    """A function, a class, a long list or one of its entries."""

    row: int  # of the line that opens it, from 0
    indent: int
    kind: bytes  # def, class, bracket or entry
    name: bytes
    outer: "Block | None" = None
    next_row: int = 0  # of the next block that is not inside it

    @property
    def dotted(self) -> str:
        own = self.name.decode(errors="replace")
        return f"{self.outer.dotted}.{own}" if self.outer else own

    @property
    def is_local(self) -> bool:
        return bool(self.outer and (self.outer.kind == b"def" or self.outer.is_local))


class Landmarks:
    """The blocks of one file, found by their indentation."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._content = b"\n".join(lines)
        self._spans: dict[Block, range] = {}

    def _with_rows(self, offsets: Iterator[int]) -> Iterator[int]:
        row = done = 0
        for offset in offsets:
            row, done = row + self._content.count(b"\n", done, offset), offset
            yield row

    @cached_property
    def _string_rows(self) -> list[int]:
        return list(self._with_rows(iter(long_strings(self._content))))

    def _is_in_string(self, row: int) -> bool:
        return bool(bisect_right(self._string_rows, row - 1) % 2)

    @cached_property
    def _openings(self) -> list[tuple[int, re.Match[bytes]]]:
        found = list(_LATER_OPENING.finditer(b"\n" + self._content))
        return list(zip(self._with_rows(each.start() for each in found), found, strict=True))

    @cached_property
    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        around: list[Block] = []
        for row, found in self._openings:
            in_list = bool(around) and around[0].kind == b"bracket"
            if self._is_in_string(row) or (found["entry"] and not in_list):
                continue
            indent = indent_of(self._lines[row])
            while around and around[-1].indent >= indent:
                around.pop().next_row = row
            kind = found["kind"] or (b"entry" if found["entry"] else b"bracket")
            name = found["defined"] or found["entry"] or found["bracket"]
            outer = around[-1] if around else None
            blocks.append(Block(row, indent, kind, name, outer, len(self._lines)))
            around.append(blocks[-1])
        return blocks

    def _is_outside(self, row: int, indent: int) -> bool:
        text = self._lines[row].lstrip()
        is_shallow = bool(text) and indent_of(self._lines[row]) <= indent
        return is_shallow and text[:1] not in b")]}#" and not self._is_in_string(row)

    def _is_remark(self, row: int, indent: int) -> bool:
        line = self._lines[row]
        return indent_of(line) == indent and line[indent : indent + 1] in (b"#", b'"')

    def span(self, block: Block) -> range:
        """Returns a block's rows, from its decorators and the comment above to its last line of code."""
        if block not in self._spans:
            first, end = block.row, block.row + 1
            for row in range(block.row - 1, -1, -1):
                if self._is_outside(row, block.indent):
                    if not self._lines[row].lstrip().startswith(b"@"):
                        break
                    first = row
            while first and self._is_remark(first - 1, block.indent):
                first -= 1
            for row in range(end, block.next_row):
                if self._is_outside(row, block.indent):
                    break
                if self._lines[row].strip()[:1] not in (b"", b"#"):
                    end = row + 1
            self._spans[block] = range(first, end)
        return self._spans[block]

    @cached_property
    def _units(self) -> tuple[list[int], list[Block]]:
        units = [b for b in self.blocks if b.kind in (b"def", b"entry") and not b.is_local]
        return [unit.row for unit in units], units

    def unit_at(self, row: int) -> Block | None:
        """Returns the outer function, method or list entry that holds a row."""
        rows, units = self._units
        after = bisect_right(rows, row)
        near = units[max(0, after - 1) : after + 1]
        return next((unit for unit in near if row in self.span(unit)), None)

    def name_at(self, row: int) -> str:
        around = (b for b in reversed(self.blocks) if not b.is_local and b.row <= row < b.next_row)
        block = self.unit_at(row) or next((b for b in around if row in self.span(b)), None)
        return block.dotted if block else ""

    @cached_property
    def _by_name(self) -> dict[bytes, list[range]]:
        """The rows under each heading. For git, a line in a string is a heading like any other."""
        ends = {block.row: block.next_row for block in self.blocks}
        found: dict[bytes, list[range]] = {}
        for row, opening in self._openings:
            if name := opening["defined"] or opening["bracket"]:
                found.setdefault(name, []).append(range(row, ends.get(row, len(self._lines)) + 1))
        return found

    def under(self, heading: bytes) -> list[range] | None:
        """Returns the rows at which a hunk with this heading can start. None if it could be any."""
        if not (opening := _OPENING.match(heading)):
            return None
        name = opening["defined"] or opening["bracket"]
        if heading.endswith(name) and len(heading) >= _SHORTEST_CUT:
            found = (rows for each, rows in self._by_name.items() if each.startswith(name))
            return sorted((each for rows in found for each in rows), key=lambda rows: rows.start)
        return self._by_name.get(name, [] if opening["defined"] else None)
