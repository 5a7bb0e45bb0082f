"""Runs a captured call alone, on the CPU and on the device. Only a difference seen here counts."""

from __future__ import annotations

import contextlib
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..device import Device
from ..errors import DeviceFailed, described, error_line
from ..messages import Job, Settings
from .calls import Call, tensors_in
from .differences import Comparison, CpuEnding, Difference, Kind
from .judge import Answer, Flaw, Verdict
from .judge.choices import has_several_answers
from .judge.inputs import Copies, fetched, rebuilt
from .judge.reference import DRAWS
from .scripts import write_script
from .trial import TrialEnd, TrialSettings, in_fork, in_new_process

HANGS = "the call does not return"
# The simulator answers at once. Hardware may first have to compile a kernel.
_HANG_SECONDS, _HANG_SECONDS_OF_HARDWARE = 5, 60
# A random op gets as many draws as fit into this time. Large tensors, which are slow, need few.
_SECONDS_FOR_DRAWS, _LEAST_DRAWS = 0.2, 12


class NotCompared(Exception):
    """The judge could not tell whether a call is right."""


def cpu_ending(call: Call) -> CpuEnding:
    """Runs the call on the CPU, which it must be known not to crash."""
    try:
        call.run_on_cpu()
    except Exception as error:
        return CpuEnding(error_line(error))
    return CpuEnding()


def result_dtypes(call: Call) -> list[torch.dtype]:
    """Returns the dtypes of the CPU's results, or none if it refuses the call."""
    if cpu_ending(call).error:
        return []
    result, arguments = call.run_on_cpu()
    return [each.dtype for each in tensors_in(result) or call.written(arguments)]


def dtype_of(call: Call) -> torch.dtype | None:
    """Returns the call's main dtype. A factory has that of its result."""
    return call.dtype or next(iter(result_dtypes(call)), None)


def _passes_to_compare(call: Call) -> list[bool]:
    """Returns false for the forward pass, and True for the backward pass if a gradient is wanted."""
    return [False, True] if any(each.requires_grad for each in call.operands) else [False]


def _death_in_words(ending: TrialEnd) -> str:
    if ending.status is None:
        return ending.problem and "the device fails, and later ops with it"
    if ending.hangs:
        return HANGS
    if ending.status < 0:
        return f"the process is killed by {signal.Signals(-ending.status).name}"
    return f"the process exits with status {ending.status}"


def _made_on(device: str, comparison: Comparison) -> Any:
    """Returns the call's results and the arguments that it writes to, on the CPU."""
    arguments = Copies(comparison.inputs, device, comparison.on_cpu).inputs
    return rebuilt([comparison.function(*arguments), comparison.call.written(arguments)], fetched)


