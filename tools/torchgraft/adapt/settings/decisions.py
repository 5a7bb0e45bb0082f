"""Stores what `adapt --verify` decided, so that a plain `adapt` gives the same patches."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import tomli_w

from torchgraft.ids import TestId
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.records import FileFormat, Text, read_entries

DECISIONS_FORMAT = FileFormat("decisions")


class DecisionKind(StrEnum):
    TAKEN_BACK = "taken back"  # the test failed after its rewrite, so it stays as it was
    UNVERIFIED = "unverified"  # it could not be tried here, and its rewrite is kept
    HELD = "held"  # it was moved in doubt, and passed


@dataclass(frozen=True, order=True)
class Decision:
    test: Text  # path::Class::test, as the source names it
    decision: DecisionKind = DecisionKind.TAKEN_BACK
    reason: Text = field(kw_only=True)


def read_decisions(path: Path) -> list[Decision]:
    return read_entries(path, "verified", Decision, DECISIONS_FORMAT) if path.is_file() else []


def write_decisions(path: Path, decisions: Iterable[Decision]) -> None:
    entries = [f"\n[[verified]]\n{tomli_w.dumps(vars(each))}" for each in sorted(decisions)]
    if entries or path.exists():
        top = f"# Written by `torchgraft adapt --verify`.\nversion = {DECISIONS_FORMAT.version}\n"
        write_file(path, (top + "".join(entries)).encode(errors="replace"))


def taken_back(decisions: Iterable[Decision]) -> dict[str, tuple[tuple[str, str], ...]]:
    """Returns, for each file, the tests whose rewrite was taken back, and why."""
    by_file: dict[str, list[tuple[str, str]]] = {}
    for each in sorted(decisions):
        if each.decision == DecisionKind.TAKEN_BACK:
            test = TestId.parse(each.test)
            by_file.setdefault(test.file, []).append((test.name, each.reason))
    return {path: tuple(tests) for path, tests in by_file.items()}
