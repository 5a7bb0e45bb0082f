"""Compares two matrices: of two chips, or of two releases."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from torchgraft.diagnose.matrix.model import BAD, WORKING, CellStatus, Matrix
from torchgraft.report.summary import setting_line
from torchgraft.report.terminal import first_few

_TITLES = {
    "worse": "Worse",
    "better": "Better",
    "changed": "Bad in another way",
    "added": "Tested only in the second",
    "removed": "Tested only in the first",
}


@dataclass(frozen=True)
class CellChange:
    op: str
    dtype: str
    before: CellStatus
    after: CellStatus

    @property
    def direction(self) -> str:
        if CellStatus.UNTESTED in (self.before, self.after):
            return "added" if self.before is CellStatus.UNTESTED else "removed"
        if self.before in BAD and self.after in BAD:
            return "changed"
        is_better = self.after is CellStatus.OK or self.before not in WORKING
        return "better" if is_better else "worse"


@dataclass(frozen=True)
class MatrixComparison:
    first: str  # where each was made
    second: str
    changes: list[CellChange]
    warnings: list[str]
    is_whole: bool = True  # neither matrix lacks a part, and the second tries no less

    @classmethod
    def of(cls, first: Matrix, second: Matrix) -> "MatrixComparison":
        before, after = ({(c.op, c.dtype): c.status for c in m.cells} for m in (first, second))
        changes = [
            CellChange(
                *key, before.get(key, CellStatus.UNTESTED), after.get(key, CellStatus.UNTESTED)
            )
            for key in sorted(before.keys() | after.keys())
        ]
        warnings = [
            f"{m.stored} is incomplete: {m.incomplete}." for m in (first, second) if m.incomplete
        ]
        if first.backward != second.backward:
            warnings.append("Only one of the two has tried the backward pass.")
        if second.effort < first.effort:
            warnings.append(f"The second has tried fewer inputs: --effort {second.effort}.")
        most = max((cell.samples for cell in second.cells), default=0)
        is_capped = bool(most) and any(
            cell.samples > 1.1 * most and after.get((cell.op, cell.dtype)) == CellStatus.OK
            for cell in first.cells
        )
        if is_capped:
            warnings.append(f"The second has tried fewer samples: at most {most} in a cell.")
        tries_less = is_capped or first.backward > second.backward or second.effort < first.effort
        differing = [change for change in changes if change.before != change.after]
        places = (setting_line(first.setting), setting_line(second.setting))
        return cls(
            *places, differing, warnings, not (first.incomplete or second.incomplete or tries_less)
        )

    def changes_of(self, direction: str) -> list[CellChange]:
        return [change for change in self.changes if change.direction == direction]

    @property
    def ok(self) -> bool:
        return self.is_whole and not (self.changes_of("worse") or self.changes_of("removed"))

    def as_json(self) -> dict[str, Any]:
        lists = {name: [asdict(change) for change in self.changes_of(name)] for name in _TITLES}
        return {"first": self.first, "second": self.second, **lists, "warnings": self.warnings}

    def lines(self) -> Iterator[str]:
        yield from (*self.warnings, f"First:  {self.first}", f"Second: {self.second}")
        for direction, title in _TITLES.items():
            by_op: dict[str, list[str]] = {}
            for change in self.changes_of(direction):
                line = f"{change.op}: {change.before} -> {change.after}"
                by_op.setdefault(line, []).append(change.dtype)
            yield f"{title}: {sum(map(len, by_op.values())):,}"
            yield from first_few([f"{k}, in {', '.join(v)}" for k, v in by_op.items()], 25)
