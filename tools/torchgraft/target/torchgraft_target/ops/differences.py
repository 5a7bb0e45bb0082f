"""Asks the judge about one call of an op, and says what kind of fault its verdict means."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from ..errors import error_line
from .calls import Call, Operand, TheDevice, leaves, mapped, tensors_in
from .judge import Flaw, Reference, Verdict, with_gradients
from .judge.inputs import is_inexact, widened

Path = tuple[int, ...]

_UNINITIALISED = ("empty", "new_empty", "_empty")


class Kind(str, Enum):
    VALUES = "values"
    GRADIENT = "gradient"
    DTYPE = "dtype"
    DEVICE = "device"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"


@dataclass(frozen=True)
class CpuEnding:
    """What is expected of a call that raised or crashed on the device, or should have raised."""

    error: str = ""  # a test may call an op wrongly on purpose

    def __str__(self) -> str:
        return f"the error: {self.error}" if self.error else "no error"


def is_other_error(from_cpu: Exception, from_device: object) -> bool:
    """Returns whether the device should have refused the call in the CPU's words, and did not."""
    is_about_the_cpu = isinstance(from_cpu, NotImplementedError) or "cpu" in str(from_cpu).lower()
    return not is_about_the_cpu and error_line(from_cpu) != error_line(from_device)


@dataclass(frozen=True)
class Difference:
    kind: Kind
    path: Path = ()  # into the results, or `in_inputs` into the arguments
    expected: Any = None
    got: Any = None  # or the error's text
    rtol: float = 0.0
    atol: float = 0.0
    is_signless: bool = False
    is_random: bool = False
    flaw: Flaw | None = None
    in_inputs: bool = False

    @property
    def cpu_refuses(self) -> bool:
        return isinstance(self.expected, CpuEnding) and bool(self.expected.error)


def is_uninitialised(op: str) -> bool:
    return op.startswith(_UNINITIALISED)


def _generous_atol(verdict: Verdict) -> float:
    """Returns a tolerance that the worst element still misses, and a mended kernel's rounding meets."""
    if not (verdict.atol and is_inexact(verdict.expected.dtype)):
        return verdict.atol
    expected, got = (widened(each).flatten() for each in (verdict.expected, verdict.got))
    error = (expected - got)[verdict.index].abs().nan_to_num(torch.inf).item()
    ample = torch.finfo(verdict.expected.dtype).eps ** 0.5 * expected.abs().nan_to_num(0, 0).max()
    return max(verdict.atol, float(f"{min(error / 4, ample.item()):.1g}"))


def _of_verdict(verdict: Verdict) -> Difference:
    flaw, expected, got = verdict.flaw, verdict.expected, verdict.got
    if flaw is Flaw.RAISED:
        return Difference(
            Kind.UNSUPPORTED, (), CpuEnding(), error_line(got) or repr(got), flaw=flaw
        )
    if flaw is Flaw.NOT_RAISED:
        return Difference(Kind.VALUES, (), CpuEnding(error_line(expected)), "no error", flaw=flaw)
    kind = Kind.VALUES
    if flaw is Flaw.DTYPE:
        kind, expected, got = Kind.DTYPE, expected.dtype, got.dtype
    return Difference(
        kind,
        verdict.path[verdict.in_inputs :],
        expected,
        got,
        verdict.rtol,
        _generous_atol(verdict),
        verdict.is_signless,
        verdict.is_random,
        flaw,
        verdict.in_inputs,
    )


class Comparison:
    """A call as the CPU makes it, or its gradients. The device's answers are held against that."""

    def __init__(self, call: Call, gradient: bool = False) -> None:
        self.call, self._gradient = call, gradient
        tensors = {
            each: each.values.detach().requires_grad_(gradient and each.requires_grad)
            for each in call.operands
        }
        self.on_cpu = [tensor for each, tensor in tensors.items() if not each.on_device]
        # The judge takes the name of the CPU among its inputs for the device.
        self.inputs = [
            torch.device("cpu") if isinstance(value, TheDevice) else value
            for value in mapped(call.arguments, Operand, tensors.__getitem__)
        ]
        self._answer: Any = None  # the device's latest: its results, or its error
        self.function = with_gradients(self._run) if gradient else self._run
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.reference = Reference(self._on_cpu, self.inputs)

    def _run(self, *given: Any) -> Any:
        op, arguments = self.call.op, list(given)
        for place, (parameter, value) in enumerate(op.paired(self.call.arguments)):
            if isinstance(value, torch.device | str):
                arguments[place] = value
            elif self._gradient and parameter.is_written:  # a leaf takes no writes
                arguments[place] = mapped(arguments[place], torch.Tensor, torch.clone)
        return op(arguments)

    def _on_cpu(self, *arguments: Any) -> Any:
        return self._without_contents(self.function(*arguments))

    def _on_device(self, *arguments: Any) -> Any:
        try:
            self._answer = self.function(*arguments)
        except Exception as error:
            self._answer = error.with_traceback(None)
            raise
        return self._without_contents(self._answer)

    def _without_contents(self, result: Any) -> Any:
        if not (is_uninitialised(self.call.op.name) and isinstance(result, torch.Tensor)):
            return result
        return torch.zeros((), dtype=result.dtype, device="cpu").expand(result.shape)

    def judge(self, got: Any, after: Sequence[Any]) -> Verdict:
        """Judges what the device made of the call: its results or its error, and its inputs now."""
        self._answer = got
        return self.reference.judge(self._without_contents(got), (list(after), {}))

    def check(self, device: str, draws: int = 0) -> Verdict:
        """Makes the call on the device, and judges it."""
        self._answer = None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self.reference.check(device, self.on_cpu, draws, self._on_device)

    def _left_on_cpu(self, results: Any) -> Difference | None:
        for path, value in leaves(results):
            if tensors_in(value) and value.is_cpu and self.call.gives_device_tensor(path):
                return Difference(
                    Kind.DEVICE, path, "a tensor on the device", "a tensor on the CPU"
                )
        return None

    def difference(self, verdict: Verdict) -> Difference | None:
        """Returns the fault that the latest verdict shows, if it shows one."""
        answer, refusal = self._answer, self.reference.error
        if refusal and self._gradient:  # the op has no gradient
            return None
        if refusal and isinstance(answer, Exception) and is_other_error(refusal, answer):
            ending = CpuEnding(error_line(refusal))
            return Difference(Kind.UNSUPPORTED, (), ending, error_line(answer))
        if not (refusal or self._gradient) and (misplaced := self._left_on_cpu(answer)):
            return misplaced
        return _of_verdict(verdict) if verdict.is_wrong else None
