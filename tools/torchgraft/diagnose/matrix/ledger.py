"""Tells the scheduler which cells to try, and makes cells of what the workers say."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from torchgraft.diagnose.blames import blamed_ops
from torchgraft.diagnose.matrix.known_cells import KnownCells
from torchgraft.diagnose.matrix.model import WORKING, Cell, CellStatus, script_name
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import TestId
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import Outcome, Result
from torchgraft.report.shards import parse_shard
from torchgraft.run.controller import DEATHS, EventListener, News
from torchgraft.target.torchgraft_target.messages import (
    EXAMINING,
    EXPLAINING,
    SAMPLES,
    SCRIPTING,
    CellPlan,
    CellReport,
    OpFault,
    Report,
    TriagePlan,
    Trying,
)

# How often one cell may kill its worker, each time in another step or op.
MOST_DEATHS = 8
_REFERENCES = "_refs."  # torch's versions of its ops in Python, which are tried only on request


def chosen_entries(selectors: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the selected entries. A selector is a name, which takes in its variants, or a pattern."""
    chosen: set[str] = set()
    for given in selectors:
        selector = given.strip().removeprefix("torch.").removeprefix("aten::")
        found = {n for n in names if fnmatchcase(n, selector) or n.startswith(f"{selector}.")}
        found = {n for n in found if not n.startswith(_REFERENCES)} or found
        if not found:
            longer = [name for name in names if name.endswith(f".{selector}")]
            hint = f" Did you mean {longer[0]}?" if longer else did_you_mean(selector, names)
            raise TorchgraftError(f"OpInfo has no entry {given!r}.{hint}")
        chosen |= found
    if not selectors:
        return [name for name in names if not name.startswith(_REFERENCES)]
    return [name for name in names if name in chosen]


def _filled(cell: Cell, told: CellReport, fell_back: tuple[str, ...]) -> Cell:
    status = CellStatus(told.status)
    return replace(
        cell,
        status=CellStatus.FALLBACK if fell_back and status is CellStatus.OK else status,
        samples=told.tried,
        failed=told.failed,
        left_out=told.left_out,
        message=told.message or cell.message,
        sample=told.sample,
        trigger=told.trigger,
        in_backward=told.in_backward,
        blames=blamed_ops(told.blames),
        overloads=tuple(told.overloads),
        not_called=tuple(told.not_called),
        fell_back=fell_back,
        error=told.error,
    )


@dataclass
class _Deaths:
    """What is known of a cell in which workers have died."""

    plan: CellPlan = field(default_factory=CellPlan)
    count: int = 0
    crash: Cell | None = None  # as the first death on the device showed it


class CellLedger(EventListener):
    """The scheduler's ledger for a matrix, in which a dtype is a file and an entry is a test."""

    def __init__(self, known: KnownCells, selectors: Sequence[str], shard: str) -> None:
        self._known, self._selectors = known, selectors
        self._shard, self._shards = parse_shard(shard) if shard else (1, 1)
        self._reports: dict[str, Report] = {}
        self._steps: dict[str, Trying] = {}  # the latest of each cell that runs
        self._deaths: dict[str, _Deaths] = {}
        self.statuses = Counter[str]()
        self.problems: dict[str, None] = {}  # why whole dtypes are missing

    def choose(self, path: str, names: list[str]) -> list[str]:
        return [
            name
            for name in chosen_entries(self._selectors, names)
            if zlib.crc32(name.encode()) % self._shards + 1 == self._shard
            and f"{name}:{path}" not in self._known.cells
        ]

    def triage_plan(self, test_id: TestId) -> TriagePlan:
        deaths = self._deaths.get(str(test_id), _Deaths())
        causes = [
            OpFault(each.op, each.kind, list(each.dtypes), traits=each.traits)
            for each in self._known.causes
            if test_id.file in each.dtypes and not each.is_rare
        ]
        return TriagePlan(crashed=[], known=(), causes=causes, cell=deaths.plan)

    def hear(self, test_id: TestId, event: News) -> None:
        if isinstance(event, Trying):
            self._steps[str(test_id)] = event
        elif isinstance(event, Report):
            self._reports[str(test_id)] = event

    def _add(self, cell: Cell, calls: Sequence[OpCall] = ()) -> None:
        known = set(map(script_name, self._known.causes)) if cell.blames else set()
        causes = [b for b in cell.blames if b.reproduction and script_name(b) not in known]
        works = [call for call in calls if call.dtype and cell.status in WORKING]
        self._known.add(cell, causes, works)
        self.statuses[cell.status] += 1

    def _learns_from_death(self, result: Result, cell: Cell, step: Trying) -> bool:
        """Returns whether another try can get further: without that step, or to find the fatal call."""
        deaths = self._deaths.setdefault(result.id, _Deaths())
        plan, deaths.count = deaths.plan, deaths.count + 1
        # It died on the CPU. A kernel there that spoils memory may have caused the first death too.
        if step.number is None and step.step not in (EXAMINING, EXPLAINING, SCRIPTING):
            plan.fatal, plan.died_in, deaths.crash = None, [], None
        if step.number is not None and not plan.fatal:
            if deaths.count > MOST_DEATHS:
                return False
            place = f", in {result.op}" if result.op else ""
            crash = replace(cell, status=CellStatus.CRASH, message=cell.message + place)
            plan.fatal, deaths.crash = step, replace(crash, samples=step.tried + 1, failed=1)
            plan.died_in += filter(None, [result.op])
        elif plan.fatal and result.op and result.op not in plan.died_in:
            plan.died_in.append(result.op)
        elif step.number is None and step.step not in (SAMPLES, *plan.left_out):
            plan.left_out.append(step.step)
        else:
            return False
        return deaths.count <= MOST_DEATHS

    def record(self, result: Result) -> Result:
        """Stores a cell. Returns a failure only if the cell is to be tried again."""
        report = self._reports.pop(result.id, Report(result.outcome))
        step = self._steps.pop(result.id, Trying(SAMPLES))
        settled = replace(result, outcome=Outcome.SKIPPED)
        if result.test_id.is_whole_file:
            self.problems[f"the entries of OpInfo could not be run: {result.message}"] = None
            return settled
        problem = report.device_failed or report.probe_problem
        message = f"the device failed ({problem})" if problem else result.message
        cell = Cell(result.test_id.name, result.path, CellStatus.UNTESTED, message=message)
        is_dead = result.outcome in DEATHS or bool(problem)
        if is_dead and self._learns_from_death(result, cell, step):
            return replace(result, outcome=Outcome.CRASHED)
        deaths = self._deaths.pop(result.id, _Deaths())
        if is_dead:
            self._add(deaths.crash or replace(cell, message=f"on the CPU, {message}"))
        elif report.cell:
            calls = list(map(OpCall.parse, (report.ops or "").splitlines()))
            cell = _filled(deaths.crash or replace(cell, message=""), report.cell, result.fell_back)
            self._add(replace(cell, gave_up=tuple(deaths.plan.left_out)), calls)
        else:
            self._add(replace(deaths.crash or cell, error=result.message))
        return settled

    def finish_file(self, path: str, seconds: float) -> None:
        """Does nothing: a dtype's cells are all in the journal by now."""
