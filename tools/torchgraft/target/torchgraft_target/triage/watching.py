"""Compares each op with the CPU while a test runs, and keeps the calls that deserve a second look."""

import contextlib
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from ..errors import described, same_words
from ..ops.calls import Call, Op, has_gaps, only_kernels, random_draws, tensors_in
from ..ops.differences import find_difference, has_several_answers, is_other_error
from ..ops.interception import OpObserver
from ..ops.on_cpu import run_on_cpu, stays_on_device

_LARGEST_TENSOR = 1 << 22
_LARGEST_SAMPLE = 1 << 18  # of a call that has shown no difference yet
_KEPT_OF_A_KIND = 4


class Doubt(Enum):
    DEPARTED = auto()
    UNCOMPARED = auto()  # it is random, or it ran under a transform
    GRADIENT = auto()
    OTHER_ERROR = auto()  # both refused it, in different words
    CRASHED = auto()  # a call of this op has killed a worker


@dataclass(frozen=True)
class Sample:
    call: Call
    doubt: Doubt


def _elements(arguments: Any) -> int:
    return max((tensor.numel() for tensor in tensors_in(arguments)), default=1)


class Watcher(OpObserver):
    """Listens to one run of a test. Samples are in the order of their ends: inner ops come first.

    An op is `unsure` unless each of its calls was seen to give exactly what the CPU gives.
    """

    def __init__(
        self,
        crashing: Collection[str] = (),
        with_backward: Collection[str] = (),
        seconds: float = 0,
        has_failed: Callable[[], bool] = bool,
    ) -> None:
        self._crashing, self._with_backward = crashing, with_backward
        self._deadline = time.monotonic() + seconds
        self._running: dict[int, tuple[Call, list[Any], bool]] = {}
        self._has_failed, self._open = has_failed, list[str]()  # the ops that have not ended
        self.failed_in: str | None = None  # if the device failed: the op that ran then, if any did
        self._kept: dict[Any, set[Any]] = {}
        self.samples: list[Sample] = []
        self.calls: Counter[str] = Counter()
        self.unsure: dict[str, None] = {}
        self.errors: list[str] = []  # why calls could not be compared
        self.has_departures = False
        self.ran_out_of_time = False
        self.saw_random = False

    def _keep(self, call: Call, doubt: Doubt) -> None:
        """Keeps a few calls of each kind, which differ in shape or in a number such as a probability."""
        tensors = [operand.values for operand in call.operands]
        is_unproven = doubt in (Doubt.UNCOMPARED, Doubt.GRADIENT)
        if is_unproven and not all(0 < each.numel() <= _LARGEST_SAMPLE for each in tensors):
            return
        strided = any(map(has_gaps, tensors))
        wanted = tuple(each.requires_grad for each in call.operands if doubt is Doubt.GRADIENT)
        kept = self._kept.setdefault((call.op.function, call.dtype, doubt, strided, wanted), set())
        numbers = (value for value in call.arguments if isinstance(value, float))
        particulars: tuple[Any, ...] = (*(each.shape for each in tensors), *numbers)
        if doubt is Doubt.DEPARTED:
            self.has_departures, particulars = True, (len(kept),)
        if len(kept) < _KEPT_OF_A_KIND and particulars not in kept:
            kept.add(particulars)
            self.samples.append(Sample(call, doubt))

    @contextlib.contextmanager
    def _keeping_errors(self, op: Op) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.unsure[op.name] = None
            self.errors.append(f"{op.name} could not be compared: {described(error)}")

    def _ask_device(self) -> None:
        # A bad launch shows as an error of a later op, or as none. The probe tells which it was.
        if self.failed_in is None and not self.ran_out_of_time and self._has_failed():
            self.failed_in = self._open[-1] if self._open else ""

    def before(self, token: int, op: Op, arguments: list[Any], comparable: bool) -> None:
        self.ran_out_of_time = time.monotonic() > self._deadline
        self._ask_device()
        self._open.append(op.name)
        with self._keeping_errors(op):
            if self.ran_out_of_time or _elements(arguments) > _LARGEST_TENSOR:
                self.unsure[op.name] = None
            else:
                self._running[token] = Call.capture(op, arguments), arguments, comparable

    def after(self, token: int, results: list[Any], error: str | None) -> None:
        self._ask_device()
        del self._open[-1:]
        if token not in self._running:
            return
        call, arguments, comparable = self._running.pop(token)
        self.calls[call.op.name] += 1
        with self._keeping_errors(call.op):
            agrees = False
            if not comparable:
                self._keep(call, Doubt.DEPARTED if error else Doubt.UNCOMPARED)
            elif _elements(results) <= _LARGEST_TENSOR:
                result = results[0] if len(results) == 1 else results or None
                agrees = self._agrees(call, call.outputs(result, arguments), error)
            if not agrees:
                self.unsure[call.op.name] = None
            wants_gradient = any(operand.requires_grad for operand in call.operands)
            if not error and wants_gradient and torch.is_grad_enabled():
                self._keep(call, Doubt.GRADIENT)

    def _agrees(self, call: Call, got: Any, error: str | None) -> bool:
        """Returns whether the CPU gives exactly the same. A call that is far from that is kept."""
        try:
            with random_draws() as drew, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = call.run_on_cpu()
        except Exception as refusal:
            if error and is_other_error(refusal, error):
                self._keep(call, Doubt.OTHER_ERROR)
            return bool(error and same_words(refusal, error))
        if not (error or drew[0] or find_difference(call, expected, got, exactly=True)):
            return not has_several_answers(call.op.name)
        if error or find_difference(call, expected, got, None if drew[0] else ()):
            self._keep(call, Doubt.DEPARTED)
        elif drew[0]:
            self.saw_random = True
            self._keep(call, Doubt.UNCOMPARED)
        return False

    def on_cpu(self, op: Op, arguments: list[Any], plain: bool) -> list[Any] | None:
        if stays_on_device(op, arguments, plain, op.name in self._with_backward):
            return None
        if op.name in self._crashing:
            if self.has_departures:
                raise RuntimeError(f"{op.name} was not run: wrong inputs may be why it crashed")
            with self._keeping_errors(op), only_kernels():
                self._keep(Call.capture(op, arguments), Doubt.CRASHED)
        return run_on_cpu(op, arguments, plain)
