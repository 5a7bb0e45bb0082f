"""What a matrix, a triage or a run shows of a device's faults."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from torchgraft.diagnose.matrix.model import BAD, WORKING, Matrix
from torchgraft.report.recorded_ops import ops_file, read_ops
from torchgraft.report.results import PASSES, Run, Setting
from torchgraft.report.shards import results_files
from torchgraft.report.triage import BlamedOp, CauseKind, Triage
from torchgraft.run.limits.model import Limit, LimitKind

_KINDS = {CauseKind.UNSUPPORTED: LimitKind.UNSUPPORTED, CauseKind.CRASH: LimitKind.CRASH}


@dataclass(frozen=True)
class Sighting:
    """One fault, seen in one dtype. With no op, the device lacks that dtype."""

    kind: LimitKind
    op: str | None
    dtype: str = ""
    cause: CauseKind | None = None
    needs_strides: bool | None = None  # unknown if there is no script for this dtype

    def is_covered_by(self, limit: Limit) -> bool:
        if limit.kind is not self.kind or (limit.ops and not self.op):
            return False
        only_strided = limit.inputs == (None, False, (), ()) and self.needs_strides is not False
        return limit.names(self.op, self.dtype) and (only_strided or not limit.constrains_inputs)


@dataclass
class DeviceEvidence:
    """The faults and the working ops that the inputs show. An id is a test's or a cell's."""

    settings: list[Setting]
    sightings: dict[Sighting, set[str]] = field(default_factory=dict)
    works: dict[str, set[str]] = field(default_factory=dict)  # by op, the dtypes that passed
    excused: dict[str, set[str]] = field(default_factory=dict)  # by the name of the limit
    unexplained: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    def _see(self, sighting: Sighting, ids: Iterable[str]) -> None:
        self.sightings.setdefault(sighting, set()).update(ids)

    def _blame(self, blame: BlamedOp, shown: BlamedOp | None, ids: list[str]) -> None:
        kind = _KINDS.get(blame.kind, LimitKind.WRONG)
        strides = shown.reproduction.needs_strides if shown and shown.reproduction else None
        for dtype in blame.dtypes or ("",):
            self._see(Sighting(kind, blame.op, dtype, blame.kind, strides), ids)

    def add_matrix(self, matrix: Matrix) -> None:
        if matrix.incomplete:
            self.warnings.append(f"{matrix.stored} is incomplete: {matrix.incomplete}.")
        for op, dtypes in matrix.works.items():
            self.works.setdefault(op, set()).update(dtypes)
        for cell in matrix.cells:
            for blame in cell.blames:
                self._blame(blame, matrix.cause_of(blame), [cell.id])
            for op in cell.fell_back:
                self._see(
                    Sighting(LimitKind.FALLBACK, op), [cell.id] if cell.status in WORKING else []
                )
            if cell.status in BAD and not cell.blames:
                self.unexplained.add(cell.id)

    def add_run(self, run: Run, results: Path) -> None:
        for test in run.tests:
            for name in test.limits:
                self.excused.setdefault(name, set()).add(test.id)
            for op in test.fell_back:
                self._see(Sighting(LimitKind.FALLBACK, op), [test.id])
        passed = {test.id for test in run.tests if test.outcome in PASSES}
        for test_id, calls in chain(*(read_ops(ops_file(p)) for p in results_files([results]))):
            for call in calls if test_id in passed else ():
                self.works.setdefault(call.op, set()).update(call.dtypes[:1])

    def add_triage(self, triage: Triage) -> None:
        if triage.incomplete:
            self.warnings.append(f"{triage.stored} is incomplete: {triage.incomplete}.")
        for cause in triage.causes:
            if cause.reason:
                self.unexplained.update(cause.tests)
            else:
                self._blame(cause.blame, cause.blame, cause.tests)
