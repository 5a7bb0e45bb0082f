"""Asks whether a hunk that fits was made for that place, or for a twin of it.

Only the lines of the changed definition itself can tell: its neighbours change when tests are
reordered, and copies of it have its lines too.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from torchgraft.patching.diffs.model import ADDED, REMOVED, Hunk
from torchgraft.patching.placing.fits import Fit, Scope, is_within
from torchgraft.patching.placing.parts import Part, has_words, parts_of
from torchgraft.patching.placing.version import Version
from torchgraft.source.landmarks import opened_name

MOST_SHOWN = 6
# A definition that upstream has changed is looked for among this many near places, and its lines
# this far from where they were.
_NEAREST, _SLACK = 16, 4


@dataclass(frozen=True)
class Doubt:
    """A reason not to apply a hunk."""

    cause: str  # follows "hunk 3"
    starts: Sequence[int] = ()  # where the hunk might belong


class Doubts:
    """Judges the hunks of one diff, in a file that is not known to be the one it was made for."""

    def __init__(self, version: Version, placed: Sequence[tuple[Hunk, Fit]]) -> None:
        self._version, self._lines = version, version.lines
        self._parts = {id(hunk): parts_of(hunk, fit, version) for hunk, fit in placed}
        # A twin is no rival if the patch makes the same change there too.
        self._edits = {
            (part.start + part.above, part.edit) for parts in self._parts.values() for part in parts
        }
        # And what another hunk has found as it expects it is not this hunk's changed definition.
        self._expected = {row for _, fit in placed if not fit.fuzz for row in fit.rows}
        self._found: dict[object, list[int]] = {}

    def _others(self, part: Part, wanted: list[bytes], scope: Scope) -> list[int]:
        """Returns where else the file has these lines."""
        key = (tuple(wanted), part.edit, part.above, scope and tuple(scope))
        if key not in self._found:
            starts = self._version.find(wanted, scope)
            others = (n for n in starts if (n + part.above, part.edit) not in self._edits)
            self._found[key] = list(islice(others, MOST_SHOWN))
        return self._found[key]

    def _is_named(self, part: Part, hunk: Hunk) -> bool:
        if not (unit := part.unit):
            return False
        shown = part.old[max(0, unit.row - part.start) : max(0, unit.row + 2 - part.start)]
        in_text = unit.kind == b"entry" and any(unit.name in line for line in shown)
        return in_text or unit.name in map(opened_name, (hunk.heading, *shown))

    def _differing(self, part: Part, start: int) -> list[bytes]:
        """Returns the part's lines that the file lacks around `start`, in any layout."""
        rows = range(max(0, start - _SLACK), min(start + len(part.old) + _SLACK, len(self._lines)))
        own = self._version.landmarks.span(part.unit) if part.unit else rows
        kept = (n for n in rows if (n in own) == (start == part.start or start in own))
        near = b"".join(b"".join(self._lines[n].split()) for n in kept)
        return [x for x in part.old if has_words(x) and b"".join(x.split()) not in near]

    def _near_misses(self, part: Part, scope: Scope, expected: int) -> Iterator[int]:
        """Yields the places in other definitions that have the changed line, and most lines around it."""
        assert part.unit
        worded, own = sum(map(has_words, part.old)), self._version.landmarks.span(part.unit)
        for anchor in part.anchors():
            rows = self._version.rows_with(part.old[anchor])
            middle = bisect_left(rows, expected + anchor)
            for row in rows[max(0, middle - _NEAREST // 2) : middle + _NEAREST // 2]:
                start = row - anchor
                is_ours = row in self._expected or (start + part.above, part.edit) in self._edits
                if is_ours or row in own or not is_within(row, scope):
                    continue
                if 2 * len(self._differing(part, start)) < worded and worded > 1:
                    yield start

    def _is_variant(self, part: Part, start: int) -> bool:
        """Tells whether the place has the part's form with other lines, and is not just cut or interrupted."""
        landmarks, differing = self._version.landmarks, self._differing(part, start)
        unit = landmarks.unit_at(start + part.anchors()[0])
        rows = [start + n for n, line in enumerate(part.old) if line in differing]
        if not (unit and rows):
            return False
        return all(row in landmarks.span(unit) and row != unit.row for row in rows)

    def _changed_twins(self, part: Part, scope: Scope, expected: int, *, exact: bool) -> list[int]:
        """Returns places that upstream may have changed, so that only their twin still fits."""
        misses = list(dict.fromkeys(self._near_misses(part, scope, expected)))
        variants = [start for start in misses if exact and self._is_variant(part, start)]
        # Several variants are a family, whose members differ in just those lines.
        if len(variants) == 1 and abs(variants[0] - expected) < abs(part.start - expected):
            return misses
        return [start for start in misses if start not in variants]

    def _moved_twins(self, part: Part) -> list[int]:
        """Returns fits in tests of another name, as the right test may have left the heading's class.

        A test of the same name was in its own class before.
        """
        starts = self._others(part, part.old, None)
        units = (self._version.landmarks.unit_at(start) for start in starts)
        own = part.unit and part.unit.name
        return [
            start for start, unit in zip(starts, units, strict=True) if unit and unit.name != own
        ]

    def _row_of_result(self, part: Part, scope: Scope, fit: Fit) -> int | None:
        """Returns where the file has its change already, if anywhere."""
        new = part.side(without=REMOVED)
        added = [line.strip() for mark, line in part.edit if mark == ADDED and has_words(line)]
        if fit.fuzz and added and not set(added) & set(map(bytes.strip, part.old)):
            near = self._lines[max(0, part.start - len(new)) : part.start + 2 * len(new)]
            if set(added) <= set(map(bytes.strip, near)):
                return part.start
        if not any(map(has_words, new)):
            return None
        within = range(part.start, part.start + len(part.old) - len(new) + 1)
        if added and self._version.has_at(part.start, new) and len(new) > len(part.old):
            return part.start
        others = (n for n in self._others(part, new, scope) if n not in within)
        return next(
            (n for n in others if not self._expected.issuperset(range(n, n + len(new)))), None
        )

    def _about_fuzz(self, part: Part, differing: list[bytes], *, is_named: bool) -> str:
        """Says why lines of the definition that do not match cannot be ignored."""
        assert part.unit
        is_above_name = part.start + part.above <= part.unit.row
        naming = (line for line in differing if is_above_name or line in part.old[: part.above])
        if names := [name for name in map(opened_name, naming) if name and name != part.unit.name]:
            return f"was made for {names[0].decode(errors='replace')}, and fits only"
        span = self._version.landmarks.span(part.unit)
        # In the definition that follows, they show that it was split.
        elsewhere = range(span.stop, span.stop + len(span) + len(part.old)) if is_named else None
        rows = (row for line in differing for row in self._version.rows_with(line))
        has_moved = any(row in elsewhere if elsewhere else row not in span for row in rows)
        is_little = len(differing) == 1 and sum(map(has_words, part.old)) > 2
        return "fits only in part," if has_moved or not (is_named or is_little) else ""

    def about(self, hunk: Hunk, fit: Fit, scope: Scope, offset: int) -> Doubt | None:
        """Returns a doubt about a hunk's place, if any. `offset` is that of the hunk before it."""
        for part in self._parts[id(hunk)]:
            lead = part.lead
            own_scope = scope if not lead or is_within(part.start, scope) else None
            if (there := self._row_of_result(part, own_scope, fit)) is not None:
                if not fit.fuzz and there != part.start:
                    cause = f"is applied already at line {there - lead + 1}, and fits its twin"
                    return Doubt(cause, [fit.start])
                return Doubt(f"is applied already, near line {there + 1}")
            is_named, exact = self._is_named(part, hunk), self._version.has_at(part.start, part.old)
            differing = [] if exact or not part.unit else self._differing(part, part.start)
            if differing and (cause := self._about_fuzz(part, differing, is_named=is_named)):
                return Doubt(cause, [fit.start])
            rivals = self._others(part, part.old, own_scope)
            if part.unit and not (rivals or is_named):
                expected = hunk.old_start + offset + lead
                rivals = self._moved_twins(part) or self._changed_twins(
                    part, own_scope, expected, exact=exact
                )
            if rivals:
                return Doubt("could belong", sorted([fit.start, *(n - lead for n in rivals)]))
        return None
