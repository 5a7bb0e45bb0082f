from dataclasses import dataclass, field
from typing import Any

from torchgraft.adapt.patches import AdaptResult
from torchgraft.adapt.settings.adapters import own_rule_files
from torchgraft.adapt.settings.decisions import Decision
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.tables import toml_files


@dataclass(frozen=True)
class Verification:
    """What `verify` found by running the changed tests."""

    held: int
    decisions: list[Decision]
    simulated: bool


@dataclass(frozen=True)
class Adaptation(AdaptResult):
    """`files` has each selected file, with its status, its patch and the sites left in it."""

    verification: Verification | None = field(default=None, kw_only=True)
    is_check: bool = field(default=False, kw_only=True)

    @property
    def outdated(self) -> list[str]:
        """The files whose stored patch differed from what the rules and hand edits give."""
        return [file.path for file in self.files if file.outdated]

    @property
    def diff(self) -> bytes:
        """All patches as one text."""
        return b"".join(file.patch for file in self.files)

    @property
    def ok(self) -> bool:
        return super().ok and not (self.is_check and self.outdated)

    def as_json(self) -> dict[str, Any]:
        if not (verified := self.verification):
            return super().as_json()
        return {
            "simulated": verified.simulated,
            "held": verified.held,
            "decisions": [vars(each) for each in verified.decisions],
            **super().as_json(),
        }


def unused_settings(workspace: Workspace) -> list[str]:
    """A warning, if the workspace has settings that `adapt --upstream` does not read."""
    adapters = workspace.adapters
    if toml_files(adapters) or own_rule_files(adapters) or toml_files(workspace.profiles):
        return ["with --upstream, the workspace's adapters, own rules and profiles are not used."]
    return []
