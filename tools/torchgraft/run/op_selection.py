"""`--ops`: the tests that reached an op, in the runs of a results folder."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import file_of
from torchgraft.report.recorded_ops import read_ops
from torchgraft.report.results import Outcome, Run, by_file

_MOST_NAMED = 20
_CLASS_SET_UP = re.compile(rb"def (setUpClass|setup_class)\b")
_WIDER_SET_UP = re.compile(
    rb"""def (setUpModule|setup_module)\b|fixture\([^)]*scope *= *["'][^f]"""
)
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
    # An op's overloads, and its form that works in place, are mostly one kernel.
    plain = _ATEN.sub("", name.strip()).partition(".")[0]
    return plain if plain.endswith("__") else plain.removesuffix("_")


def select_by_ops(ops: Sequence[str], out: Path, stored: Run, *, must_match: bool) -> OpSelection:
    """Returns the tests that reached the ops. With `must_match`, an op that none did is an error."""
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


def sharing_set_up(reached: Collection[str], stored: Run, tree: Path) -> Iterator[str]:
    """Yields the tests that share a set-up, whose ops are recorded only for the first of them."""
    hit = set(reached)
    files = by_file(test for test in stored.tests if test.outcome != Outcome.SKIPPED)
    for path in {file_of(each) for each in hit} & files.keys():
        text = (tree / path).read_bytes() if (tree / path).is_file() else b""
        if _WIDER_SET_UP.search(text):
            yield from (test.id for test in files[path])
        elif _CLASS_SET_UP.search(text):
            first = {test.test_id.owner: test.id for test in reversed(files[path])}
            yield from (test.id for test in files[path] if first[test.test_id.owner] in hit)
