"""A journal: a file of JSON lines that grows as work is done, so that a kill loses none of it."""

import json
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.fingerprint import TESTS, Fingerprint, differing, named
from torchgraft.workspace.atomic import replacing
from torchgraft.workspace.limits import LARGEST_RESULTS, size_problem
from torchgraft.workspace.records import FileFormat, parse_record
from torchgraft.workspace.where import Where

Row = Mapping[str, Any]


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


class Journal:
    """The first line is a header, whose fingerprint says what the rows below it depend on."""

    def __init__(self, path: Path, form: FileFormat) -> None:
        self.path, self._form = path, form
        self.where = Where(f"{path}: line 1")

    def header(self) -> dict[str, Any]:
        if problem := size_problem(self.path, LARGEST_RESULTS):
            raise TorchgraftError(f"{self.path}: {problem}.")
        with self.path.open(encoding="utf-8", errors="replace") as lines:
            return parse_record(next(lines, ""), dict, self.where, self._form)

    def rows(self) -> Iterator[tuple[dict[str, Any], Where]]:
        with self.path.open(encoding="utf-8", errors="replace") as lines:
            for number, line in enumerate(lines, start=1):
                if number == 1 or line.isspace() or not line.endswith("\n"):  # cut off by a kill
                    continue
                where = Where(f"{self.path}: line {number}")
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    row = None
                # `parse_record` is slower, but says what is wrong.
                yield row if isinstance(row, dict) else parse_record(line, dict, where), where

    def holds(self, then: Fingerprint, now: Fingerprint, *, must: bool = False) -> bool:
        """Returns whether rows made under `then` may be kept. With `must`, a difference is an error.

        An old journal has no fingerprint. Changed tests are no obstacle, as they are run again.
        """
        parts = differing(then, now, but=[TESTS])
        if parts and must:
            raise TorchgraftError(
                f"{self.path}: that run and this one differ in {named(parts, then, now)}. "
                "Give the same flags, or start anew without --resume."
            )
        return bool(then) and not parts

    def start(self, header: Row, rows: Iterable[Row] = ()) -> None:
        """Writes the file anew, with the rows that are kept."""
        with replacing(self.path) as file:
            file.write(_line({"version": self._form.version, **header}))
            file.writelines(map(_line, rows))
        self._file = self.path.open("ab")
        weakref.finalize(self, self._file.close)

    def add(self, row: Row) -> None:
        self._file.write(_line(row))
        self._file.flush()
