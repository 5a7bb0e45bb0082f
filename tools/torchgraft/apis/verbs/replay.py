from dataclasses import dataclass, field
from typing import Any

from torchgraft.apis.replay import Replayed


@dataclass(frozen=True)
class ApiReplay(Replayed):
    """`tensors` has the verdict on each output and gradient."""

    api: str = field(kw_only=True)
    torch: str = field(kw_only=True)
    backend: str = field(kw_only=True)
    simulated: bool = field(kw_only=True)

    @property
    def ok(self) -> bool:
        return self.passed

    def as_json(self) -> dict[str, Any]:
        setting = {name: getattr(self, name) for name in ("api", "torch", "backend", "simulated")}
        return setting | {"passed": self.passed} | vars(self)
