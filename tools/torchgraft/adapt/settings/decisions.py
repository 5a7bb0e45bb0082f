"""What `adapt --verify` decided, kept so that a plain `adapt` gives the same patches."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import tomli_w

from torchgraft.ids import TestId
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.tables import Table, read_toml

DECISIONS_VERSION = 1


class DecisionKind(StrEnum):
    TAKEN_BACK = "taken back"  # the test failed after its rewrite, so it stays as it was
    UNVERIFIED = "unverified"  # it could not be tried here, and its rewrite is kept


@dataclass(frozen=True, order=True)
class Decision:
    test: str  # path::Class::test, as the source names it
    decision: str
    reason: str


def _decision(table: Table) -> Decision:
    test = table.allow("test", "decision", "reason").require("test", str)
    kind = table.choice("decision", [each.value for each in DecisionKind], DecisionKind.TAKEN_BACK)
    return Decision(test, DecisionKind(kind), table.require("reason", str))


def read_decisions(path: Path) -> list[Decision]:
    if not path.is_file():
        return []
    top = read_toml(path).check_version("decisions", DECISIONS_VERSION).allow("version", "verified")
    return [_decision(table) for table in top.tables("verified")]


def write_decisions(path: Path, decisions: Iterable[Decision]) -> None:
    entries = [f"\n[[verified]]\n{tomli_w.dumps(vars(each))}" for each in sorted(decisions)]
    if entries or path.exists():
        top = f"# Written by `torchgraft adapt --verify`.\nversion = {DECISIONS_VERSION}\n"
        write_file(path, (top + "".join(entries)).encode(errors="replace"))


def taken_back(decisions: Iterable[Decision]) -> dict[str, tuple[tuple[str, str], ...]]:
    """By file: each test, and why."""
    by_file: dict[str, list[tuple[str, str]]] = {}
    for each in sorted(decisions):
        if each.decision == DecisionKind.TAKEN_BACK:
            test = TestId.parse(each.test)
            by_file.setdefault(test.file, []).append((test.name, f"taken back: {each.reason}"))
    return {path: tuple(tests) for path, tests in by_file.items()}
