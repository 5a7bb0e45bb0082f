"""Reads torchgraft's own format of expectations: `[[expect]]` tables in TOML."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft.backends.profile import Profile
from torchgraft.errors import did_you_mean
from torchgraft.run.lists.model import Expectation, Expected, Lists, with_issue
from torchgraft.workspace.records import FileFormat, Parsed, Text, Words, not_empty, read_entries
from torchgraft.workspace.where import Where

EXPECTATIONS_FORMAT = FileFormat("expectations")


@dataclass(frozen=True)
class _Entry:
    where: Where
    reason: Text
    tests: Annotated[tuple[str, ...], Parsed(Words, not_empty)]
    outcome: Expected = Expected.FAIL
    issue: str = ""
    backend: Words = ()
    chip: Words = ()


def _unknown_backends(entry: _Entry, known: Collection[str]) -> Iterator[str]:
    """Warns of misspelt backends, whose entries would never hold and never be reported as stale."""
    for name in entry.backend:
        if name.lower() not in known:
            hint = did_you_mean(name, known) or f" Known: {', '.join(sorted(known))}."
            yield entry.where.located(f"there is no backend {name!r}.{hint}", "backend")


def _unknown_chips(entry: _Entry, profile: Profile) -> Iterator[str]:
    backends = [name.lower() for name in entry.backend]
    if not profile.chips or (backends and profile.name not in backends):
        return
    families = ", ".join(f"{name} ({' or '.join(s)})" for name, s in profile.chips.items())
    for name in entry.chip:
        if not profile_has_chip(profile, name):
            cause = f"{name!r} is in no chip family of {profile.name}, so the entry needs a device"
            yield entry.where.located(
                f"{cause} of exactly that name. Families: {families}.", "chip"
            )


def profile_has_chip(profile: Profile, name: str) -> bool:
    """Returns whether `name` is one of the profile's chip families, or a chip of one."""
    starts = tuple(start.lower() for family in profile.chips.values() for start in family)
    return name.lower() in map(str.lower, profile.chips) or f"{name.lower()}$".startswith(starts)


def read_own(path: Path, lists: Lists, profile: Profile | None, known: Collection[str]) -> None:
    for entry in read_entries(path, "expect", _Entry, EXPECTATIONS_FORMAT):
        reason = with_issue(entry.reason, entry.issue)
        lists.entries += (
            Expectation(test, entry.outcome, reason, path.name, entry.backend, entry.chip)
            for test in entry.tests
        )
        if known:
            lists.warnings += _unknown_backends(entry, known)
        if profile:
            lists.warnings += _unknown_chips(entry, profile)
