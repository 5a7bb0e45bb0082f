"""Applies hunks to a file's bytes, at the places that `placing` gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchgraft.patching.diffs.model import ADDED, REMOVED, Hunk, PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.placing.fits import Fit
from torchgraft.patching.placing.rule import place_hunks
from torchgraft.patching.placing.version import Version


@dataclass(frozen=True)
class Patched:
    """A file after its hunks were applied, and where their lines went."""

    version: Version
    warnings: list[str]
    added: dict[int, int]  # from a line of the result to its line in the patch
    shown: dict[int, int]  # the same for each old line that a hunk shows
    removed: set[int]  # those of the old lines that it removes
    changed: list[tuple[int, int]]  # the result's offsets of what was added, or of a removal
    fuzzy: bool = False

    @property
    def content(self) -> bytes:
        return self.version.content


def _warning(number: int, hunk: Hunk, fit: Fit) -> str:
    offset = fit.start - hunk.old_start
    took = (
        f"an offset of {offset} lines" if offset else "",
        f"fuzz {fit.fuzz}" if fit.fuzz else "",
        "fuzz for comments that it leaves out" if fit.skips_comments else "",
    )
    if not any(took):
        return ""
    return f"hunk {number} fits at line {fit.start + 1}, with {' and '.join(filter(None, took))}"


class _Splicer:
    def __init__(self, version: Version) -> None:
        self.version, self.parts = version, version.parts
        self.removed: set[int] = set()
        self.inserted: dict[int, list[tuple[bytes, int]]] = {}
        self.shown: dict[int, int] = {}
        self.warnings: list[str] = []

    def _text(self, start: int, end: int) -> bytes:
        ends = start < end < len(self.parts)
        return b"\n".join(self.parts[start:end]) + (b"\n" if ends else b"")

    def _line_end(self, hunk: Hunk, start: int) -> bytes | None:
        """Returns the file's line end, if the hunk has another."""
        first = next((line.text for line in hunk.lines if line.mark != ADDED), b"")
        pair = (first, self._text(max(start, 0), max(start, 0) + 1))
        ours, theirs = (line[len(line.rstrip(b"\r\n")) :] for line in pair)
        return theirs if ours and theirs and ours != theirs else None

    def add(self, number: int, hunk: Hunk, fit: Fit) -> None:
        if warning := _warning(number, hunk, fit):
            self.warnings.append(warning)
        if line_end := self._line_end(hunk, fit.start):
            self.warnings.append("its line ends are not those of the file")
        position, remaining = fit.start, iter(fit.rows)
        for mark, text, line in hunk.lines:
            if mark == ADDED:
                converts = line_end and text.endswith(b"\n")
                written = text.rstrip(b"\r\n") + (line_end or b"") if converts else text
                self.inserted.setdefault(position, []).append((written, line))
                continue
            position = next(remaining) + 1
            self.shown[position] = line
            if mark == REMOVED:
                if position - 1 in self.removed:
                    cause = f"hunk {number} changes line {position}, as another hunk does"
                    raise PatchError(cause, hunk=number)
                self.removed.add(position - 1)

    def result(self, *, fuzzy: bool) -> Patched:
        content, added, changed, shifts = bytearray(), {}, [], []
        done = length = 0

        def write(text: bytes) -> None:
            if text and content and not content.endswith(b"\n"):
                content.extend(b"\n")  # a line that was the last no longer is
            content.extend(text)

        for row in sorted(self.inserted.keys() | self.removed):
            write(self._text(done, row))
            start, length = len(content), length + row - done
            for text, number in self.inserted.get(row, ()):
                write(text)
                length += 1
                added[length] = number
            done = row + (row in self.removed)
            changed.append((start, len(content)))
            shifts.append((done, length - done))
        write(self._text(done, len(self.parts)))
        version = Version(bytes(content), self.version, shifts)
        removed, warnings = {row + 1 for row in self.removed}, list(dict.fromkeys(self.warnings))
        return Patched(version, warnings, added, self.shown, removed, changed, fuzzy)


def apply_hunks(
    content: bytes | Version,
    hunks: Sequence[Hunk],
    made_for: str = "",
    chosen: Mapping[int, int] | None = None,
) -> Patched:
    """Applies every hunk, or raises PatchError. The arguments are those of `place_hunks`."""
    version = content if isinstance(content, Version) else Version(content)
    fits, splicer = place_hunks(hunks, version, made_for, chosen or {}), _Splicer(version)
    for number, (hunk, fit) in enumerate(zip(hunks, fits, strict=True), start=1):
        splicer.add(number, hunk, fit)
    return splicer.result(fuzzy=any(fit.fuzz or fit.skips_comments for fit in fits))


def patched_by(original: bytes, patch: bytes) -> bytes:
    """Returns the file with the first diff of `patch` applied."""
    diff = parse_patch(patch).files[0] if patch else None
    return apply_hunks(original, diff.hunks, diff.old_blob).content if diff else original
