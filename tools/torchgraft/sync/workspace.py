"""`init`, `merge-driver --install` and `doctor`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchgraft.errors import TorchgraftError
from torchgraft.sync.git_setup import enable_merge_driver
from torchgraft.sync.init import init_workspace, write_attributes, write_workflows
from torchgraft.workspace.config import CONFIG_NAME

if TYPE_CHECKING:
    from torchgraft.sync.doctor import Diagnosis


@dataclass(frozen=True)
class NewWorkspace:
    workspace: Path
    files: list[Path]  # those that were written
    has_merge_driver: bool  # False outside a git repository

    def as_json(self) -> dict[str, Any]:
        return {"workspace": self.workspace, "files": self.files}


@dataclass(frozen=True)
class Checkup:
    checks: "list[Diagnosis]"

    @property
    def ok(self) -> bool:
        return not any(each.is_missing for each in self.checks)

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "checks": [vars(each) for each in self.checks]}


def make_workspace(
    folder: Path, release: str, source: str | None, ci: bool = False
) -> NewWorkspace:
    only_workflows = ci and (folder / CONFIG_NAME).exists()
    written = [] if only_workflows else init_workspace(folder, release, source)
    written += write_workflows(folder) if ci else []
    return NewWorkspace(folder.absolute(), written, enable_merge_driver(folder))


def install_merge_driver(root: Path) -> list[Path]:
    if not enable_merge_driver(root):
        raise TorchgraftError(f"{root} is in no git repository. Run `git init` first.")
    return write_attributes(root)
