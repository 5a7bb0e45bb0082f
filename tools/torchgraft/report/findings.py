"""What a review found."""

from dataclasses import dataclass, field
from typing import Any

SEVERITIES = ("critical", "high", "medium", "low")


@dataclass(frozen=True)
class Finding:
    check: str
    severity: str
    path: str
    line: int | None  # in the patched file
    test: str | None
    patch: str | None
    patch_line: int | None
    message: str
    trigger: str
    suggestion: str | None = None  # the whole line to put in the place of the one that it is on
    safe: bool = False  # `--fix` may apply the suggestion
    code: str = ""
    fingerprint: str = ""  # the same while the mistake is, wherever its line moves
    confirmed: bool | None = None

    @property
    def file(self) -> str:
        """The file that a reviewer has before them."""
        return self.patch or self.path

    @property
    def file_line(self) -> int:
        return (self.patch_line if self.patch else self.line) or 1

    def reaches(self, severity: str) -> bool:
        return severity in SEVERITIES and SEVERITIES.index(self.severity) <= SEVERITIES.index(
            severity
        )


@dataclass(frozen=True)
class Review:
    findings: list[Finding]
    files: int = 0
    alone: list[str] = field(
        default_factory=list
    )  # patches that were read without their upstream file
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
