"""Writes the hand edits that remain into the rules' output, with the imports that they need."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from torchgraft.source.landmarks import long_strings
from torchgraft.source.logical_lines import Line
from torchgraft.upgrade.migrating.alignment import Alignment
from torchgraft.upgrade.migrating.imports import (
    Code,
    Imported,
    import_lines,
    imported_by,
    imports_of,
    is_top_import,
)


@dataclass
class Remainder:
    """The hand edits that remain, by the numbers of upstream's lines."""

    old: list[Line]
    mine: Alignment  # what the hand patch did
    theirs: Alignment  # what the rules did
    added: dict[int, list[Line]]
    changed: dict[int, Line | None] = field(default_factory=dict)
    reopened: set[tuple[int, Line]] = field(default_factory=set)  # gates of the rules to leave out

    def lines(self) -> Iterator[Line]:
        yield from filter(None, self.changed.values())
        yield from (line for lines in self.added.values() for line in lines)

    @cached_property
    def _replaced_rows(self) -> set[bytes]:
        lines = (self.old[number] for number in self.mine.changed)
        return {row.strip() for line in lines for row in line.code.splitlines()}

    def _is_old_code(self, row: bytes) -> bool:
        """Tells whether a line is a comment that the patch has made of a line of code."""
        return row.lstrip().startswith(b"#") and row.strip(b"# \t\r\n") in self._replaced_rows

    def _tidied(self, line: Line, number: int) -> Line:
        """Returns a line of the patch without old code in comments, and without comments that are elsewhere."""
        known = self.old[number].lead.splitlines(keepends=True)
        is_elsewhere = not self._keeps_lead(number)
        lead = (
            row
            for row in line.lead.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
            if not (row.strip() and is_elsewhere if row in known else self._is_old_code(row))
        )
        rows = line.code.splitlines(keepends=True)
        code = rows if long_strings(line.code) else (x for x in rows if not self._is_old_code(x))
        return Line(b"".join(lead), line.indent, b"".join(code))

    def _keeps_lead(self, number: int) -> bool:
        theirs = self.theirs.now[number]
        return not theirs or theirs.lead == self.old[number].lead

    def _is_deleted(self, number: int) -> bool:
        return number in self.changed and not self.changed[number]

    def _slot(self, number: int) -> Iterator[tuple[Line, bool]]:
        """Yields a line of upstream with those added above it, each with whether it is written."""
        mine = [self._tidied(line, number) for line in self.added.get(number, ())]
        mine = [x._replace(lead=x.lead.lstrip(b"\r\n")) if is_top_import(x) else x for x in mine]
        theirs = self.theirs.added.get(number, [])
        if self._is_deleted(number) and (self._is_deleted(number - 1) or self.old[number].defines):
            theirs = []
        # A decorator stays with its function, and the end of a block with that block.
        first = list(takewhile(lambda line: not line.is_decorator, theirs))
        if any(line.defines for line in theirs) and not theirs[-1].is_decorator:
            first = theirs
        if mine and first and len(mine[0].indent) > len(first[0].indent):
            first = []
        for line in (*first, *mine, *theirs[len(first) :]):
            yield line, (number, line) not in self.reopened
        now, by_hand = self.theirs.now[number], self.mine.now[number]
        if not (kept := self.changed.get(number, now)):
            # The blank lines above a deleted line stay, if the next has none.
            lead = now.lead if now and not mine else b""
            yield Line(lead[: len(lead) - len(lead.lstrip(b"\r\n"))], b"", b""), False
            return
        lead = (now or kept).lead
        if (
            by_hand
            and self._keeps_lead(number)
            and (mine or number in self.changed or self._is_deleted(number - 1))
        ):
            # The patch's blank lines count only where a new line takes those of this one.
            own = self._tidied(by_hand, number).lead
            is_handed_up = not own and any(line.lead for line in mine)
            lead = own if is_handed_up or own.split() != lead.split() else lead
        code = self._tidied(kept, number).code if number in self.changed else kept.code
        yield Line(lead, kept.indent, code), True

    def content(self) -> bytes:
        touched = {*self.added, *self.theirs.added, *self.changed, *(n + 1 for n in self.changed)}
        pieces, waiting = [], b""
        for number, now in enumerate(self.theirs.now):
            if number not in touched:
                pieces.append(now.text if now else b"")
                continue
            for line, is_written in self._slot(number):
                if is_written:
                    pieces.append((line.lead or waiting) + line.indent + line.code)
                waiting = b"" if is_written else line.lead or waiting
        # The line that ended either version may lack a line end.
        *above, last = filter(None, pieces) if any(pieces) else [b""]
        return b"".join(each if each.endswith(b"\n") else each + b"\n" for each in above) + last


