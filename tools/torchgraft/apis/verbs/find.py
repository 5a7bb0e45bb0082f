from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchgraft.apis.find import Hit

if TYPE_CHECKING:
    from torchgraft.apis.confirming import Observed


@dataclass(frozen=True)
class ApiTests:
    api: str
    tests: list[Hit]  # the best first. With `confirm`, only those that called the API
    warnings: list[str]
    unconfirmed: "list[Observed] | None" = None  # with `confirm`, the others that were run
    not_run: int = 0

    def confirmed_by(self, observed: "list[Observed]") -> "ApiTests":
        return ApiTests(
            self.api,
            [each.hit for each in observed if each.calls],
            self.warnings,
            [each for each in observed if not each.calls],
            len(self.tests) - len(observed),
        )

    def as_json(self) -> dict[str, Any]:
        top: dict[str, Any] = {"api": self.api, "warnings": self.warnings}
        if self.unconfirmed is not None:
            top["unconfirmed"] = [
                {**vars(each.hit), "calls": each.calls, "reason": each.reason}
                for each in self.unconfirmed
            ]
            top["not_run"] = self.not_run
        return top | {"tests": [vars(hit) for hit in self.tests]}
