"""What a matrix, a triage or a run shows of a device's faults."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from torchgraft.diagnose.matrix.model import BAD, WORKING, Matrix
from torchgraft.report.recorded_ops import ops_file, read_ops
from torchgraft.report.results import PASSES, Run, Setting
from torchgraft.report.shards import results_files
from torchgraft.report.triage import BlamedOp, CauseKind, Triage
from torchgraft.run.limits.model import Limit, LimitKind
from torchgraft.target.torchgraft_target.phrases import read_trait

ANY_STRIDES = "any is not contiguous"
_IN_PLACE = "call works in place"  # the name of the op says so already
_KINDS = {CauseKind.UNSUPPORTED: LimitKind.UNSUPPORTED, CauseKind.CRASH: LimitKind.CRASH}


@dataclass(frozen=True)
class Sighting:
    """One fault, seen in one dtype. With no op, the device lacks that dtype."""

    kind: LimitKind
    op: str | None
    dtype: str = ""
    cause: CauseKind | None = None
    traits: tuple[str, ...] = ()  # that a call needs in order to show it
    is_rare: bool = False  # it needs some that are not known, so no limit could say when it holds

    def is_covered_by(self, limit: Limit) -> bool:
        if limit.kind is not self.kind or (limit.ops and not self.op):
            return False
        needed = [*limit.when, *([ANY_STRIDES] if limit.contiguous is False else ())]
        if replace(limit, when=(), contiguous=limit.contiguous or None).constrains_inputs:
            return False
        own = [trait for each in self.traits if (trait := read_trait(each))]
        return limit.names(self.op, self.dtype) and all(
            any(each.implies(trait) for each in own)
            for trait in filter(None, map(read_trait, needed))
        )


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
        found = shown.reproduction if shown else None
        traits = blame.traits or (found.traits if found else ())
        if found and found.needs_strides and not traits:
            traits = (ANY_STRIDES,)
        traits = tuple(sorted(each for each in traits if each != _IN_PLACE))
        for dtype in blame.dtypes or ("",):
            self._see(Sighting(kind, blame.op, dtype, blame.kind, traits, blame.is_rare), ids)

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
