"""What `migrate` did with each patch."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from torchgraft.adapt.settings.file_settings import Substitution
from torchgraft.report.findings import Finding


class Verdict(StrEnum):
    NEEDLESS = "needless"  # its file needs no patch
    RULES = "rules"
    PREAMBLE = "preamble"  # the rules, and statements that an adapter adds to many files
    REMAINDER = "remainder"  # a hand edit stays


@dataclass(frozen=True)
class MigratedPatch:
    path: str  # the first of its files
    verdict: Verdict
    patch: str
    paths: list[str]
    lines: int  # that it adds and removes
    lines_left: int  # of those, or in their place, by hand
    proved: bool = False
    lost: list[str] = field(default_factory=list)
    gained: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)  # they did not run before
    kept_for: list[str] = field(default_factory=list)  # tests that the rules would have lost
    reason: str = ""  # why the rules do less than usual in its files
    error: str = ""  # why it does not apply


@dataclass(frozen=True)
class Proof:
    """What the two runs of one file showed."""

    lost: list[str]
    gained: list[str]
    failing: list[str]  # they did not run with the hand patch, and fail now
    before: int  # tests that passed on the device
    after: int
    is_evidence: bool  # a test passed in one of the runs
    kept_for: list[str] = field(default_factory=list)  # an earlier draft lost these


@dataclass(frozen=True)
class Runs:
    """What the proof ran on, and how many tests passed on the device with each tree."""

    backend: str
    simulated: bool
    before: int
    after: int


@dataclass(frozen=True)
class Migration:
    """What `migrate` did. `files` has one entry for each hand patch."""

    workspace: Path
    release: str
    files: list[MigratedPatch]
    preamble: dict[str, int]  # each shared statement, and the number of its files
    substitutions: dict[Substitution, int]
    freed: int
    moved: int
    capabilities: list[str]  # that the workspace's profile now states
    weakened: list[Finding]
    runs: Runs | None

    @property
    def ok(self) -> bool:
        return not any(file.error or file.lost for file in self.files)

    def counts(self) -> dict[str, int]:
        counts = Counter(file.verdict for file in self.files)
        return {verdict: counts[verdict] for verdict in Verdict}

    def as_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "counts": self.counts(),
            "files": [vars(file) for file in self.files],
            "preamble": [{"statement": text, "files": n} for text, n in self.preamble.items()],
            "substitutions": [{**vars(each), "files": n} for each, n in self.substitutions.items()],
            "weakened": [
                {key: getattr(each, key) for key in ("path", "line", "test", "check", "message")}
                for each in self.weakened
            ],
            "runs": self.runs and vars(self.runs),
        }
