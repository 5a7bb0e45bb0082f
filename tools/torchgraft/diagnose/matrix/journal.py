"""`cells.jsonl`: a matrix's cells as they come, so that a kill loses none."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.diagnose.matrix.model import MATRIX_FORMAT, Cell
from torchgraft.errors import TorchgraftError
from torchgraft.report.fingerprint import check_resumable
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.triage import BlamedOp
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.records import parse_record
from torchgraft.workspace.where import Where


@dataclass(frozen=True)
class _Row:
    cell: Cell
    causes: tuple[BlamedOp, ...] = ()
    works: tuple[str, ...] = ()


@dataclass(frozen=True)
class Header:
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    fingerprint: dict[str, str] = field(default_factory=dict)


@dataclass
class CellJournal:
    path: Path
    cells: dict[str, Cell] = field(default_factory=dict)
    causes: list[BlamedOp] = field(default_factory=list)
    works: set[tuple[str, str]] = field(default_factory=set)  # ATen ops, each with a dtype

    def _learn(self, line: str, where: str) -> None:
        row = parse_record(line, _Row, Where(where))
        self.cells[row.cell.id] = row.cell
        self.causes += row.causes
        self.works.update((call.op, call.dtype) for call in map(OpCall.parse, row.works))

    def _lines(self) -> list[str]:
        lines = self.path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        return [line for line in lines if line.endswith("\n")]  # a kill may have cut off the last

    def header(self) -> Header | None:
        """Returns the header of an earlier run."""
        lines = self._lines() if self.path.is_file() else []
        where = Where(f"{self.path}: line 1")
        return parse_record(lines[0], Header, where, MATRIX_FORMAT) if lines else None

    def _check_alike(self, earlier: dict[str, Any], header: dict[str, Any]) -> None:
        for key in ("backend", "device", "torch", "faults", "backward", "samples"):
            if earlier.get(key) != header[key]:
                raise TorchgraftError(
                    f"{self.path}: that matrix has {key} {earlier.get(key)}, and this one "
                    f"{header[key]}. Give the same flags, or start anew without --resume."
                )

    def start(self, header: dict[str, Any], resume: bool) -> None:
        lines = []
        if resume and (earlier := self.header()):
            self._check_alike(json.loads(self._lines()[0]), header)
            # Of an older journal, it is not known which build made its cells.
            if earlier.fingerprint:
                check_resumable(self.path, earlier.fingerprint, header["fingerprint"])
                lines = self._lines()[1:]
        for number, line in enumerate(lines, start=2):
            self._learn(line, f"{self.path}: line {number}")
        write_file(
            self.path,
            json.dumps({"version": MATRIX_FORMAT.version, **header}) + "\n" + "".join(lines),
        )

    def add(self, cell: Cell, causes: Iterable[BlamedOp], works: Iterable[OpCall]) -> None:
        new = {
            f"{call.op} {call.dtype}" for call in works if (call.op, call.dtype) not in self.works
        }
        row = {"cell": cell.as_json(), "causes": list(map(asdict, causes)), "works": sorted(new)}
        line = json.dumps(row)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        self._learn(line, str(self.path))
