"""The share of upstream's CUDA tests that pass on this device, by area."""

import re
from collections import Counter
from dataclasses import dataclass

from torchgraft.report.ids import variant_device
from torchgraft.report.results import PASSES, Outcome, Result, Run

_WANTS_CUDA = re.compile(r"cuda|gpu|cudnn|triton|nccl|accelerator|devices", re.IGNORECASE)


@dataclass(frozen=True)
class Area:
    name: str
    passed: int  # on the device
    tests: int  # that upstream would run on CUDA

    @property
    def share(self) -> float:
        return self.passed / self.tests


def _is_for_a_device(test: Result, device_type: str) -> bool:
    if test.used_device or test.op:
        return True
    if variant := variant_device(test.id, device_type):
        return variant not in ("cpu", "meta")
    return test.outcome == Outcome.SKIPPED and bool(_WANTS_CUDA.search(test.message))


def _area(path: str) -> str:
    folder, _, rest = re.sub(r"^tests?/", "", path).partition("/")
    return folder if rest else "core"


def areas(run: Run) -> list[Area]:
    """Counts passes by folder, the largest first. Tests that only CUDA defines are not seen."""
    device_type = run.setting.device_type
    if device_type == "cpu":
        return []
    tests = [test for test in run.tests if _is_for_a_device(test, device_type)]
    passed = Counter(
        _area(test.path)
        for test in tests
        if test.outcome in PASSES and test.used_device is not False
    )
    totals = Counter(_area(test.path) for test in tests)
    return [Area(name, passed[name], count) for name, count in totals.most_common()]
