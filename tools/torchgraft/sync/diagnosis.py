"""One line of what `doctor` finds."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    OK = "ok"
    NOTE = "note"  # a command gets it by itself, or only some work needs it
    MISSING = "missing"


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: Health
    detail: str
    fix: str = ""
