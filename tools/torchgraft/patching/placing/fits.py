"""Finds where the lines of a hunk are in a file. Whether it belongs there is another question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from torchgraft.patching.diffs.model import ADDED, CONTEXT, REMOVED, Hunk
from torchgraft.patching.placing.version import Version
from torchgraft.source.landmarks import indent_of, opened_name

MOST_FUZZ = 2  # as for GNU patch
Scope = Sequence[range] | None


@dataclass(frozen=True)
class Fit:
    """A place in a file that has the lines of a hunk."""

    start: int
    rows: Sequence[int]  # the file's row for each old line of the hunk
    fuzz: int = 0
    skips_comments: bool = False


def _fit(hunk: Hunk, start: int, fuzz: int) -> Fit:
    return Fit(start, range(start, start + len(hunk.old_lines)), fuzz)


def _naming_line(hunk: Hunk) -> int | None:
    """Returns which of a hunk's old lines opens the definition that its first change is in."""
    above, old = hunk.context[0], hunk.old_lines
    changed = (line.text for line in hunk.lines[above:] if line.text.strip())
    first = next(changed, b"")
    if first.lstrip().startswith(b"@") or opened_name(first):
        stack = takewhile(lambda n: old[n].strip(), range(above, len(old)))
        return next((n for n in stack if opened_name(old[n])), None)
    outer = (n for n in reversed(range(above)) if indent_of(old[n]) < indent_of(first))
    return next((n for n in outer if opened_name(old[n])), None)


def _allowances(hunk: Hunk) -> Iterator[tuple[int, int]]:
    """Yields how many lines a hunk may ignore above and below.

    If it shows the name of its definition, that line counts for more than all of its neighbours'.
    """
    above, below = hunk.context
    if (naming := _naming_line(hunk)) is not None:
        ends = below and not hunk.old_lines[-below].strip()
        yield (
            min(above, naming),
            min(below if ends else MOST_FUZZ, below, len(hunk.old_lines) - naming - 1),
        )
    yield min(above, MOST_FUZZ), min(below, MOST_FUZZ)


def _loosened(hunk: Hunk) -> Iterator[list[tuple[int, list[bytes], int]]]:
    """Yields the ways to ignore none of a hunk's outer lines, then one, and so on.

    Each has how many it ignores above, the lines that remain, and the fuzz.
    """
    old = hunk.old_lines
    yield [(0, old, 0)]
    for above, below in _allowances(hunk):
        for ignored in range(1, above + below + 1):
            tops = range(max(0, ignored - below), min(ignored, above) + 1)
            ways = ((n, old[n : len(old) - ignored + n], max(n, ignored - n)) for n in tops)
            yield [way for way in ways if any(map(bytes.strip, way[1]))]


def fit_at(hunk: Hunk, version: Version, start: int) -> Fit | None:
    """Fits a hunk at a given row, with as little fuzz as it takes."""
    ways = (way for level in _loosened(hunk) for way in level)
    found = (fuzz for top, rest, fuzz in ways if version.has_at(start + top, rest))
    return next((_fit(hunk, start, fuzz) for fuzz in found), None)


def _past_comments(hunk: Hunk, version: Version) -> list[Fit]:
    """Finds fits that pass over comments, which a hunk that was typed by hand may leave out."""
    wanted, lines, fits = hunk.old_lines, version.lines, []
    for start in version.rows_with(wanted[0]) if wanted else ():
        following = range(start, len(lines))
        kept = (n for n in following if lines[n] in wanted or lines[n].lstrip()[:1] != b"#")
        rows = list(islice(kept, len(wanted)))
        if [lines[row] for row in rows] == wanted:
            fits.append(Fit(start, rows, skips_comments=True))
    return fits


def _agreement(hunk: Hunk, version: Version, start: int) -> int:
    """Counts the hunk's lines that are at `start`, if only with other indentation."""
    rows = range(len(version.lines))
    lines = enumerate(hunk.old_lines, start)
    return sum(row in rows and version.lines[row].strip() == line.strip() for row, line in lines)


def best_fits(hunk: Hunk, version: Version, scope: Scope, most: int) -> list[Fit]:
    """Returns the places that match the most of a hunk's lines, up to `most` of them."""
    for ways in _loosened(hunk):
        found = {
            start - top: fuzz
            for top, rest, fuzz in ways
            for start in islice(version.find(rest, scope), most)
        }
        if found:
            agreeing = {start: _agreement(hunk, version, start) for start in sorted(found)}
            top = max(agreeing.values())
            best = [start for start, count in agreeing.items() if count == top]
            return [_fit(hunk, start, found[start]) for start in best[:most]]
    return [fit for fit in _past_comments(hunk, version) if is_within(fit.start, scope)][:most]


def is_within(row: int, scope: Scope) -> bool:
    return scope is None or any(row in rows for rows in scope)


def heading_scope(hunk: Hunk, version: Version) -> Scope:
    """Returns the rows that a hunk's `@@` line allows, or None if it says nothing of the changes."""
    if not hunk.heading or (scope := version.landmarks.under(hunk.heading)) is None:
        return None
    # The heading is what stood above the hunk's first line, which may end before the first change.
    depth = indent_of(version.lines[scope[0].start]) if scope else 4 * (b"(self" in hunk.heading)
    for line in hunk.lines:
        text = line.text.strip()
        if text[:1] not in b"#)]}" and indent_of(line.text) <= depth:
            return None
        if text and line.mark != CONTEXT:
            break
    return scope


def only_appends(hunk: Hunk) -> bool:
    """Tells whether a hunk adds lines and shows none below them, as at the end of a file."""
    marks = b"".join(line.mark for line in hunk.lines)
    return marks.endswith(ADDED) and marks.rstrip(ADDED).endswith(CONTEXT)


def removed_rows(hunk: Hunk, fit: Fit) -> set[int]:
    old = (line for line in hunk.lines if line.mark != ADDED)
    return {row for line, row in zip(old, fit.rows, strict=True) if line.mark == REMOVED}
