"""Divides a placed hunk by the definitions that it changes."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from torchgraft.patching.diffs.model import ADDED, CONTEXT, REMOVED, Hunk, Line
from torchgraft.patching.placing.fits import Fit
from torchgraft.patching.placing.version import Version
from torchgraft.source.landmarks import Block, Landmarks, indent_of, opened_name


@dataclass(frozen=True)
class Part:
    """The lines of a placed hunk that lie in one definition, or all of them if none is changed."""

    unit: Block | None
    lines: list[Line]
    start: int  # the row of its first line
    lead: int  # how many old lines of the hunk come before that

    def side(self, without: bytes) -> list[bytes]:
        return [line.text.rstrip(b"\r\n") for line in self.lines if line.mark != without]

    @cached_property
    def old(self) -> list[bytes]:
        return self.side(without=ADDED)

    @cached_property
    def edit(self) -> tuple[tuple[bytes, bytes], ...]:
        return tuple((line.mark, line.text) for line in self.lines if line.mark != CONTEXT)

    @cached_property
    def above(self) -> int:
        """How many of its lines come before its first change."""
        return next(n for n, line in enumerate(self.lines) if line.mark != CONTEXT)

    def anchors(self) -> list[int]:
        """Returns the old lines that locate the change: the longest that it removes, or its neighbours."""
        marks = [line.mark for line in self.lines if line.mark != ADDED]
        worded = [n for n, line in enumerate(self.old) if has_words(line)]
        if removed := [n for n in worded if marks[n] == REMOVED]:
            return [max(removed, key=lambda n: len(self.old[n]))]
        change = bisect_left(worded, self.above)
        return worded[max(0, change - 1) : change + 1]


def has_words(line: bytes) -> bool:
    return bool(line.strip(b" \t()[]{},"))


def _receiver(
    landmarks: Landmarks, lines: list[bytes], row: int, added: list[bytes]
) -> Block | None:
    """Returns the definition that gets the lines which are added above a row."""
    code = [line for line in added if line.strip()]
    below = landmarks.unit_at(row)
    if below and (landmarks.span(below).start < row or not any(map(opened_name, code))):
        is_decorator = code and indent_of(code[0]) == below.indent and code[0].strip()[:1] in b"@#"
        if is_decorator or landmarks.span(below).start < row:
            return below
    last = next((n for n in range(min(row, len(lines)) - 1, -1, -1) if lines[n].strip()), 0)
    above = landmarks.unit_at(last)
    return above if above and code and indent_of(code[0]) > above.indent else None


def parts_of(hunk: Hunk, fit: Fit, version: Version) -> list[Part]:
    landmarks, row = version.landmarks, fit.start
    placed: list[tuple[Line, int, Block | None]] = []
    for is_added, run in groupby(hunk.lines, key=lambda line: line.mark == ADDED):
        lines = list(run)
        if not is_added:
            placed += [(each, n, landmarks.unit_at(n)) for n, each in enumerate(lines, start=row)]
            row += len(lines)
        elif placed and placed[-1][0].mark == REMOVED:
            placed += [(each, row, placed[-1][2]) for each in lines]
        else:
            unit = _receiver(landmarks, version.lines, row, [each.text for each in lines])
            placed += [(each, row, unit) for each in lines]
    parts = []
    for unit in dict.fromkeys(unit for line, _, unit in placed if line.mark != CONTEXT):
        own = [n for n, (_, _, owner) in enumerate(placed) if owner == unit or not unit]
        lines = hunk.lines[own[0] : own[-1] + 1]
        start = placed[own[0]][1]
        parts.append(Part(unit, lines, start, start - fit.start))
    return parts
