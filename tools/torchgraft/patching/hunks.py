"""Applies hunks to a file's bytes, finding them where GNU patch would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from torchgraft.patching.model import ADDED, CONTEXT, REMOVED, Hunk, PatchError, split_lines

_MOST_FUZZ = 2


@dataclass(frozen=True)
class Patched:
    content: bytes
    warnings: list[str]
    # For each added line, from its number in the result to its number in the patch.
    added: dict[int, int]
    # For each removed line, its number in the patch, under the result's line that follows it.
    removed: dict[int, int]


def _bare(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _context_counts(hunk: Hunk) -> tuple[int, int]:
    before, after = (
        sum(1 for _ in takewhile(lambda line: line.mark == CONTEXT, lines))
        for lines in (hunk.lines, hunk.lines[::-1])
    )
    return before, after


def _occurrences(lines: list[bytes], wanted: list[bytes], guess: int) -> Iterator[int]:
    if guess >= 0 and lines[guess : guess + len(wanted)] == wanted and guess <= len(lines):
        yield guess
    if wanted:
        rare = max(range(len(wanted)), key=lambda index: len(wanted[index]))
        starts = [index - rare for index, line in enumerate(lines) if line == wanted[rare]]
        starts.sort(key=lambda start: (abs(start - guess), start < guess))
        yield from (s for s in starts if s >= 0 and lines[s : s + len(wanted)] == wanted)


def _places(lines: list[bytes], hunk: Hunk, guess: int, fuzz: int) -> Iterator[int]:
    """Where the hunk's first line would be, the nearest place first."""
    wanted = [_bare(line) for line in hunk.side(without=ADDED)]
    before, after = _context_counts(hunk)
    most = max(before, after)
    skip_first, skip_last = (max(0, fuzz + count - most) for count in (before, after))
    if fuzz and (fuzz > most or skip_first + skip_last >= len(wanted)):
        return
    # Less context below than above marks a hunk at the end of the file.
    if not fuzz and after < before and lines[-len(wanted) :] == wanted:
        yield len(lines) - len(wanted)
    core = wanted[skip_first : len(wanted) - skip_last]
    yield from (start - skip_first for start in _occurrences(lines, core, guess + skip_first))


def _misfit(number: int, hunk: Hunk, lines: list[bytes], guess: int) -> PatchError:
    if next(_places(lines, hunk.reversed(), guess, 0), None) is not None and hunk.side(REMOVED):
        return PatchError(f"hunk {number} is applied already, near line {guess + 1}")
    return PatchError(f"hunk {number} does not fit at line {guess + 1}")


class _Placement:
    def __init__(self, content: bytes) -> None:
        self.original = split_lines(content)
        self.lines = [_bare(line) for line in self.original]
        self.removed: dict[int, int] = {}
        self.inserted: dict[int, list[tuple[bytes, int]]] = {}
        self.warnings: list[str] = []
        self.offset = 0

    def _is_free(self, hunk: Hunk, start: int) -> bool:
        kept = [line for line in hunk.lines if line.mark != ADDED]
        return not any(start + i in self.removed for i, x in enumerate(kept) if x.mark == REMOVED)

    def _find(self, number: int, hunk: Hunk) -> tuple[int, int]:
        guess = hunk.old_start + self.offset
        for fuzz in range(_MOST_FUZZ + 1):
            for start in _places(self.lines, hunk, guess, fuzz):
                if self._is_free(hunk, start):
                    return start, fuzz
            # Fuzz would put an insertion that is there already in a second time.
            if not fuzz and "already" in str(error := _misfit(number, hunk, self.lines, guess)):
                break
        raise error

    def place(self, number: int, hunk: Hunk) -> None:
        position, fuzz = self._find(number, hunk)
        self.offset = position - hunk.old_start
        notes = [f"an offset of {self.offset} lines"] * bool(self.offset) + [f"fuzz {fuzz}"] * bool(fuzz)
        if notes:
            self.warnings.append(f"hunk {number} fits at line {position + 1}, with {' and '.join(notes)}")
        old = hunk.side(without=ADDED)
        ours = self.original[max(position, 0)][-2:] == b"\r\n" if old and self.original else False
        converts = bool(old) and old[0].endswith(b"\n") and ours != old[0].endswith(b"\r\n")
        if converts and self.original[max(position, 0)].endswith(b"\n"):
            self.warnings.append("its line ends are not those of the file")
        else:
            converts = False
        for line in hunk.lines:
            if line.mark == ADDED:
                text = line.text
                if converts and text.endswith(b"\n"):
                    text = _bare(text) + (b"\r\n" if ours else b"\n")
                self.inserted.setdefault(position, []).append((text, line.number))
                continue
            if line.mark == REMOVED:
                self.removed[position] = line.number
            position += 1

    def result(self) -> Patched:
        out: list[bytes] = []
        added: dict[int, int] = {}
        removed: dict[int, int] = {}
        done = 0
        for index in sorted(self.inserted.keys() | self.removed.keys()):
            out += self.original[done:index]
            for text, number in self.inserted.get(index, ()):
                if out and not out[-1].endswith(b"\n"):
                    out[-1] += b"\n"
                out.append(text)
                added[len(out)] = number
            if index in self.removed:
                removed.setdefault(len(out) + 1, self.removed[index])
            done = index + (index in self.removed)
        if out and self.original[done:] and not out[-1].endswith(b"\n"):
            out[-1] += b"\n"
        content = b"".join(out + self.original[done:])
        return Patched(content, list(dict.fromkeys(self.warnings)), added, removed)


def apply_hunks(content: bytes, hunks: Sequence[Hunk]) -> Patched:
    """Every hunk is placed, or PatchError says which was not."""
    placement = _Placement(content)
    for number, hunk in enumerate(hunks, start=1):
        placement.place(number, hunk)
    return placement.result()
