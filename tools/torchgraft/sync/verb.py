from dataclasses import dataclass
from typing import Any

from torchgraft.sync.steps import Prepared, Tested


@dataclass(frozen=True)
class Synced:
    prepared: Prepared  # what was fetched, adapted, applied and generated
    tested: Tested  # the run, and the path of its report

    @property
    def ok(self) -> bool:
        return self.prepared.ok and self.tested.run.ok

    def as_json(self) -> dict[str, Any]:
        triage, night = self.tested.run.triage, self.tested.run.night
        return {
            "fetch": self.prepared.fetched.as_json(),
            "adapt": self.prepared.adapted.as_json(),
            "apply": self.prepared.applied.as_json(),
            "apis": [vars(suite) for suite in self.prepared.suites],
            "report": self.tested.report,
            "reused": self.tested.reused,
            "triage": triage.as_json() if triage else None,
            "night": night.as_json() if night else None,
            "in_conflict": list(self.prepared.in_conflict),
            **self.tested.run.as_json(),
        }
