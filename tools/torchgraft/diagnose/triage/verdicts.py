"""What is known of each failure, and the journal that keeps it through a kill."""

from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.journal import Journal, Row
from torchgraft.report.shards import shard_suffix
from torchgraft.report.triage import TRIAGE_FORMAT, BlamedOp, NoBlame
from torchgraft.workspace.records import convert, plain


@dataclass(frozen=True)
class FailureVerdict:
    """What triage concluded of one failure: blames, or else a reason for having none."""

    blames: tuple[BlamedOp, ...] = ()
    reason: NoBlame | None = None
    suspects: tuple[str, ...] = ()
    ops_agree: bool = False  # it fails in the same way when every op gives the CPU's results
    compared: bool = True  # or it has a cause that was found by comparing another test's ops
    errors: tuple[str, ...] = ()  # triage's own, and that of a device which failed
    tried_on_cpu: bool = False
    tried_longer: bool = False

    @property
    def conclusion(self) -> object:
        """Returns a key that is equal for two failures that have the same causes."""
        return frozenset(blame.key for blame in self.blames), self.reason, self.suspects


class KnownVerdicts:
    """The verdicts of every shard so far. New ones go into this shard's own journal."""

    def __init__(self, folder: Path, run: str, shard: str, resume: bool) -> None:
        self.verdicts: dict[str, FailureVerdict] = {}
        for path in sorted(folder.glob("verdicts*.jsonl")) if resume else ():
            try:
                self._read(Journal(path, TRIAGE_FORMAT), run)
            except TorchgraftError as error:
                raise TorchgraftError(f"{error} --again starts anew.") from error
        self._journal = Journal(folder / f"verdicts{shard_suffix(shard)}.jsonl", TRIAGE_FORMAT)
        self._journal.start({"run": run}, starmap(_row, self.verdicts.items()))

    def _read(self, journal: Journal, run: str) -> None:
        if journal.holds({"run": str(journal.header().get("run"))}, {"run": run}):
            for row, where in journal.rows():
                self.verdicts[str(row.get("test"))] = convert(row, FailureVerdict, where)

    def add(self, test: str, verdict: FailureVerdict) -> None:
        self.verdicts[test] = verdict
        self._journal.add(_row(test, verdict))


def _row(test: str, verdict: FailureVerdict) -> Row:
    return {"test": test, **plain(verdict)}
