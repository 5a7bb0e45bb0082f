"""Compares each op with the CPU while a test runs, and keeps the calls that deserve a second look."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..errors import described, same_words
from ..ops.calls import Call, Op, as_python, leaves, only_kernels, tensors_in
from ..ops.differences import Comparison, Difference, Kind
from ..ops.interception import OpObserver
from ..ops.judge import Answer, Flaw, Verdict
from ..ops.judge.choices import has_several_answers
from ..ops.judge.inputs import are_identical
from ..ops.memory import Download, fills_memory, memory_length, memory_of, view_like, write_values
from ..ops.on_cpu import run_on_cpu, stays_on_device
from ..ops.replay import Replayer
from .mending import mend
from .samples import Doubt, History, Sample, SampleChoice, with_few_steps, without_dropout

# The judge needs some hundred bytes for each element of a wrong result.
_LARGEST_TENSOR = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 400
_QUICK_OP = (
    0.001  # seconds. On a slower device, two probes for each op would take most of the time.
)


@dataclass
class OpenCall:
    """A call that has begun on the device."""

    token: int
    op: Op
    arguments: list[Any]
    call: Call | None = None
    download: Download = field(default_factory=Download)
    gaps: dict[str, str] = field(default_factory=dict)  # why ops in it, or it, were not compared
    gap_dtype: torch.dtype | None = None  # of such a call

    def capture(self) -> None:
        _check_sizes(self.arguments)
        self.arguments = as_python(self.op, self.arguments)
        self.call = Call.capture(self.op, self.arguments, self.download)


class _TooLarge(Exception):
    """This machine's memory could not hold what the judge needs."""


def _check_sizes(values: Any) -> None:
    if (largest := max((each.numel() for each in tensors_in(values)), default=0)) > _LARGEST_TENSOR:
        raise _TooLarge(f"a tensor of {largest:,} elements is too large for this machine's memory")


def _stray_write(opened: OpenCall, call: Call) -> Difference | None:
    """Looks for a change in the memory around the views that the call has written to."""
    views = [
        each for each in call.written(opened.arguments) if opened.download.memory(each) is not None
    ]
    if torch.Tag.inplace_view in call.op.function.tags:
        return None
    for view in (each for each in views if not fills_memory(each)):
        before, after = opened.download.memory(view), memory_of(view).cpu()
        if before is None or len(before) != memory_length(view):  # the op has resized it
            continue
        expected = before.clone()
        for each in (each for each in views if opened.download.memory(each) is before):
            write_values(view_like(each, expected), view_like(each, after))
        if not are_identical(expected, after):
            path = next(path for path, value in leaves(opened.arguments) if value is view)
            return Difference(Kind.VALUES, path, expected, after, flaw=Flaw.MEMORY, in_inputs=True)
    return None