class _ImportEdits:
    def __init__(
        self,
        rest: Remainder,
        by_hand: Code,
        present: Sequence[Imported],
        bound_late: Collection[str],
        package: str | None,
    ) -> None:
        self._rest, self._by_hand, self._present = rest, by_hand, set(present)
        self._bound_late, self._package = bound_late, package
        self._remaining, self._upstream = Code(rest.lines()), Code(rest.old)
        self._mine = [
            (number, each)
            for number, now in enumerate(rest.mine.now)
            for each in imports_of([*rest.mine.added.get(number, ()), now])
        ]
        self._old = {each: n for n, line in enumerate(rest.old) for each in imports_of([line])}

    def _is_read_early(self, name: Imported) -> bool:
        """Tells whether a remaining line reads a name above the place where upstream imports it."""
        above = (lines for n, lines in self._rest.added.items() if n <= self._old.get(name, -1))
        return Code(line for lines in above for line in lines).reads(name.name)

    def _is_needed(self, name: Imported, *, is_moved: bool) -> bool:
        if name in self._present:
            return is_moved and (name.is_test or self._is_read_early(name))
        if self._remaining.reads(name.name):
            return True
        if name in self._old:  # the rules have removed it, as nothing reads it
            return False
        if self._upstream.reads(name.name) or name.is_test:
            return True
        is_for_its_name = name.is_plain or name.statement == f"import {self._package}"
        return not (is_for_its_name or self._by_hand.reads(name.name))

    def _must_go(self, name: Imported, number: int, *, is_whole: bool) -> bool:
        """Tells whether it matters that the patch removed an import."""
        if name not in self._present:
            return False
        if any(each == name for _, each in self._mine):  # it is only moved
            return name.is_test
        if name.is_test or (is_whole and not name.is_plain):
            return True
        later = (each.name for place, each in self._mine if place > number)
        if name.name in (*self._bound_late, *later):
            return False
        return self._by_hand.reads(name.name) and name.statement != "import torch"

    def _added(self, line: Line) -> list[Line]:
        if not is_top_import(line):
            return [line]
        names = imported_by(line.code)
        needed = [each for each in names if self._is_needed(each, is_moved=True)]
        return [line] if len(needed) == len(names) else import_lines(needed, line)

    def _change(self, number: int) -> list[Line]:
        """Notes what becomes of one of upstream's imports. Returns the lines to add below it."""
        rest, line = self._rest, self._rest.old[number]
        mine, theirs = rest.mine.now[number], rest.theirs.now[number]
        before, after = imported_by(line.code), imports_of([mine])
        needed = [each for each in after if self._is_needed(each, is_moved=False)]
        removed = [each for each in before if each not in after]
        gone = [each for each in removed if self._must_go(each, number, is_whole=not mine)]
        wanted = {*imports_of([theirs]), *needed}.difference(gone)
        if (needed or gone) and wanted == set(after):
            rest.changed[number] = mine
            return []
        if gone:
            rest.changed[number] = None
            needed = sorted(wanted)
        return import_lines(needed, line)

    def make(self) -> None:
        rest = self._rest
        added = {
            n: [new for line in lines for new in self._added(line)]
            for n, lines in rest.added.items()
        }
        for number in sorted(rest.mine.changed | rest.theirs.changed):
            if is_top_import(rest.old[number]):
                added[number + 1] = [*self._change(number), *added.get(number + 1, ())]
        rest.added = {number: lines for number, lines in added.items() if lines}


def with_import_edits(
    rest: Remainder,
    by_hand: Code,
    present: Sequence[Imported],
    bound_late: Collection[str],
    package: str | None,
) -> None:
    """Keeps the patch's changes to imports that still matter, and brings back those that it needs.

    `present` are the imports of the rules' output, and `bound_late` the names that the preamble
    binds below them.
    """
    _ImportEdits(rest, by_hand, present, bound_late, package).make()
