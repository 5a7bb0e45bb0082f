"""What the readers make of a list, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Expected(StrEnum):
    FAIL = "fail"  # it runs, and its failure is no problem
    SKIP = "skip"  # it does not run
    FILE_ERROR = "file-error"  # the file cannot be loaded. Once it can, its tests are not excused


@dataclass(frozen=True, slots=True)
class Expectation:
    """An entry of a list. `test` is a selector, or upstream's `test_x (__main__.Class)`."""

    test: str
    outcome: Expected
    reason: str
    source: str
    backends: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()  # the tags of a disabled-tests list
    # With a fragment, `test` is a key of Intel's, and only tests whose names hold it are meant.
    fragment: str = ""

    @property
    def label(self) -> str:
        return ": ".join(filter(None, (self.source, self.test, self.fragment)))


@dataclass(frozen=True)
class NamedPath:
    """A file, folder or pattern that a list names. One of its spellings should exist."""

    spellings: tuple[str, ...]
    file: Path
    line: int


@dataclass
class Lists:
    entries: list[Expectation] = field(default_factory=list)
    whitelist: list[str] = field(default_factory=list)
    blacklist: list[str] = field(default_factory=list)
    scanned: list[str] = field(default_factory=list)  # folders whose test_*.py are whitelisted
    named_paths: list[NamedPath] = field(default_factory=list, compare=False)
    backends: tuple[str, ...] = field(default=(), compare=False)  # all that the workspace has
    warnings: list[str] = field(default_factory=list, compare=False)


def with_issue(reason: str, issue: str) -> str:
    return f"{reason} ({issue})".strip() if issue else reason


def first_few(warnings: Iterable[str], file: Path) -> list[str]:
    """Shortens a file's warnings, so that a list of thousands does not bury the results."""
    every = list(warnings)
    if len(every) <= 4:
        return every
    return [*every[:3], f"{file}: the same holds for {len(every) - 3:,} more entries."]
