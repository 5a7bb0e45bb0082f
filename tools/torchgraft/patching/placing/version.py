"""A file's text after some patches, with the versions that it came from."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter

from torchgraft.patching.diffs.writer import blob_hash
from torchgraft.source.landmarks import Landmarks


class Version:
    def __init__(
        self,
        content: bytes,
        earlier: "Version | None" = None,
        shifts: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.content, self.earlier = content, earlier
        self._shifts = shifts  # from each of these rows of `earlier` on, lines moved by so many

    @cached_property
    def parts(self) -> list[bytes]:
        """Its lines without line feeds, and one empty part after the last of them."""
        return self.content.split(b"\n")

    @cached_property
    def lines(self) -> list[bytes]:
        """Its lines without their ends."""
        lines = self.parts if self.parts[-1] else self.parts[:-1]
        return [line.rstrip(b"\r") for line in lines] if b"\r" in self.content else lines

    @cached_property
    def blob(self) -> str:
        return blob_hash(self.content)

    @cached_property
    def landmarks(self) -> Landmarks:
        return Landmarks(self.lines)

    @cached_property
    def _rows(self) -> dict[bytes, list[int]]:
        rows: dict[bytes, list[int]] = {}
        for row, line in enumerate(self.lines):
            rows.setdefault(line, []).append(row)
        return rows

    def rows_with(self, line: bytes) -> list[int]:
        return self._rows.get(line, [])

    def has_at(self, start: int, wanted: list[bytes]) -> bool:
        return 0 <= start <= len(self.lines) and self.lines[start : start + len(wanted)] == wanted

    def find(self, wanted: list[bytes], within: Sequence[range] | None = None) -> Iterator[int]:
        """Yields each row from which the file has these lines."""
        if not wanted:
            return
        rare = min(range(len(wanted)), key=lambda index: len(self.rows_with(wanted[index])))
        rows, done = self.rows_with(wanted[rare]), 0
        for scope in [range(len(self.lines))] if within is None else within:
            first = max(done, bisect_left(rows, scope.start + rare))
            done = max(done, bisect_left(rows, scope.stop + rare))
            starts = (rows[index] - rare for index in range(first, done))
            yield from (start for start in starts if self.has_at(start, wanted))

    def history(self) -> list["Version"]:
        """Returns this version, and then each earlier one."""
        versions = [self]
        while earlier := versions[-1].earlier:
            versions.append(earlier)
        return versions

    def followed(self, row: int) -> int:
        """Returns where a row of the version before this one is now."""
        count = bisect_right(self._shifts, row, key=itemgetter(0))
        return row + (self._shifts[count - 1][1] if count else 0)
