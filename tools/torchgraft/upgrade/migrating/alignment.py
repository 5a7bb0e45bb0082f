"""Says what became of each logical line of a file in another version of it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby, product

from torchgraft.patching.merging.tokens import code_tokens
from torchgraft.source.logical_lines import Line, logical_lines, owners
from torchgraft.upgrade.migrating.spelling import Spelling

_LEAST_LIKENESS = 0.35
# The search for similar lines takes a time that grows with this.
_MOST_PAIRS = 10_000
_Pairs = Iterator[tuple[int, int]]


class Lines:
    """The logical lines of a file, each with the function or class that holds it."""

    def __init__(self, content: bytes) -> None:
        self.lines = logical_lines(content)
        self.owners = owners(self.lines)

    def runs(self) -> list[range]:
        """Returns the stretches of lines that have one owner."""
        runs, start = [], 0
        for _, same in groupby(self.owners):
            runs.append(range(start, start := start + len(list(same))))
        return runs


@dataclass
class Alignment:
    """Another version of a file, by the numbers of the first version's lines."""

    now: list[Line | None]  # None where the line was deleted
    added: dict[int, list[Line]] = field(default_factory=dict)  # above the line of that number
    changed: set[int] = field(default_factory=set)  # its code or indentation, or it was deleted


def _equal_and_gaps(
    keys: tuple[Sequence[Hashable], Sequence[Hashable]],
) -> Iterator[tuple[bool, slice, slice]]:
    for kind, start, end, other, other_end in SequenceMatcher(
        None, *keys, autojunk=False
    ).get_opcodes():
        yield kind == "equal", slice(start, end), slice(other, other_end)


def _kind(line: Line) -> bytes:
    """Returns what a line must share with its counterpart."""
    if line.is_decorator:
        return b"@"
    words = code_tokens(line.code)
    if line.is_import:
        return b" ".join(words).partition(b" import ")[0]
    return words[0] if words[-1:] == [b":"] else b"statement" * bool(words)


class _Aligner:
    def __init__(self, old: Lines, new: Lines, spelling: Spelling) -> None:
        self._sides, self._spelling = (old, new), spelling

    def pairs(self) -> _Pairs:
        """Pairs whole functions that are equal, then equal lines, then lines that are alike."""
        runs = [side.runs() for side in self._sides]
        first, second = (
            [(side.owners[run.start], *side.lines[run.start : run.stop]) for run in own]
            for side, own in zip(self._sides, runs, strict=True)
        )
        for is_equal, *spans in _equal_and_gaps((list(map(hash, first)), list(map(hash, second)))):
            old, new = ([n for run in runs[side][spans[side]] for n in run] for side in (0, 1))
            yield from zip(old, new, strict=True) if is_equal else self._by_text(old, new)

    def _by_text(self, old: list[int], new: list[int]) -> _Pairs:
        def keys(side: Lines, numbers: list[int]) -> list[Hashable]:
            names = {
                name: self._spelling.neutral(name) for name in {side.owners[n] for n in numbers}
            }
            return [(names[side.owners[n]], *side.lines[n][1:]) for n in numbers]

        both = keys(self._sides[0], old), keys(self._sides[1], new)
        for is_equal, one, other in _equal_and_gaps(both):
            numbers = old[one], new[other]
            yield from zip(*numbers, strict=True) if is_equal else self._by_likeness(*numbers)

    def _by_likeness(self, old: list[int], new: list[int]) -> _Pairs:
        """Yields the pairs, in order, whose lines have the most words in common."""
        if not (old and new) or len(old) * len(new) > _MOST_PAIRS:
            return
        first, second = (
            [
                (_kind(line), line.indent, set(code_tokens(self._spelling.shape(line.code))))
                for line in (side.lines[n] for n in numbers)
            ]
            for side, numbers in zip(self._sides, (old, new), strict=True)
        )
        best: dict[tuple[int, int], tuple[float, tuple[tuple[int, int], ...]]] = {}
        nothing = (0.0, ())
        for (row, (kind, indent, words)), (column, other) in product(
            enumerate(first), enumerate(second)
        ):
            options = [best.get((row - 1, column), nothing), best.get((row, column - 1), nothing)]
            likeness = len(words & other[2]) / max(1, len(words | other[2]))
            is_in_step = len(old) == len(new) and row == column
            is_due = kind == b"@" or likeness >= _LEAST_LIKENESS or is_in_step
            if kind == other[0] and is_due and (indent == other[1] or likeness == 1):
                score, pairs = best.get((row - 1, column - 1), nothing)
                options.append((score + likeness + 0.01, (*pairs, (old[row], new[column]))))
            best[row, column] = max(options, key=lambda option: option[0])
        yield from best[len(old) - 1, len(new) - 1][1]


def align(old: Lines, new: Lines, spelling: Spelling) -> Alignment:
    found, done = Alignment([None] * len(old.lines)), 0
    last = len(old.lines) - 1, len(new.lines) - 1  # these have no code, and are always a pair
    pairs = (
        pair
        for pair in _Aligner(old, new, spelling).pairs()
        if pair[0] < last[0] and pair[1] < last[1]
    )
    for number, other in (*pairs, last):
        found.now[number] = new.lines[other]
        if other > done:
            found.added[number] = new.lines[done:other]
        done = other + 1
    found.changed = {
        number
        for number, (line, now) in enumerate(zip(old.lines, found.now, strict=True))
        if not now or now.code != line.code or (now.indent != line.indent and now.code)
    }
    return found
