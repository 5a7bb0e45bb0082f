"""Sends the calls that limits speak of to the CPU, during one run of a test."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..messages import LimitScope
from ..ops.calls import Call, Op, only_kernels
from ..ops.interception import OpObserver
from ..ops.on_cpu import run_on_cpu, stays_on_device
from ..ops.replay import Replayer, cpu_ending
from .refusals import Refusal, RefusalJudge
from .scope import LiveCall, covers

# For each limit, so many calls are kept to be compared later, and so many elements.
_MOST_SAMPLES, _MOST_ELEMENTS = 2000, 1 << 25


class CrashTrials:
    """Tries a call in another process first, so that a limit that is out of date shows as such.

    A crash in one op and dtype proves nothing about the others that its limit names.
    """

    def __init__(self, limits: list[LimitScope], replayer: Replayer, proven: list[str]) -> None:
        self.limits, self._replayer = limits, replayer
        self.proven = set(proven)  # each as `tril float32`
        self._tried: set[tuple[str, Any, str]] = set()

    def crashes(self, limit: LimitScope, call: LiveCall) -> bool:
        named, trial = f"{call.op.name} {call.dtype}", (limit.name, call.op.function, call.dtype)
        if named not in self.proven and trial not in self._tried:
            self._tried.add(trial)
            with only_kernels():
                if self._replayer.death(call.captured, cpu_ending(call.captured)):
                    self.proven.add(named)
        return named in self.proven


@dataclass(frozen=True)
class Change:
    """What differs in one run of a test."""

    moved: Collection[LimitScope] = ()  # the limits whose calls go to the CPU
    with_backward: bool = False  # under a transform, their backward goes there too
    keeps_samples: bool = False
    warnings: Mapping[str, str] = field(default_factory=dict)  # by the op that is to give each


class Router(OpObserver):
    """Sends calls to the CPU. `used` has the limits for which it did, in the order of first use.

    A call goes there only for its limit's kind of fault. That a `wrong` one differs is checked
    afterwards, on `samples`, as the check would disturb the test.
    """

    def __init__(
        self, change: Change, replayer: Replayer, trials: CrashTrials, judge: RefusalJudge
    ) -> None:
        self._limits, self._change = [*trials.limits, *change.moved], change
        self._replayer, self._trials, self._judge = replayer, trials, judge
        self._warnings = dict(change.warnings)
        self._elements: dict[LimitScope, int] = {}
        self.used: dict[LimitScope, None] = {}
        self.samples: dict[LimitScope, list[Call]] = {}
        self.refusals: list[Refusal] = []
        self.saw_transform = False

    def _keep(self, limit: LimitScope, call: LiveCall) -> None:
        kept, elements = self.samples.setdefault(limit, []), self._elements.get(limit, 0)
        if len(kept) < _MOST_SAMPLES and elements < _MOST_ELEMENTS:
            kept.append(call.captured)
            self._elements[limit] = elements + sum(each.numel() for each in call.tensors)

    def _takes(self, limit: LimitScope, call: LiveCall) -> bool:
        if limit.kind == "unsupported":
            return not limit.ops and call.is_cast_to_another_than(limit.dtypes)
        if not covers(limit, call):
            return False
        if limit.kind == "crash":
            return self._trials.crashes(limit, call)
        if limit.kind == "tolerance":
            return self._replayer.is_slightly_off(call.captured, limit.rtol, limit.atol)
        if self._change.keeps_samples:
            self._keep(limit, call)
        return True

    def on_cpu(self, op: Op, arguments: list[Any], plain: bool) -> list[Any] | None:
        self.saw_transform = self.saw_transform or not plain
        if text := self._warnings.pop(op.name, ""):
            warnings.warn(text, stacklevel=1)
        if stays_on_device(op, arguments, plain, self._change.with_backward):
            return None
        call, limit = LiveCall(op, arguments), None
        with self._replayer.keeping_errors(op.name):
            limit = next((each for each in self._limits if self._takes(each, call)), None)
        if not limit:
            return None
        self.used[limit] = None
        return run_on_cpu(op, arguments, plain)

    def refused(self, op: Op, arguments: list[Any], plain: bool, error: str) -> list[Any] | None:
        refusal = None
        with self._replayer.keeping_errors(op.name), only_kernels():
            refusal = self._judge.named(LiveCall(op, arguments), error)
        if not refusal:
            return None
        self.refusals.append(refusal)
        is_moved = refusal.limit.ops and refusal.limit in self._change.moved
        if not is_moved or stays_on_device(op, arguments, plain, self._change.with_backward):
            return None
        self.used[refusal.limit] = None
        return run_on_cpu(op, arguments, plain)
