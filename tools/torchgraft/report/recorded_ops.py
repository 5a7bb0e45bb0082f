"""`results.ops`: the ops that each test sent to the device.

It is gzipped JSON, with a line for each test. A call is spelt out once, and is a number after that.
"""

import gzip
import json
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.records import FileFormat
from torchgraft.workspace.where import Where

OPS_FORMAT = FileFormat("recorded ops")


@dataclass(frozen=True, slots=True)
class OpCall:
    """An op, and the dtypes of its inputs on the device."""

    op: str  # as `add`. An op from outside ATen keeps its namespace.
    # First that of its first floating-point input, or else of its first integer one.
    # A factory that was given no dtype has none.
    dtypes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, line: str) -> "OpCall":
        op, *dtypes = map(sys.intern, line.split(" "))
        return cls(op, tuple(dtypes))

    def __str__(self) -> str:
        return " ".join((self.op, *self.dtypes))

    @property
    def dtype(self) -> str:
        return self.dtypes[0] if self.dtypes else ""


def ops_file(results: Path) -> Path:
    """Returns the file of recorded ops that belongs to a results file or a journal."""
    return results.with_suffix(".ops")


def _whole_lines(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as file:
        try:
            yield from (line for line in file if line.endswith(b"\n"))
        except EOFError:
            return  # a kill cut it off


def read_ops(path: Path) -> Iterator[tuple[str, list[OpCall]]]:
    """Yields each test's id and calls. A test that was retried comes twice."""
    if not path.is_file():
        return
    calls: list[OpCall] = []
    try:
        lines = _whole_lines(path)
        if header := next(lines, None):
            OPS_FORMAT.check(json.loads(header), Where(str(path)))
        for line in lines:
            test, known, new = json.loads(line)
            first_new = len(calls)
            calls += map(OpCall.parse, new)
            yield test, [calls[number] for number in known] + calls[first_new:]
    except (
        gzip.BadGzipFile,
        zlib.error,
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
    ) as error:
        raise TorchgraftError(f"{path}: not a file of recorded ops: {error}. Delete it.") from error


class OpsWriter:
    """Writes each test's calls to disk at once, so that a kill loses nothing."""

    def __init__(self, path: Path, resume: bool = False) -> None:
        draft = path.with_name(f".{path.name}.draft")
        self._numbers: dict[str, int] = {}
        self._file = gzip.GzipFile(draft, "wb", compresslevel=6)
        self._file.write(json.dumps({"version": OPS_FORMAT.version}).encode() + b"\n")
        for test, calls in read_ops(path) if resume else ():
            self._write(test, map(str, calls))
        self._file.flush()
        draft.replace(path)

    def _write(self, test: str, calls: Iterable[str]) -> None:
        known, new = [], []
        for call in dict.fromkeys(calls):
            if call in self._numbers:
                known.append(self._numbers[call])
            else:
                self._numbers[call] = len(self._numbers)
                new.append(call)
        row = json.dumps([test, sorted(known), new], separators=(",", ":"))
        self._file.write(row.encode() + b"\n")

    def add(self, test: str, calls: Iterable[str]) -> None:
        self._write(test, calls)
        self._file.flush()

    def close(self) -> None:
        self._file.close()
