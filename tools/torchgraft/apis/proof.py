"""Tries a suite on the CPU: which of its tests hold, and whether it can fail at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torchgraft.target.torchgraft_target.questions import CONSTANT, NO_EFFECT, OPPOSITE, Grade


@dataclass(frozen=True)
class Attempt:
    """A suite that is ready to be written, or the `reason` why there is none."""

    source: str = ""
    reason: str = ""
    family: str = ""
    inputs: str = ""
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    gutted: dict[str, bool] = field(default_factory=dict)
    grade: Grade = field(default_factory=Grade)
    uses_device: bool = True
    # It compares the device with the CPU, although the API runs no kernel.
    is_shallow: bool = False
    # Calls that were found, each as its set-up and its expression.
    calls: list[tuple[list[str], str]] = field(default_factory=list)


def weakness(noticed: Mapping[str, bool]) -> str:
    """Says why a suite with this score proves too little, or ""."""
    missed = [way for way, is_noticed in noticed.items() if not is_noticed]
    if not noticed:
        return "none of its tests uses the API on the CPU"
    if OPPOSITE in noticed and CONSTANT in missed:
        return "every call that was found gives the same answer, so a constant would pass"
    if NO_EFFECT in missed or 2 * len(missed) > len(noticed):
        return f"its tests would pass with the API gutted to {' or '.join(missed)}"
    return ""
