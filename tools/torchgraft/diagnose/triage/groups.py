"""Uses what is proven of some failures to spare others the comparison of their ops.

No failure takes a cause for looking like another. Either its own record shows the op that stopped
it, or it is run with the likely ops on the CPU.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from operator import attrgetter

from torchgraft.diagnose.triage.symptoms import wording
from torchgraft.diagnose.triage.verdicts import FailureVerdict
from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import Result
from torchgraft.report.triage import BlamedOp, CauseKey, CauseKind

_FEW_FAILURES = 60  # up to this many are all compared
_INTERRUPTING = (CauseKind.UNSUPPORTED, CauseKind.CRASH)


def _interruption(failure: Result) -> Hashable:
    """Returns a key that is equal for failures that one op ended, in one dtype and the same words."""
    return failure.op, failure.dtype, failure.outcome, wording(failure)


class FailureGroups:
    def __init__(
        self,
        failures: Mapping[str, Result],
        calls: Mapping[str, frozenset[OpCall]],
        examine_all: bool = False,
    ) -> None:
        self._failures, self._calls = failures, calls
        self._examine_all = examine_all or len(failures) <= _FEW_FAILURES
        self._verdicts: dict[str, FailureVerdict] = {}
        self._interrupting: dict[Hashable, BlamedOp] = {}
        self._kinds: dict[tuple[str, str], set[CauseKind]] = {}  # of the faults of an op in a dtype
        alike: dict[Hashable, list[Result]] = {}
        for failure in failures.values():
            alike.setdefault(_interruption(failure), []).append(failure)
        self._leaders = {
            min(each, key=attrgetter("seconds")).id: len(each) for each in alike.values()
        }

    def led_by(self, test: str) -> int:
        """Returns how many failures look like this one, if it is the quickest of them, or else 0."""
        return self._leaders.get(test, 0)

    def add(self, test: str, verdict: FailureVerdict) -> None:
        self._verdicts[test], failure = verdict, self._failures[test]
        for blame in verdict.blames:
            if blame.kind not in _INTERRUPTING:
                for dtype in blame.dtypes:
                    self._kinds.setdefault((blame.op or "", dtype), set()).add(blame.kind)
            elif failure.op and blame.op in (failure.op, None):
                dtypes = (failure.dtype,) if failure.dtype in blame.dtypes else blame.dtypes
                self._interrupting[_interruption(failure)] = replace(blame, dtypes=dtypes)

    def likely(self, test: str) -> list[BlamedOp]:
        """Returns the proven faults that the test reached. With those ops on the CPU, it may pass."""
        dtypes: dict[CauseKey, set[str]] = {}
        for call in () if self._examine_all else self._calls.get(test, ()):
            kinds = self._kinds.get((call.op, call.dtype), set())
            # Only a comparison tells which of them it met, or whether the op's error is another fault.
            if len(kinds) > 1 or (kinds and call.op == self._failures[test].op):
                return []
            for kind in kinds:
                dtypes.setdefault((call.op, kind), set()).add(call.dtype)
        return [BlamedOp(*key, tuple(sorted(dtypes[key]))) for key in sorted(dtypes, key=str)]

    def verdict(self, test: str) -> FailureVerdict | None:
        """Returns the test's verdict, or None if it still has to be run again."""
        if test in self._verdicts or self._examine_all or not self._failures[test].op:
            return self._verdicts.get(test)
        blame = self._interrupting.get(_interruption(self._failures[test]))
        return FailureVerdict(blames=(blame,), compared=False) if blame else None
