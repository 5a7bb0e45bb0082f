"""Where results are kept."""

from pathlib import Path

from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.state import state_folder

HISTORY_NAME = "history.sqlite"


def results_folder(tree: Path) -> Path:
    """Returns the folder for the results of a tree that belongs to no workspace."""
    return state_folder("results", tree)


def named_results(name: str, start: Path | None = None) -> Path:
    """Resolves a path, or the name of a release that has been run here, to its results."""
    is_path = Path(name).exists() or name.endswith(".json")
    if not is_path and (workspace := Workspace.find(start)):
        return workspace.release(name).build
    return Path(name)
