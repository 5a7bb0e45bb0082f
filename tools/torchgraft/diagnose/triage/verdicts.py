"""What is known of each failure, and the journal that keeps it through a kill."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.shards import shard_suffix
from torchgraft.report.triage import TRIAGE_FORMAT, BlamedOp, NoBlame
from torchgraft.workspace.atomic import replacing
from torchgraft.workspace.records import Text, convert, parse_record
from torchgraft.workspace.where import Where


@dataclass(frozen=True)
class FailureVerdict:
    """It has blames, or else a reason for having none."""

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
        """Equal for two failures that have the same causes."""
        return frozenset(blame.key for blame in self.blames), self.reason, self.suspects


@dataclass(frozen=True)
class _Row:
    test: Text


def _read(path: Path, run: str) -> dict[str, FailureVerdict]:
    """Nothing if the journal is about another run."""
    verdicts = {}
    with path.open(encoding="utf-8", errors="replace") as lines:
        top = parse_record(next(lines, ""), dict, Where(f"{path}: line 1"), TRIAGE_FORMAT)
        if top.get("run") != run:
            return {}
        for number, line in enumerate(lines, start=2):
            if line.endswith("\n"):  # or a kill cut it off
                where = Where(f"{path}: line {number}")
                row = parse_record(line, dict, where)
                verdicts[convert(row, _Row, where).test] = convert(row, FailureVerdict, where)
    return verdicts


@dataclass
class VerdictJournal:
    """It starts with what every shard has found, and writes to a file of its own."""

    folder: Path
    run: str
    shard: str = ""
    verdicts: dict[str, FailureVerdict] = field(default_factory=dict)

    @property
    def _path(self) -> Path:
        return self.folder / f"verdicts{shard_suffix(self.shard)}.jsonl"

    def open(self, resume: bool) -> None:
        for path in sorted(self.folder.glob("verdicts*.jsonl")) if resume else ():
            try:
                self.verdicts.update(_read(path, self.run))
            except TorchgraftError as error:
                raise TorchgraftError(f"{error} --again starts anew.") from error
        with replacing(self._path) as file:
            file.write(_line({"version": TRIAGE_FORMAT.version, "run": self.run}))
            file.writelines(_row(test, verdict) for test, verdict in self.verdicts.items())

    def add(self, test: str, verdict: FailureVerdict) -> None:
        self.verdicts[test] = verdict
        with self._path.open("ab") as file:
            file.write(_row(test, verdict))


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _row(test: str, verdict: FailureVerdict) -> bytes:
    return _line({"test": test, **asdict(verdict)})
