"""What a verb gets beside its options."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchgraft.listener import Listener
from torchgraft.workspace.layout import Release, Workspace


@dataclass(frozen=True)
class Context:
    """The folder in which a verb was started, and the listener that hears of its progress."""

    folder: Path
    listener: Listener

    @cached_property
    def workspace(self) -> Workspace | None:
        return Workspace.find(self.folder)

    def required_workspace(self, instead: str = "") -> Workspace:
        """Returns the workspace. Without one, the error says to pass `instead`."""
        return self.workspace or Workspace.require(self.folder, instead)

    def release(self, name: str | None, instead: str = "") -> Release:
        return self.required_workspace(instead).release(name)
