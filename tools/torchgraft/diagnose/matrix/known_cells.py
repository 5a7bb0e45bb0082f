"""Keeps the finished cells of a matrix in `cells.jsonl`, so that `matrix --resume` skips them."""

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
    """The first line of the journal: which cells were asked for, and on what device."""

    device: str = ""
    backward: bool = True
    samples: int | None = None
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    fingerprint: dict[str, str] = field(default_factory=dict)
    effort: int = 0

    @property
    def whole_fingerprint(self) -> dict[str, str]:
        """The fingerprint with the flags and the chip. It is empty for a journal that has none."""
        flags = {
            "--forward-only": "" if self.backward else "given",
            "--samples": str(self.samples or ""),
            "--effort": str(self.effort or ""),
        }
        return self.fingerprint and self.fingerprint | flags | {CHIP: self.device}


@dataclass(frozen=True)
class _Row:
    """One line of the journal: a cell, and what it showed that no earlier cell had."""

    cell: Cell
    causes: tuple[BlamedOp, ...] = ()
    works: tuple[str, ...] = ()  # calls that worked, each as "op dtype"


class KnownCells:
    """The cells that are finished, the bugs that they showed, and the ops that worked in them."""

    def __init__(self, path: Path, resume: bool) -> None:
        journal = self._journal = Journal(path, MATRIX_FORMAT)
        is_resumed = resume and path.is_file()
        self.resumed_header = convert(journal.header() if is_resumed else {}, Header, journal.where)
        self.cells: dict[str, Cell] = {}
        self.causes: list[BlamedOp] = []
        self.working_ops: set[tuple[str, str]] = set()  # ATen ops, each with a dtype

    def _remember(self, row: _Row) -> None:
        self.cells[row.cell.id] = row.cell
        self.causes += row.causes
        self.working_ops.update((call.op, call.dtype) for call in map(OpCall.parse, row.works))

    def start(self, header: Header) -> None:
        """Opens the journal, and takes over the cells of a resumed run.

        It is an error if that run had other flags or another device.
        """
        journal, then = self._journal, self.resumed_header.whole_fingerprint
        kept = (
            list(journal.rows()) if journal.holds(then, header.whole_fingerprint, must=True) else []
        )
        for row, where in kept:
            self._remember(convert(row, _Row, where))
        journal.start(plain(header), (row for row, _ in kept))

    def add(self, cell: Cell, causes: Iterable[BlamedOp], works: Iterable[OpCall]) -> None:
        """Records a finished cell, with the new bugs that it showed and the calls that worked."""
        new = {(call.op, call.dtype) for call in works} - self.working_ops
        # The script that reproduces a bug is stored once, with its cause, and not with every cell.
        cell = replace(cell, blames=tuple(replace(b, reproduction=None) for b in cell.blames))
        row = _Row(cell, tuple(causes), tuple(sorted(map(" ".join, new))))
        self._journal.add(plain(row) | {"cell": cell.as_json()})
        self._remember(row)