class Watcher(OpObserver):
    """Listens to one run of a test. Samples are in the order of their ends: inner ops come first.

    An op is `unsure` unless each of its calls was seen to give exactly what the CPU gives.
    """

    def __init__(
        self,
        replayer: Replayer,
        crashing: Collection[str] = (),
        with_backward: Collection[str] = (),
        seconds: float = 0,
        every_gradient: bool = False,
    ) -> None:
        self._every_gradient = every_gradient
        self._replayer, self._crashing, self._with_backward = replayer, crashing, with_backward
        self._probes_each_op = replayer.device.speed.known_shape < _QUICK_OP
        self._deadline = time.monotonic() + seconds
        self._open: dict[int, list[OpenCall]] = {}  # by thread, the innermost last
        self._choice, self._history = SampleChoice(), History()
        self.failed_in: str | None = None  # if the device failed: the op that ran then, if any did
        self.mending: set[str] = set()  # the ops whose wrong values are overwritten
        self.samples: list[Sample] = []
        self.calls: Counter[str] = Counter()
        self.unsure: dict[str, None] = {}
        self._gaps: dict[str, str] = {}
        self._covered: set[str] = set()  # ops with gaps, around which another op was compared
        self.has_departures = False
        self.saw_random = False

    @property
    def gaps(self) -> dict[str, str]:
        """By op, why neither it nor an op around it was compared."""
        return {op: why for op, why in self._gaps.copy().items() if op not in self._covered}

    @property
    def _is_in_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _keep(self, sample: Sample) -> None:
        self.samples.append(sample)

    def _doubt(self, call: Call, doubt: Doubt) -> None:
        call = with_few_steps(call) if doubt in (Doubt.UNCOMPARED, Doubt.GRADIENT) else call
        if self._choice.takes(call, doubt):
            self._keep(Sample(call, doubt))

    def _check_later(self, opened: OpenCall, call: Call) -> None:
        """Keeps a call that stands in for one whose values cannot be compared as it runs."""
        self._doubt(call, Doubt.UNCOMPARED)
        if any(each.requires_grad for each in call.operands):
            self._doubt(call, Doubt.GRADIENT)
        self._close_gaps(opened)

    def _close_gaps(self, opened: OpenCall) -> None:
        self._covered.update(opened.gaps)
        opened.gaps = {}

    def _departed(self, opened: OpenCall, sample: Sample, result: Any) -> bool:
        """Hears of a call that differs from the CPU's. Returns whether to make it again there."""
        if sample.difference and sample.call.op.name in self.mending:
            return mend(sample.call, sample.difference, opened.arguments, opened.download, result)
        self.has_departures = True
        if self._choice.takes(sample.call, sample.doubt):
            self._keep(sample)
        return False

    @contextlib.contextmanager
    def _keeping_errors(self, opened: OpenCall) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            why = str(error) if isinstance(error, _TooLarge) else f"of {described(error)}"
            opened.gaps[opened.op.name] = f"could not compare, because {why}"
            self.unsure[opened.op.name] = None

    def _ask_device(self, running: list[OpenCall], has_raised: bool = False) -> None:
        # A bad launch shows as an error of a later op, or as none. The probe tells which it was.
        is_due = self._is_in_time and (has_raised or self._probes_each_op)
        if self.failed_in is None and is_due and self._replayer.problem():
            self.failed_in = running[-1].op.name if running else ""

    def _begin(self, opened: OpenCall) -> None:
        if self._is_in_time:
            opened.capture()

    def before(self, token: int, op: Op, arguments: list[Any]) -> None:
        running = self._open.setdefault(threading.get_ident(), [])
        self._ask_device(running)
        running.append(OpenCall(token, op, arguments))
        with self._keeping_errors(running[-1]):
            self._begin(running[-1])

    def after(self, token: int, results: list[Any], comparable: bool, error: str | None) -> bool:
        running = self._open.get(threading.get_ident())
        if not running or running[-1].token != token:
            return False
        self._ask_device(running, bool(error))
        opened, is_redone = running.pop(), False
        result = results[0] if len(results) == 1 else results or None
        with self._keeping_errors(opened):
            is_redone = self._end(opened, RuntimeError(error) if error else result, comparable)
        (running[-1].gaps if running else self._gaps).update(opened.gaps)
        if running:
            running[-1].gap_dtype = running[-1].gap_dtype or opened.gap_dtype
        else:
            del self._open[threading.get_ident()]
        return is_redone

    def _end(self, opened: OpenCall, got: Any, comparable: bool) -> bool:
        """Looks at the call's results or its error. Returns whether to make it again on the CPU."""
        if not (call := opened.call):
            self.unsure[opened.op.name] = None
            return False
        self.calls[call.op.name] += 1
        has_failed, is_redone = isinstance(got, Exception), False
        # Otherwise the formula is torch's own, and the ops of its backward pass are seen if it runs.
        device = self._replayer.device.type
        has_own_backward = bool(opened.gaps) or call.op.is_replaced_by(device)
        has_own_backward = has_own_backward or call.op.has_kernel_for(device, "Autograd")
        if comparable:
            is_redone = self._compare(opened, call, got)
        else:
            self.unsure[call.op.name] = None
            self._doubt(call, Doubt.DEPARTED if has_failed else Doubt.UNCOMPARED)
        wants_gradient = torch.is_grad_enabled() and any(
            each.requires_grad for each in call.operands
        )
        if (
            wants_gradient
            and without_dropout(call) is call
            and (has_own_backward or self._every_gradient)
            and (tensors_in(got) or not comparable)
            and not has_failed
        ):
            self._doubt(call, Doubt.GRADIENT)
        self._history.add(call)
        return is_redone

    def _compare(self, opened: OpenCall, call: Call, got: Any) -> bool:
        _check_sizes(got)
        comparison = Comparison(call)
        verdict = comparison.judge(got, opened.arguments)
        found = comparison.difference(verdict)
        if verdict.is_sound and not (found or isinstance(got, Exception)):
            found = _stray_write(opened, call)
        if found or not self._is_exact(comparison, verdict, got):
            self.unsure[call.op.name] = None
        if not found and verdict.answer is Answer.UNKNOWN:
            opened.gaps = opened.gaps or {call.op.name: verdict.why.partition(". ")[0]}
            opened.gap_dtype = opened.gap_dtype or call.dtype
            return False
        if verdict.is_random and not found:
            self.saw_random = True
            self._doubt(call, Doubt.UNCOMPARED)
            if (steady := without_dropout(call)) is not call:
                self._check_later(opened, steady)
            return False
        self._close_gaps(opened)
        if found and found.kind is Kind.UNSUPPORTED and found.cpu_refuses:
            self._doubt(call, Doubt.OTHER_ERROR)
        elif found:
            sample = Sample(call, Doubt.DEPARTED, found, self._history.before(call))
            return self._departed(opened, sample, got)
        elif verdict.answer is Answer.CLOSE:
            self._replayer.rounded.add(call.op.name)
        return False

    def _is_exact(self, comparison: Comparison, verdict: Verdict, got: Any) -> bool:
        if isinstance(got, Exception):
            return bool(comparison.reference.error and same_words(comparison.reference.error, got))
        if comparison.reference.error:  # a lazy device raises only when the result is fetched
            return False
        return verdict.answer is Answer.SAME and not has_several_answers(comparison.call.op.name)

    def on_cpu(self, op: Op, arguments: list[Any], plain: bool) -> list[Any] | None:
        if stays_on_device(op, arguments, plain, op.name in self._with_backward):
            return None
        if op.name in self._crashing:
            if self.has_departures:
                raise RuntimeError(f"{op.name} was not run: wrong inputs may be why it crashed")
            opened = OpenCall(0, op, arguments)
            with self._keeping_errors(opened), only_kernels():
                self._doubt(Call.capture(op, arguments), Doubt.CRASHED)
            self._gaps.update(opened.gaps)
        return run_on_cpu(op, arguments, plain)
