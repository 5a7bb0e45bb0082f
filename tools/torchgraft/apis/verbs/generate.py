from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.apis.specs import Spec
from torchgraft.apis.suites.generate import Suite, SuiteStatus
from torchgraft.errors import TorchgraftError
from torchgraft.workspace.layout import Workspace


@dataclass(frozen=True)
class ApiSuites:
    apis: list[Suite]
    torch: str
    specs: Path | None  # the folder that specs were looked for in
    unknown: list[str]  # the APIs that have no spec, and that this torch does not have

    @property
    def ok(self) -> bool:
        """False too if a spec waits to be filled in."""
        return not (self.unknown or any(suite.spec for suite in self.apis))

    def as_json(self) -> dict[str, Any]:
        return {"torch": self.torch, "apis": [vars(suite) for suite in self.apis]}


def tests_at_hand(
    upstream: Path | None, workspace: Workspace | None, release: str | None
) -> Path | None:
    """The folder that is named, or the release's own if it has been fetched."""
    if upstream and not (upstream / "test").is_dir():
        raise TorchgraftError(f"{upstream} has no test/ folder, so it is no upstream folder.")
    own = workspace.release(release).upstream if workspace and not upstream else None
    return upstream or (own if own and (own / "test").is_dir() else None)


def unknown_apis(specs: Sequence[Spec], suites: Sequence[Suite]) -> list[str]:
    """Such a name is most likely misspelt. If all are, that is an error."""
    unknown = [
        suite.api
        for spec, suite in zip(specs, suites, strict=True)
        if suite.status == SuiteStatus.ABSENT and not spec.file.exists()
    ]
    if unknown and len(unknown) == len(suites):
        raise TorchgraftError(suites[0].reason)
    return unknown
