"""`cells.jsonl`: a matrix's cells as they come, so that a kill loses none."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.diagnose.matrix.model import MATRIX_VERSION, Cell
from torchgraft.errors import TorchgraftError
from torchgraft.report.fingerprint import check_resumable
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.triage import BlamedOp
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.tables import Table, as_table, parse_json


@dataclass
class CellJournal:
    path: Path
    cells: dict[str, Cell] = field(default_factory=dict)
    causes: list[BlamedOp] = field(default_factory=list)
    works: set[tuple[str, str]] = field(default_factory=set)  # ATen ops, each with a dtype

    def _learn(self, row: Table) -> None:
        cell = Cell.from_table(row.table("cell"))
        self.cells[cell.id] = cell
        self.causes += map(BlamedOp.from_table, row.tables("causes"))
        self.works.update((call.op, call.dtype) for call in map(OpCall.parse, row.strings("works")))

    def _lines(self) -> list[str]:
        lines = self.path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        return [line for line in lines if line.endswith("\n")]  # a kill may have cut off the last

    def _row(self, number: int, line: str) -> Table:
        where = f"{self.path}: line {number}"
        return as_table(parse_json(line, where), where)

    def header(self) -> Table | None:
        """That of an earlier run."""
        lines = self._lines() if self.path.is_file() else []
        return self._row(1, lines[0]).check_version("matrix", MATRIX_VERSION) if lines else None

    def _check_alike(self, earlier: Table, header: dict[str, Any]) -> None:
        for key in ("backend", "device", "torch", "faults", "backward", "samples"):
            if earlier.values.get(key) != header[key]:
                raise TorchgraftError(
                    f"{self.path}: that matrix has {key} {earlier.values.get(key)}, and this one "
                    f"{header[key]}. Give the same flags, or start anew without --resume."
                )

    def start(self, header: dict[str, Any], resume: bool) -> None:
        lines = []
        if resume and (earlier := self.header()):
            self._check_alike(earlier, header)
            # Of an older journal, it is not known which build made its cells.
            if then := dict(earlier.table("fingerprint").values):
                check_resumable(self.path, then, header["fingerprint"])
                lines = self._lines()[1:]
        for number, line in enumerate(lines, start=2):
            self._learn(self._row(number, line))
        write_file(
            self.path, json.dumps({"version": MATRIX_VERSION, **header}) + "\n" + "".join(lines)
        )

    def add(self, cell: Cell, causes: Iterable[BlamedOp], works: Iterable[OpCall]) -> None:
        new = {
            f"{call.op} {call.dtype}" for call in works if (call.op, call.dtype) not in self.works
        }
        row = {"cell": cell.as_json(), "causes": list(map(asdict, causes)), "works": sorted(new)}
        line = json.dumps(row)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        self._learn(Table(json.loads(line), str(self.path)))
