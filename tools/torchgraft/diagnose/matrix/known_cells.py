"""The cells of a matrix that is being filled, and their journal, `cells.jsonl`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.diagnose.matrix.model import MATRIX_FORMAT, Cell
from torchgraft.report.fingerprint import CHIP
from torchgraft.report.journal import Journal
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.triage import BlamedOp
from torchgraft.workspace.records import convert, plain


@dataclass(frozen=True)
class Header:
    device: str = ""
    backward: bool = True
    samples: int | None = None
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    fingerprint: dict[str, str] = field(default_factory=dict)

    @property
    def whole_fingerprint(self) -> dict[str, str]:
        flags = {
            "--forward-only": "" if self.backward else "given",
            "--samples": str(self.samples or ""),
        }
        return self.fingerprint and self.fingerprint | flags | {CHIP: self.device}


@dataclass(frozen=True)
class _Row:
    cell: Cell
    causes: tuple[BlamedOp, ...] = ()
    works: tuple[str, ...] = ()


class KnownCells:
    def __init__(self, path: Path, resume: bool) -> None:
        journal = self._journal = Journal(path, MATRIX_FORMAT)
        is_resumed = resume and path.is_file()
        self.earlier = convert(journal.header() if is_resumed else {}, Header, journal.where)
        self.cells: dict[str, Cell] = {}
        self.causes: list[BlamedOp] = []
        self.works: set[tuple[str, str]] = set()  # ATen ops, each with a dtype

    def _learn(self, row: _Row) -> None:
        self.cells[row.cell.id] = row.cell
        self.causes += row.causes
        self.works.update((call.op, call.dtype) for call in map(OpCall.parse, row.works))

    def start(self, header: Header) -> None:
        journal, then = self._journal, self.earlier.whole_fingerprint
        kept = (
            list(journal.rows()) if journal.holds(then, header.whole_fingerprint, must=True) else []
        )
        for row, where in kept:
            self._learn(convert(row, _Row, where))
        journal.start(plain(header), (row for row, _ in kept))

    def add(self, cell: Cell, causes: Iterable[BlamedOp], works: Iterable[OpCall]) -> None:
        new = {(call.op, call.dtype) for call in works} - self.works
        # Each script is kept once, among the causes.
        cell = replace(cell, blames=tuple(replace(b, reproduction=None) for b in cell.blames))
        row = _Row(cell, tuple(causes), tuple(sorted(map(" ".join, new))))
        self._journal.add(plain(row) | {"cell": cell.as_json()})
        self._learn(row)
