from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.history.night import KeptRun
from torchgraft.report.history.store import HISTORY_NAME, open_history
from torchgraft.report.results import Run
from torchgraft.report.shards import load_run, with_stored_triage


@dataclass(frozen=True)
class KeptRuns:
    file: Path
    runs: list[KeptRun]  # oldest first
    removed: int
    warnings: Sequence[str] = ()

    def as_json(self) -> dict[str, Any]:
        return {"history": self.file, "removed": self.removed, "runs": list(map(asdict, self.runs))}


def _whole_run(path: Path) -> Run:
    if path.name == HISTORY_NAME:
        raise TorchgraftError(f"{path} is a history. --add takes a results file.")
    run = with_stored_triage(load_run([path]), [path])
    if run.incomplete:
        raise TorchgraftError(f"{path} is not a whole run: {run.incomplete}.")
    return run


def kept_runs(folder: Path, added: Sequence[Path], keep: int | None) -> KeptRuns:
    if folder.is_file() or not (added or folder.exists()):
        raise TorchgraftError(f"{folder}: no such folder. Name the folder of a run's results.")
    if not (added or (folder / HISTORY_NAME).is_file()):
        raise TorchgraftError(f"{folder} holds no {HISTORY_NAME}. Run tests, or name its folder.")
    for path, run in sorted(((p, _whole_run(p)) for p in added), key=lambda e: e[1].setting.began):
        folder.mkdir(parents=True, exist_ok=True)
        with open_history(folder) as history:
            history.add(run, datetime.fromtimestamp(path.stat().st_mtime, UTC))
    with open_history(folder) as history:
        removed = history.prune(keep) if keep else 0
        return KeptRuns(folder / HISTORY_NAME, history.runs(), removed, history.warnings)
