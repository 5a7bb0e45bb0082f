"""The parts of a parsed patch: its files, hunks and lines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

CONTEXT, REMOVED, ADDED = b" ", b"-", b"+"


class PatchError(Exception):
    """An error in reading or applying one patch. The rest of its set goes on."""

    def __init__(self, message: str, *, line: int = 1, hunk: int = 1) -> None:
        super().__init__(message)
        self.line, self.hunk = line, hunk  # where in the patch, counted from 1


class UnclearPlace(PatchError):
    """Some hunks fit, but only a person can say whether they belong there."""

    def __init__(self, message: str, *, hunk: int, header_lines: Sequence[int]) -> None:
        super().__init__(message, hunk=hunk)
        self.header_lines = header_lines  # the line of each one's `@@` in the patch


def split_lines(data: bytes) -> list[bytes]:
    """Splits bytes into lines that keep their ends. As for git, only a line feed ends a line."""
    *whole, last = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([last] if last else [])


def with_line_end(text: bytes) -> bytes:
    return text if not text or text.endswith(b"\n") else text + b"\n"


class Line(NamedTuple):
    mark: bytes
    text: bytes  # with its line end, if it has one
    number: int  # in the patch file


@dataclass(frozen=True)
class Hunk:
    old_start: int  # the index of its first line in the old file, from 0
    new_start: int
    lines: list[Line]
    heading: bytes = b""  # what follows its `@@`: mostly the definition that it is in

    def side(self, without: bytes) -> list[bytes]:
        return [line.text for line in self.lines if line.mark != without]

    @property
    def header_line(self) -> int:
        """The line of its `@@` in the patch."""
        return self.lines[0].number - 1 if self.lines else 1

    @cached_property
    def old_lines(self) -> list[bytes]:
        """The lines that it expects, without their ends."""
        return [line.text.rstrip(b"\r\n") for line in self.lines if line.mark != ADDED]

    @cached_property
    def context(self) -> tuple[int, int]:
        """How many unchanged lines it has above its changes, and below."""
        marks = b"".join(line.mark for line in self.lines)
        return len(marks) - len(marks.lstrip(CONTEXT)), len(marks) - len(marks.rstrip(CONTEXT))

    def reversed(self) -> "Hunk":
        opposite = {ADDED: REMOVED, REMOVED: ADDED, CONTEXT: CONTEXT}
        lines = [line._replace(mark=opposite[line.mark]) for line in self.lines]
        return Hunk(self.new_start, self.old_start, lines)


@dataclass
class FileDiff:
    """The hunks for one file. `old` is None for a new file, and `new` for a deleted one."""

    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    renames: bool = False
    copies: bool = False
    executable: bool | None = None  # None if the mode stays
    old_blob: str = ""  # how the `index` line names the old content
    new_blob: str = ""
    message: int = 0  # which of the patch's messages stands above it
    text: bytes = b""  # its lines in the patch
    refusal: PatchError | None = None  # why it cannot be applied, as it is no change of text

    @property
    def path(self) -> str:
        return self.new or self.old or ""


@dataclass(frozen=True)
class Patch:
    files: list[FileDiff]
    messages: list[bytes]  # the words above the first diff, then any between or below the diffs
    repairs: list[str]


@dataclass(frozen=True)
class Change:
    """What one patch does to one file. Content is None where the file is not there."""

    path: str
    source: str  # differs from `path` for a rename or a copy
    before: bytes | None
    after: bytes | None
    executable: bool | None = None
    renames: bool = False
    message: int = 0  # as in FileDiff
    verbatim: bytes = b""  # the diff itself, for a file outside the upstream folder
