"""Groups the tests that did not run by their reason, and says what would lift each."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any

from torchgraft.ids import file_of
from torchgraft.report.account import Account, Entry, Kind
from torchgraft.report.causes import first_line
from torchgraft.source.name_lists import name_lists

# Figures stay: a test that needs 2 devices is lifted by something else than one that needs 8.
_PARTICULARS = re.compile(r"0x[0-9a-f]+|/tmp/\S+|https?://\S+")


@dataclass(frozen=True)
class SkipGroup:
    kind: Kind  # skipped, or not collected
    reason: str
    lift: str
    tests: list[Entry]
    on_cuda: int  # how many of them upstream runs on CUDA

    def as_json(self) -> dict[str, Any]:
        return {
            "part": self.kind.part,
            "reason": self.reason,
            "lift": self.lift,
            "on_cuda": self.on_cuda,
            "tests": [test.id for test in self.tests],
        }


@cache
def _lifts() -> list[tuple[re.Pattern[str], str]]:
    entries = name_lists(__file__)["lifts"]
    return [(re.compile(each["pattern"], re.IGNORECASE), each["lift"]) for each in entries]


def lift_for(reason: str, file: str) -> str:
    found, lift = next((m, lift) for pattern, lift in _lifts() if (m := pattern.search(reason)))
    return lift.format("", next(filter(None, found.groups()), ""), file=shlex.quote(file))


def _group(kind: Kind, tests: list[Entry]) -> SkipGroup:
    reason = first_line(tests[0].reason) or "no reason is given"
    ((file, _),) = Counter(file_of(test.id) for test in tests).most_common(1)
    on_cuda = len([test for test in tests if test.on_cuda])
    return SkipGroup(kind, reason, lift_for(reason, file), tests, on_cuda)


def skip_groups(account: Account) -> list[SkipGroup]:
    """Returns the groups, those that keep most of upstream's CUDA tests from running first."""
    general = cache(lambda reason: _PARTICULARS.sub("", first_line(reason)).lower().rstrip(". "))
    groups: dict[tuple[Kind, str], list[Entry]] = {}
    for entry in account.entries:
        if entry.kind in (Kind.SKIPPED, Kind.NOT_COLLECTED):
            groups.setdefault((entry.kind, general(entry.reason)), []).append(entry)
    found = (_group(kind, tests) for (kind, _), tests in groups.items())
    return sorted(found, key=lambda group: (-group.on_cuda, -len(group.tests)))
