"""What a review found."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from torchgraft.workspace.records import Key, Parsed, Text


class Severity(StrEnum):
    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


SEVERITIES = tuple(Severity)  # the worst first


@dataclass(frozen=True)
class _Place:
    path: Text
    line: int | None
    test: str | None
    patch: str | None
    patch_line: int | None


_PlaceAsDict = Annotated[dict[str, object], Parsed(_Place, vars)]


@dataclass(frozen=True)
class Finding:
    check: Text
    severity: Severity
    path: Text
    line: int | None  # in the patched file
    test: str | None
    patch: str | None
    patch_line: int | None
    message: Text
    trigger: Text
    suggestion: str | None = None  # the whole line to put in the place of the one that it is on
    safe: bool = False  # `--fix` may apply the suggestion, or with none, rewrite the patch
    code: str = ""
    fingerprint: str = ""  # the same while the mistake is, wherever its line moves
    confirmed: bool | None = None
    also: list[_PlaceAsDict] = field(default_factory=list, hash=False)  # more places of its cause
    shown_by: str | None = None  # a test that shows it, if its line is not in one
    machine: str | None = None  # the device type or the backend with which it shows
    seen: str = ""  # what a run of that test showed

    @property
    def file(self) -> str:
        """The patch that the finding is in, or else the source file."""
        return self.patch or self.path

    @property
    def file_line(self) -> int:
        return (self.patch_line if self.patch else self.line) or 1

    def reaches(self, severity: str) -> bool:
        """Returns whether it is at least this severe.

        Any other word, such as `never`, is not reached.
        """
        if severity not in SEVERITIES:
            return False
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(Severity(severity))


@dataclass(frozen=True)
class Review:
    findings: list[Finding]
    files: int = 0
    # The patches that were read without their upstream file.
    alone: Annotated[list[str], Key("reviewed_alone")] = field(default_factory=list)
    suppressed: int = 0
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "files": self.files,
            "reviewed_alone": self.alone,
            "suppressed": self.suppressed,
            "notes": self.notes,
            "findings": [vars(finding) for finding in self.findings],
        }