@dataclass(frozen=True)
class Replayer:
    device: Device
    may_fork: bool
    probes: bool  # False if a fault that the simulator was asked for fails every probe
    rounded: set[str] = field(default_factory=set)  # ops that differed, but only as sound ones may
    errors: list[str] = field(default_factory=list)  # our own, for which something is not known

    @classmethod
    def of(cls, settings: Settings, job: Job) -> Replayer:
        return cls(Device.named(settings.device_type), settings.fork_safe, job.probes)

    def problem(self) -> str:
        """Returns what the probe finds wrong with the current device, or nothing."""
        return self.device.probe() if self.probes else ""

    def check_device(self) -> None:
        """Raises `DeviceFailed` if it has. After one bad launch, a card fails every later op."""
        if self.probes and (problem := self.device.probe(every_device=True)):
            raise DeviceFailed(problem)

    @contextlib.contextmanager
    def keeping_errors(self, op: str) -> Iterator[None]:
        """Ends the block at an error, and adds that to `errors`."""
        try:
            yield
        except NotCompared as error:
            self.errors.append(f"{op}: {error}")
        except Exception as error:
            self.errors.append(f"{op} could not be checked: {described(error)}")

    def _judged(self, call: Call, gradient: bool) -> tuple[Verdict, Difference | None]:
        with self.device.full_precision(), torch.set_grad_enabled(gradient):
            comparison = Comparison(call, gradient)
            verdict = comparison.check(self.device.type)
            if verdict.is_random and verdict.is_sound and not gradient:
                start = time.monotonic()  # only now, as the first call may have been compiled
                comparison.check(self.device.type)
                affordable = int(_SECONDS_FOR_DRAWS / (time.monotonic() - start))
                verdict = comparison.check(
                    self.device.type, min(max(affordable, _LEAST_DRAWS), DRAWS)
                )
        found = comparison.difference(verdict)
        if not (found or comparison.reference.error) and verdict.answer is Answer.UNKNOWN:
            raise NotCompared(verdict.why)
        if verdict.answer is Answer.CLOSE:
            self.rounded.add(call.op.name)
        return verdict, replace(found, kind=Kind.GRADIENT) if found and gradient else found

    def compare(self, call: Call, gradient: bool = False) -> Difference | None:
        """Returns how the device differs from the CPU. Raises if the call cannot be compared."""
        return self._judged(call, gradient)[1]

    def difference(self, call: Call, gradient: bool = False) -> Difference | None:
        """Compares, but returns None also if that cannot be done. `errors` then says why."""
        with self.keeping_errors(call.op.name):
            return self.compare(call, gradient)
        return None

    def make(self, call: Call) -> None:
        """Makes the call on the device, for the state that it may leave there."""
        with (
            contextlib.suppress(Exception),
            torch.no_grad(),
        ):  # it may have raised the first time too
            _made_on(self.device.type, Comparison(call))

    def _inexactness(self, call: Call, gradient: bool) -> Difference | None:
        """Compares, and counts rounding as a difference too."""
        verdict, found = self._judged(call, gradient)
        is_free = verdict.is_random or has_several_answers(call.op.name)
        is_rounded = verdict.answer is Answer.CLOSE and not is_free
        return found or (Difference(Kind.VALUES, flaw=Flaw.VALUES) if is_rounded else None)

    def any_difference(self, call: Call) -> Difference | None:
        """Returns any difference, however small, in a result or else in a gradient."""
        for gradient in _passes_to_compare(call):
            with self.keeping_errors(call.op.name):
                if found := self._inexactness(call, gradient):
                    return found
        return None

    def is_slightly_off(self, call: Call, rtol: float, atol: float) -> bool:
        """Returns whether the device's results or gradients differ from the CPU's, and by no more."""
        differs = False
        for gradient in _passes_to_compare(call):
            if not (found := self._inexactness(call, gradient)):
                continue
            if found.flaw is not Flaw.VALUES or found.is_random:  # it is no matter of numbers
                return False
            with torch.set_grad_enabled(gradient):
                comparison = Comparison(call, gradient)
                pair = [_made_on(device, comparison) for device in (self.device.type, "cpu")]
            try:
                torch.testing.assert_close(*pair, rtol=rtol, atol=atol, equal_nan=True)
            except AssertionError:
                return False
            differs = True
        return differs

    def refusal_of(self, dtype: torch.dtype) -> str:
        """Returns the error with which the device refuses any tensor of that dtype, if it does."""
        refusal = ""
        for make, arguments in ((torch.empty, [[1]]), (torch.empty_strided, [[1], [1]])):
            try:
                make(*arguments, dtype=dtype, device=self.device.type)
                return ""
            except Exception as error:  # a backend written in Python may raise any
                refusal = error_line(error) or described(error)
        return refusal

    def holds(self, dtype: torch.dtype) -> bool:
        return not self.refusal_of(dtype)

    def narrows(self, name: str) -> bool:
        """Returns whether a cast to that dtype gives another one, as one to float64 does on an NPU."""
        dtype = getattr(torch, name, None)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return bool(
                    dtype and torch.empty(1, device=self.device.type).to(dtype).dtype != dtype
                )
        except (RuntimeError, TypeError):  # it says that it cannot
            return False

    def script(self, call: Call, difference: Difference, earlier: Sequence[Call] = ()) -> str:
        return write_script(call, difference, self.device, earlier)

    def terms(self, may_hang: bool, repeats: int = 1) -> TrialSettings:
        seconds = _HANG_SECONDS if may_hang and self.may_fork else _HANG_SECONDS_OF_HARDWARE
        return TrialSettings(self.device.type, self.probes, seconds, repeats)

    def _ending_apart(self, call: Call, expected: CpuEnding) -> TrialEnd:
        terms = self.terms(may_hang=True)

        def prepare() -> Callable[[], object]:
            comparison = Comparison(call)
            if comparison.reference.error and not expected.error:
                raise comparison.reference.error
            return lambda: _made_on(self.device.type, comparison)

        if self.may_fork and not (ending := in_fork(prepare, terms)).obstacle:
            return ending
        script = self.script(call, Difference(Kind.CRASH, (), expected))
        return in_new_process(script, not expected.error, terms)

    def death(self, call: Call, expected: CpuEnding) -> Difference | None:
        """Runs the call in another process, and says how it ended that, or spoilt its device.

        None also if it could not be tried. `errors` then says why.
        """
        with self.keeping_errors(call.op.name):
            ending = self._ending_apart(call, expected)
            if ending.obstacle:
                self.errors.append(f"{call.op.name} could not be tried alone: {ending.obstacle}")
            elif words := _death_in_words(ending):
                return Difference(Kind.CRASH, (), expected, words)
        return None
