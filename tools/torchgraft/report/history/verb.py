"""`history`: lists, imports and prunes the runs of a results folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.report.history.store import open_history
from torchgraft.report.night import KeptRun
from torchgraft.report.results import Run
from torchgraft.report.results_folder import HISTORY_NAME
from torchgraft.report.shards import load_run, with_stored_triage
from torchgraft.workspace.context import Context


@dataclass(frozen=True, kw_only=True)
class HistoryOptions:
    folder: Annotated[
        Path | None, Argument("A results folder; by default, the release's.", "DIR")
    ] = None
    add: Annotated[
        tuple[Path, ...], Flag("Import a results file, or a folder of shards.", "RESULTS")
    ] = ()
    keep: Annotated[int | None, Flag("Remove all but N runs of each kind.", "N")] = None
    release: flags.Release = None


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


def history(options: HistoryOptions, context: Context) -> KeptRuns:
    folder = options.folder or context.release(options.release, "a results folder").build
    added = options.add
    if folder.is_file() or not (added or folder.exists()):
        raise TorchgraftError(f"{folder}: no such folder. Name the folder of a run's results.")
    if not (added or (folder / HISTORY_NAME).is_file()):
        raise TorchgraftError(f"{folder} holds no {HISTORY_NAME}. Run tests, or name its folder.")
    for path, run in sorted(((p, _whole_run(p)) for p in added), key=lambda e: e[1].setting.began):
        folder.mkdir(parents=True, exist_ok=True)
        with open_history(folder) as kept:
            kept.add(run, datetime.fromtimestamp(path.stat().st_mtime, UTC))
    with open_history(folder) as kept:
        removed = kept.prune(options.keep) if options.keep else 0
        context.listener.warn(kept.warnings)
        return KeptRuns(folder / HISTORY_NAME, kept.runs(), removed, kept.warnings)
