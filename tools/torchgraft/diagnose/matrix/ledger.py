"""Tells the scheduler which cells to try, and makes cells of what the workers say."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from torchgraft.diagnose.blames import blamed_ops
from torchgraft.diagnose.matrix.known_cells import KnownCells
from torchgraft.diagnose.matrix.model import WORKING, Cell, CellStatus, script_name
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import TestId
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import Outcome, Result
from torchgraft.report.shards import parse_shard
from torchgraft.report.triage import BlamedOp, CauseKind
from torchgraft.run.controller import DEATHS, EventListener, News
from torchgraft.target.torchgraft_target.messages import (
    CellReport,
    ReferenceDone,
    Report,
    TriagePlan,
)

# How often one cell may kill its worker, each time in another op.
MOST_DEATHS = 3


def chosen_entries(selectors: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the selected entries. A selector is a name, which takes in its variants, or a pattern."""
    chosen: set[str] = set()
    for given in selectors:
        selector = given.strip().removeprefix("torch.").removeprefix("aten::")
        found = {n for n in names if fnmatchcase(n, selector) or n.startswith(f"{selector}.")}
        if not found:
            longer = [name for name in names if name.endswith(f".{selector}")]
            hint = f" Did you mean {longer[0]}?" if longer else did_you_mean(selector, names)
            raise TorchgraftError(f"OpInfo has no entry {given!r}.{hint}")
        chosen |= found
    return [name for name in names if name in chosen or not selectors]


def _filled(cell: Cell, told: CellReport, fell_back: tuple[str, ...]) -> Cell:
    status = CellStatus(told.status)
    return replace(
        cell,
        status=CellStatus.FALLBACK if fell_back and status is CellStatus.OK else status,
        samples=told.samples,
        message=told.message or cell.message,
        sample=told.sample,
        in_backward=told.in_backward,
        blames=blamed_ops(told.blames),
        fell_back=fell_back,
        error=told.error,
    )


class CellLedger(EventListener):
    """The scheduler's ledger for a matrix, in which a dtype is a file and an entry is a test."""

    def __init__(self, known: KnownCells, selectors: Sequence[str], shard: str) -> None:
        self._known, self._selectors = known, selectors
        self._shard, self._shards = parse_shard(shard) if shard else (1, 1)
        self._reports: dict[str, Report] = {}
        self._on_device: set[str] = set()  # the cells that have got past their reference
        self._died_in: dict[str, list[str]] = {}
        self._deaths: dict[str, Cell] = {}  # as they were before a second try
        self.statuses = Counter[str]()
        self.problems: dict[str, None] = {}  # why whole dtypes are missing

    def choose(self, path: str, names: list[str]) -> list[str]:
        return [
            name
            for name in chosen_entries(self._selectors, names)
            if zlib.crc32(name.encode()) % self._shards + 1 == self._shard
            and f"{name}:{path}" not in self._known.cells
        ]

    def _with_script(self, dtype: str) -> list[tuple[str | None, CauseKind]]:
        return [cause.key for cause in self._known.causes if dtype in cause.dtypes]

    def triage_plan(self, test_id: TestId) -> TriagePlan:
        crashed = self._died_in.get(str(test_id), [])
        known, has_died = self._with_script(test_id.file), str(test_id) in self._deaths
        return TriagePlan(crashed, known, has_died=has_died)

    def hear(self, test_id: TestId, event: News) -> None:
        if isinstance(event, ReferenceDone):
            self._on_device.add(str(test_id))
        elif isinstance(event, Report):
            self._reports[str(test_id)] = event

    def _add(self, cell: Cell, calls: Sequence[OpCall] = ()) -> None:
        known = set(map(script_name, self._known.causes)) if cell.blames else set()
        causes = [b for b in cell.blames if b.reproduction and script_name(b) not in known]
        works = [call for call in calls if call.dtype and cell.status in WORKING]
        self._known.add(cell, causes, works)
        self.statuses[cell.status] += 1

    def _after_death(self, result: Result, cell: Cell) -> bool:
        """Returns whether the cell is tried again, to find the call that kills the process."""
        if result.id not in self._on_device:
            self._add(replace(cell, message=f"on the CPU, {result.message}"))
            return False
        blames = (BlamedOp(result.op, CauseKind.CRASH, (result.dtype or cell.dtype,)),)
        place = f"in {result.op}" if result.op else "while no op was running on the device"
        died = replace(cell, status=CellStatus.CRASH, message=f"{result.message}, {place}")
        ops = self._died_in.setdefault(result.id, [])
        is_known = (result.op, CauseKind.CRASH) in self._with_script(blames[0].dtypes[0])
        first = self._deaths.setdefault(result.id, replace(died, blames=blames if is_known else ()))
        if result.op and (ops or not is_known) and result.op not in ops and len(ops) < MOST_DEATHS:
            ops.append(result.op)
            return True
        self._add(first)
        return False

    def _after_device_failed(self, result: Result, cell: Cell, problem: str) -> bool:
        """Returns whether the cell is tried again, to see in which op the device failed."""
        message = f"the device failed ({problem})"
        if result.op:
            self._deaths.pop(result.id, None)
            return self._after_death(replace(result, message=message), cell)
        if result.id in self._deaths:
            self._add(self._deaths[result.id])
            return False
        self._deaths[result.id] = replace(cell, status=CellStatus.CRASH, message=message)
        return True

    def record(self, result: Result) -> Result:
        """Stores a cell. Returns a failure only if the cell is to be tried again."""
        report = self._reports.pop(result.id, Report(result.outcome))
        settled = replace(result, outcome=Outcome.SKIPPED)
        if result.test_id.is_whole_file:
            self.problems[f"the entries of OpInfo could not be run: {result.message}"] = None
            return settled
        untested = Cell(
            result.test_id.name, result.path, CellStatus.UNTESTED, message=result.message
        )
        cell = self._deaths.get(result.id, untested)
        if result.outcome in DEATHS:
            return result if self._after_death(result, untested) else settled
        if problem := report.device_failed or report.probe_problem:
            is_retried = self._after_device_failed(result, untested, problem)
            return replace(result, outcome=Outcome.CRASHED) if is_retried else settled
        if report.cell:
            calls = list(map(OpCall.parse, (report.ops or "").splitlines()))
            self._add(_filled(cell, report.cell, result.fell_back), calls)
        else:
            self._add(replace(cell, error=result.message))
        return settled

    def finish_file(self, path: str, seconds: float) -> None:
        """Does nothing: a dtype's cells are all in the journal by now."""
