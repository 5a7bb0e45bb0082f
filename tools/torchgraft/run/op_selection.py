"""`--ops`: the tests that reached an op, in the runs of a results folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.report.recorded_ops import read_ops
from torchgraft.report.results import Outcome, Run

_MOST_NAMED = 20
_ATEN = re.compile(r"(?:torch\.ops\.)?aten(?:::|\.)")


@dataclass(frozen=True)
class OpSelection:
    tests: list[str]
    unseen: list[str]  # their subprocesses may have reached the ops

    @property
    def warnings(self) -> list[str]:
        if not self.unseen:
            return []
        rest = len(self.unseen) - _MOST_NAMED
        more = f", and {rest:,} more" if rest > 0 else ""
        named = ", ".join(self.unseen[:_MOST_NAMED])
        return [f"Ops in subprocesses are not recorded, so these are not selected: {named}{more}."]


def _family(name: str) -> str:
    """An op's overloads, and its form that works in place, are mostly one kernel."""
    plain = _ATEN.sub("", name.strip()).partition(".")[0]
    return plain if plain.endswith("__") else plain.removesuffix("_")


def select_by_ops(ops: Sequence[str], out: Path, stored: Run, *, must_match: bool) -> OpSelection:
    """With `must_match`, an op that no test reached is an error."""
    files = sorted(out.glob("*results*.ops"))
    if not files:
        raise TorchgraftError(f"{out} holds no run with recorded ops. Run the tests once first.")
    wanted = set(map(_family, ops))
    families: dict[str, str] = {}
    tests: dict[str, None] = {}
    with_ops = set()
    for test, calls in (row for file in files for row in read_ops(file)):
        names = {call.op for call in calls}
        families.update((name, _family(name)) for name in names - families.keys())
        if names:
            with_ops.add(test)
        if any(families[name] in wanted for name in names):
            tests[test] = None
    if must_match and (missing := sorted(wanted.difference(families.values()))):
        hint = did_you_mean(missing[0], set(families.values()))
        raise TorchgraftError(f"No test of the runs in {out} reached the op {missing[0]!r}.{hint}")
    unseen = [
        test.id
        for test in stored.tests
        if test.outcome != Outcome.SKIPPED and test.id not in tests and test.id != test.path
        if test.in_subprocess or (test.used_device and test.id not in with_ops)
    ]
    return OpSelection(list(tests), unseen)
