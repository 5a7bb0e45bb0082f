"""Applies limits and `--no-fallback` to results, and counts what each limit did in a run."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from torchgraft.report.recorded_ops import OpCall
from torchgraft.report.results import FALLBACK, PASSES, LimitUse, Outcome, Result
from torchgraft.run.limits.model import Limit, LimitKind


class LimitJudge:
    def __init__(
        self, limits: Sequence[Limit], holding: Sequence[Limit], no_fallback: bool
    ) -> None:
        """`holding` are the limits that hold on the first device of the run."""
        self._by_name = {limit.name: limit for limit in limits}
        self._holding, self._no_fallback = holding, no_fallback
        self._known_fallbacks = {
            op: limit for limit in holding if limit.kind is LimitKind.FALLBACK for op in limit.ops
        }

    def _without_fallback(self, result: Result) -> Result:
        unknown = [op for op in result.fell_back if op not in self._known_fallbacks]
        message = f"it passed, but {', '.join(unknown or result.fell_back)} fell back to the CPU"
        if unknown:
            return replace(
                result, outcome=Outcome.FAILED, message=message, category=FALLBACK, limit=""
            )
        limit = result.limit or self._known_fallbacks[result.fell_back[0]].name
        return replace(result, message=message, limit=limit)

    def judge(self, result: Result) -> Result:
        """Turns a result into an expected failure if its worker has proven a limit for it."""
        if self._no_fallback and result.fell_back and result.outcome == Outcome.PASSED:
            result = self._without_fallback(result)
        if not result.limit:
            return result
        return replace(
            result,
            outcome=Outcome.XFAILED,
            message=result.message or "it passed with the op that crashes sent to the CPU",
            details="",
            expected=self._by_name[result.limit].full_reason,
            simulator_limit=False,
        )

    def _passes(
        self, tests: Mapping[str, Result], recorded: Iterable[tuple[str, list[OpCall]]]
    ) -> Counter[str]:
        @functools.cache
        def named_by(call: OpCall) -> list[str]:
            plain = (limit for limit in self._holding if not limit.constrains_inputs)
            return [limit.name for limit in plain if limit.names(call.op, call.dtype)]

        counts, seen = Counter[str](), set()
        for test, calls in recorded:
            if test not in seen and test in tests and tests[test].outcome in PASSES:
                seen.add(test)
                counts.update({name for call in calls for name in named_by(call)})
        return counts

    def uses(
        self, tests: Mapping[str, Result], recorded: Iterable[tuple[str, list[OpCall]]]
    ) -> list[LimitUse]:
        if not self._by_name:
            return []
        excused = Counter(name for test in tests.values() for name in test.limits)
        fell_back, known = Counter[str](), self._known_fallbacks
        for test in tests.values():
            fell_back.update({known[op].name for op in test.fell_back if op in known})
        passes = self._passes(tests, recorded)
        return [
            LimitUse(name, excused[name], fell_back[name], passes[name], limit.guess)
            for name, limit in self._by_name.items()
            if excused[name] or limit in self._holding
        ]
