"""The ops that are blamed for one test so far. Each has a call that differs when it is made alone."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

import torch

from ..messages import BlameKey, Job, OpFault, Settings, TriagePlan
from ..ops.calls import Call, dtype_name, is_inexact
from ..ops.differences import CpuEnding, Difference, Kind
from ..ops.judge import Flaw
from ..ops.mode_interception import interceptor_for
from ..ops.placement import may_mix
from ..ops.replay import Replayer, cpu_ending, dtype_of
from .samples import Doubt, Sample, signature
from .watching import Watcher

FEW_CALLS = 20  # how many calls of one kind are compared at first
# After so many seconds a test goes on unwatched, or after the time that so many new shapes take.
_LONGEST_WATCH, _SHAPES_IN_A_WATCH = 30.0, 3000
_NAMED_FLAWS = (Flaw.INPUT, Flaw.MEMORY, Flaw.NOT_RAISED)


@dataclass(eq=False)
class Blame:
    sample: Sample
    difference: Difference
    dtypes: list[str] = field(default_factory=list)
    missing_dtype: torch.dtype | None = None  # no op is at fault: the device lacks this dtype

    @property
    def call(self) -> Call:
        return self.sample.call

    @property
    def op(self) -> str:
        return self.call.op.name

    @property
    def key(self) -> BlameKey:
        return None if self.missing_dtype else self.op, self.difference.kind.value

    @property
    def fault(self) -> OpFault:
        flaw = self.difference.flaw
        named = flaw.name.lower() if flaw and flaw in _NAMED_FLAWS else ""
        if self.difference.kind is Kind.UNSUPPORTED and self.difference.cpu_refuses:
            named = "other_error"
        return OpFault(*self.key, self.dtypes, flaw=named)


def _placed_otherwise(call: Call, refusal: Difference) -> Iterator[Call]:
    places = [each.on_device for each in call.operands]
    if any(places) and not may_mix(call):
        yield call.changed(lambda each: replace(each, on_device=True))
    # Some ops want their lengths, indices or bounds on the CPU, on every device.
    if "cpu" in str(refusal.got).lower():
        for operand in call.operands[1:]:
            is_data = is_inexact(operand.values.dtype) and operand.values.dim()
            if operand.on_device and not is_data:
                yield call.replacing(operand, replace(operand, on_device=False))


class Suspects:
    """Confirms and collects blames. The ops that have `crashed` a worker always run on the CPU."""

    def __init__(
        self, settings: Settings, job: Job, plan: TriagePlan, restart_timeout: Callable[[], None]
    ) -> None:
        self._interceptor = interceptor_for(settings, job)
        self._restart_timeout = restart_timeout
        self._by_key: dict[BlameKey, Blame] = {}
        self.replayer = Replayer.of(settings, job)
        of_shapes = _SHAPES_IN_A_WATCH * self.replayer.device.speed.new_shape
        self._seconds = min(settings.timeout / 2, max(_LONGEST_WATCH, of_shapes))
        self.crashed = plan.crashed
        self.last_op = ""  # the one that was running if the device has failed, as far as is known
        self._proven_before = {op for op, kind in plan.known}
        self.misplaced: list[str] = []  # the refusals of calls that had a tensor in the wrong place

    @property
    def blames(self) -> list[Blame]:
        return list(self._by_key.values())

    @contextlib.contextmanager
    def on_cpu(
        self, keys: Collection[BlameKey], watch: int = 0, but: str = "", in_place: bool = False
    ) -> Iterator[Watcher]:
        """Sends those ops to the CPU, `but` for one, and compares `watch` calls of each other kind.

        With `in_place`, an op with wrong values stays on the device, and gets the CPU's values.
        Afterwards it raises `DeviceFailed` if the device has, so that nothing seen there is used.
        """
        self._restart_timeout()
        with_backward = {op for op, kind in keys if op and kind == Kind.GRADIENT}
        is_quick = not self.replayer.device.speed.compiles
        watcher = Watcher(self.replayer, self.crashed, with_backward, self._seconds, is_quick)
        ops = {*self.crashed, *(op for op, _ in keys if op)} - {but}
        watcher.mending = {op for op, kind in keys if op and in_place and kind == Kind.VALUES}
        with self._interceptor.active(
            watcher, ops - watcher.mending, watch or len(watcher.mending)
        ):
            for op in watcher.mending:
                self._interceptor.watch_always(op)
            yield watcher
            gaps = [f"{op}: {why}" for op, why in watcher.gaps.items()]
            self.replayer.errors.extend(filter(None, [*gaps, self._interceptor.lost_error]))
        self.last_op = watcher.failed_in or but
        self.replayer.check_device()

    def replay(
        self,
        call: Call,
        kind: Kind,
        expected: CpuEnding | None = None,
        earlier: Iterable[Call] = (),
        by_itself: bool = False,
    ) -> Difference | None:
        """Compares a call, after those `earlier` ones.

        The other blamed ops run on the CPU, so that their faults do not show, unless it is `by_itself`.
        """
        with self.on_cpu(() if by_itself else self._by_key, but=call.op.name):
            if kind is Kind.CRASH:
                return self.replayer.death(call, expected or CpuEnding())
            for each in earlier:
                self.replayer.make(each)
            return self.replayer.difference(call, gradient=kind is Kind.GRADIENT)

    def _is_misplaced(self, call: Call, refusal: Difference) -> bool:
        others = (self.replay(other, Kind.VALUES) for other in _placed_otherwise(call, refusal))
        return not all(other and other.kind is Kind.UNSUPPORTED for other in others)

    def _missing_dtype(self, call: Call) -> torch.dtype | None:
        dtypes = [dtype_of(call), *(each.values.dtype for each in call.operands), *call.arguments]
        known = (each for each in dtypes if isinstance(each, torch.dtype))
        return next((each for each in known if not self.replayer.holds(each)), None)

    def _blame(self, sample: Sample, difference: Difference) -> None:
        call, is_refusal = sample.call, difference.kind is Kind.UNSUPPORTED
        missing = self._missing_dtype(call) if is_refusal else None
        if is_refusal and not missing and self._is_misplaced(call, difference):
            self.misplaced.append(str(difference.got))
            return
        new = Blame(sample, difference, missing_dtype=missing)
        blame = self._by_key.setdefault(new.key, new)
        dtype = missing or dtype_of(call)
        if dtype and dtype_name(dtype) not in blame.dtypes:
            blame.dtypes.append(dtype_name(dtype))

    def differs_by_itself(self, sample: Sample, kind: Kind = Kind.VALUES) -> bool:
        """Compares with no other op on the CPU, as a script does. The way there may meet a faulty op."""
        return self.replay(sample.call, kind, earlier=sample.earlier, by_itself=True) is not None

    def _blames_one_inside(self, call: Call, kind: Kind) -> bool:
        # Made alone, a call may reach ops that it did not in the test: those of its backward.
        with self.on_cpu(self._by_key, FEW_CALLS, but=call.op.name) as watcher:
            self.replayer.difference(call, gradient=kind is Kind.GRADIENT)
        doubted = (s for s in watcher.samples if s.doubt in (Doubt.DEPARTED, Doubt.UNCOMPARED))
        inner = [each for each in doubted if each.call.op.name != call.op.name]
        return self.confirm(inner, looks_inside=False)

    def _own_difference(self, sample: Sample, looks_inside: bool) -> Difference | None:
        call = sample.call
        looks_inside = looks_inside and call.op.name not in self._proven_before
        kind = Kind.GRADIENT if sample.doubt is Doubt.GRADIENT else Kind.VALUES
        difference = self.replay(call, kind, earlier=sample.earlier)
        while difference and looks_inside and self._blames_one_inside(call, kind):
            difference = self.replay(call, kind, earlier=sample.earlier)
        if difference and kind is Kind.GRADIENT:  # a wrong result makes a wrong gradient
            difference = self.replay(call, Kind.VALUES) or difference
        if not difference or all(each.op == call.op.name for each in self.blames):
            return difference
        return difference if self.differs_by_itself(sample, difference.kind) else None

    def confirm(self, samples: Iterable[Sample], looks_inside: bool = True) -> bool:
        """Blames the ops whose samples differ again. Returns whether one of them is new."""
        confirmed, known = set(), len(self._by_key)
        for sample in samples:
            key = sample.call.op.name, sample.call.dtype
            if key not in confirmed and (difference := self._own_difference(sample, looks_inside)):
                confirmed.add(key)
                self._blame(sample, difference)
        return len(self._by_key) > known

    def confirm_crashes(self, samples: Iterable[Sample]) -> list[Blame]:
        """Tries calls in other processes: first those that the CPU accepts, for a better script."""
        distinct = {(each.call.op.name, signature(each.call)): each for each in samples}
        endings = [(each, cpu_ending(each.call)) for each in distinct.values()]
        confirmed = set()
        for sample, ending in sorted(endings, key=lambda pair: bool(pair[1].error)):
            key = sample.call.op.name, sample.call.dtype
            if key not in confirmed and (
                difference := self.replay(sample.call, Kind.CRASH, ending)
            ):
                confirmed.add(key)
                self._blame(sample, difference)
        return [each for each in self.blames if each.difference.kind is Kind.CRASH]

    def still_differs(self, blame: Blame) -> bool:
        """Compares again, as an op that was blamed later may have been at fault for this one too."""
        is_alone = len(self._by_key) == 1 or bool(blame.missing_dtype)
        kind, earlier = blame.difference.kind, blame.sample.earlier
        return is_alone or self.replay(blame.call, kind, earlier=earlier) is not None
