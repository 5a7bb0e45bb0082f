"""Tries one cell of a matrix: an entry of OpInfo in one dtype."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..messages import CellReport, CellSettings, Finding, OpFault, Report
from ..ops.differences import is_uninitialised
from .comparing import Mismatch, SampleCheck, Sign, reference
from .samples import OpSample, in_place, samples_of, with_gaps

# Examines an attempt as triage does, and returns the finding.
Examine = Callable[[Callable[[], Report]], Finding]

# A random entry differs in every sample. After this many, only shapes and dtypes are compared.
_MOST_RANDOM_SAMPLES = 3


def _is_no_fault(mismatch: Mismatch, finding: Finding) -> bool:
    """Returns whether a mismatch for which no op is blamed is harmless."""
    if mismatch.sign is Sign.ERROR:
        return finding.mixes_devices  # the op wants some argument on the CPU
    may_differ = mismatch.sign is Sign.VALUES and finding.may_differ
    return bool(may_differ or mismatch.sign in (Sign.PLACE, Sign.DRIFT))


def _status(mismatch: Mismatch, blames: list[OpFault]) -> str:
    # A result in the wrong dtype or place may end in an error, which is still no refusal.
    refused = blames[0].kind == "unsupported" if blames else mismatch.sign is Sign.ERROR
    return "unsupported" if refused else "wrong"


@dataclass(frozen=True)
class CellTrial:
    entry: Any
    dtype: torch.dtype
    device: str
    options: CellSettings
    examine: Examine
    errors: list[str] = field(default_factory=list)  # ours, which left something uncompared
    gaps: list[str] = field(default_factory=list)  # what the CPU could not give

    def _with_references(self, samples: Iterable[OpSample], gaps: list[str]) -> list[SampleCheck]:
        has_values = not is_uninitialised(self.entry.name)
        pairs = ((sample, reference(sample, gaps)) for sample in samples)
        return [
            SampleCheck(sample, expected, self.dtype, self.device, has_values)
            for sample, expected in pairs
            if expected
        ]

    def checks(self) -> list[SampleCheck]:
        """Computes the cell's samples on the CPU."""
        if self.dtype not in self.entry.supported_dtypes("cpu"):
            return []
        own = samples_of(self.entry, self.dtype, self.options, self.errors)
        # An op need not take the forms that we derive, so the CPU's refusal of those is no error.
        checks = self._with_references(own, self.gaps) + self._with_references(with_gaps(own), [])
        forms = (in_place(self.entry, each.sample, each.expected.outputs) for each in checks)
        writing = list(filter(None, forms))
        # The first is plain, and the last has gaps in memory.
        return checks + self._with_references(writing[:1] + writing[1:][-1:], [])

    def _examined(self, checks: list[SampleCheck]) -> Finding:
        def attempt() -> Report:
            mismatches = [check.mismatch() for check in checks]  # any of them may be the one
            first = next(filter(None, mismatches), None)
            return Report("failed", first.message) if first else Report("passed")

        finding = self.examine(attempt)
        self.errors.extend(finding.errors)
        return finding

    def run(self, checks: list[SampleCheck]) -> CellReport:
        """Tries the samples on the device, up to the first that is bad."""
        tried = random = 0
        for check in checks:
            if random >= _MOST_RANDOM_SAMPLES:
                check = replace(check, compares_values=False)
            tried += 1
            if not (mismatch := check.mismatch()):
                continue
            finding = self._examined([check])
            if finding.blames or not _is_no_fault(mismatch, finding):
                status, sample = _status(mismatch, finding.blames), str(check.sample)
                return CellReport(
                    status, tried, mismatch.message, sample, mismatch.in_backward, finding.blames
                )
            if mismatch.sign is Sign.ERROR:
                tried -= 1
            elif finding.is_random:
                random += 1
        if unchecked := [*self.errors, *self.gaps]:
            return CellReport("untested", tried, unchecked[0])
        if not tried:
            return CellReport("untested", message="the CPU can compute no sample of it")
        return CellReport("ok", tried)

    def after_crash(self, checks: list[SampleCheck]) -> CellReport:
        """Finds the call that crashed. Its ops run on the CPU, and are tried in other processes."""
        return CellReport("crash", blames=self._examined(checks).blames)
