"""Runs one sample on the CPU and on the device, and says how the two differ."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from ..errors import described, error_line
from ..ops.calls import dtype_name, leaves, tensors_in
from ..ops.judge.inputs import are_identical as same_bytes
from ..ops.judge.inputs import fetched as as_tensor
from ..ops.judge.inputs import is_inexact
from ..ops.judge.inputs import widened as _widened
from .samples import OpSample, changed

_DRIFT = 5  # times the tolerance of one op
# Relative, by the machine epsilon above which it applies. Sums lose digits, so each is generous.
_TOLERANCES = ((1e-2, 0.3), (2e-3, 5e-2), (1e-4, 1e-2), (1e-9, 1e-4), (0.0, 1e-7))


def tolerance(expected: torch.Tensor, inputs: Iterable[torch.dtype]) -> tuple[float, float]:
    """Returns the relative and the absolute tolerance."""
    if not is_inexact(expected.dtype):
        return 0.0, 0.0
    dtypes = [expected.dtype, *inputs]
    epsilon = max(torch.finfo(dtype).eps for dtype in dtypes if is_inexact(dtype))
    rtol = next(allowed for least, allowed in _TOLERANCES if epsilon > least)
    # An element near zero may be the difference of terms as large as its neighbours.
    sizes = _widened(expected).abs()
    typical = sizes[sizes.isfinite()].median().nan_to_num(0).item()
    return rtol, float(f"{rtol * max(typical, 0.1):.1g}")


def are_close(expected: torch.Tensor, got: torch.Tensor, rtol: float, atol: float) -> bool:
    """Compares `plain` tensors that do not have the same bytes."""
    if not is_inexact(expected.dtype):
        return False
    pair = _widened(got), _widened(expected)
    if torch.allclose(*pair, rtol=rtol, atol=atol, equal_nan=True):
        return True
    return bool(torch.equal(*(each.nan_to_num(0.5) for each in pair)))  # complex infinities


class Sign(Enum):
    ERROR = auto()
    FORM = auto()  # shape or dtype
    VALUES = auto()
    DRIFT = auto()  # values differ by as little as the rounding of many ops adds up to
    PLACE = auto()  # a result is on the CPU, which is right for a few entries


@dataclass(frozen=True)
class Mismatch:
    sign: Sign
    message: str
    in_backward: bool = False


def _refusal(error: Exception, in_backward: bool) -> Mismatch:
    return Mismatch(Sign.ERROR, error_line(error) or type(error).__name__, in_backward)


def _to_cpu(value: Any) -> Any:
    return changed(value, lambda tensor: tensor.cpu())


def _weights(output: torch.Tensor) -> torch.Tensor:
    """Returns uneven weights, or the gradient of an op such as softmax would be zero."""
    return torch.linspace(1, 2, output.numel()).reshape(output.shape).to(output.dtype)


@dataclass
class SampleRun:
    """What a sample gave on one device. Its results are on the CPU."""

    outputs: Any
    inputs: list[torch.Tensor]  # those that want a gradient
    left_on_cpu: bool
    gradients: list[Any] | None = None

    @classmethod
    def forward(cls, sample: OpSample, device: str) -> SampleRun:
        arguments, keywords, inputs = sample.on(device)
        outputs = sample.function(*arguments, **keywords)
        left_on_cpu = any(each.is_cpu for each in tensors_in(outputs))
        return cls(sample.settle(_to_cpu(outputs)), inputs, left_on_cpu)

    def backward(self) -> None:
        roots = [each.to_dense() for each in tensors_in(self.outputs) if each.requires_grad]
        if roots and self.inputs:
            weights = [_weights(each) for each in roots]
            found = torch.autograd.grad(roots, self.inputs, weights, allow_unused=True)
            self.gradients = _to_cpu(list(found))


def reference(sample: OpSample, gaps: list[str]) -> SampleRun | None:
    """Runs a sample on the CPU: None if that refuses it. `gaps` notes missing gradients."""
    try:
        run = SampleRun.forward(sample, "cpu")
    except Exception:  # upstream has samples that are for other devices, or for other dtypes
        return None
    try:
        run.backward()
    except Exception as error:
        gaps.append(f"the CPU gave no gradients for {sample}: {described(error)}")
    return run


def _form(tensor: torch.Tensor | None) -> str:
    return "nothing" if tensor is None else f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"


def _largest_error(expected: torch.Tensor, got: torch.Tensor) -> str:
    wide = [each.to(torch.complex128).reshape(-1) for each in (expected, got)]
    errors = (wide[0] - wide[1]).abs().nan_to_num(torch.inf)
    place = errors.masked_fill(
        (wide[0] == wide[1]) | (wide[0].isnan() & wide[1].isnan()), 0
    ).argmax()
    numbers = [each.reshape(-1)[place].item() for each in (got, expected)]
    return f"an element is {numbers[0]}, and {numbers[1]} on the CPU"


@dataclass(frozen=True)
class SampleCheck:
    sample: OpSample
    expected: SampleRun
    dtype: torch.dtype
    device: str
    compares_values: bool

    def _compare(self, expected: Any, got: Any, in_backward: bool) -> Mismatch | None:
        from_device, found = dict(leaves(got)), []
        for path, value in leaves(expected):
            value, other = as_tensor(value), as_tensor(from_device.get(path))
            if value is None:
                continue
            if other is None or (value.shape, value.dtype) != (other.shape, other.dtype):
                message = f"the result is {_form(other)}, and {_form(value)} on the CPU"
                return Mismatch(Sign.FORM, message, in_backward)
            if not self.compares_values or same_bytes(value, other):
                continue
            rtol, atol = tolerance(value, [self.dtype])
            if not are_close(value, other, rtol, atol):
                is_near = are_close(value, other, _DRIFT * rtol, _DRIFT * atol)
                sign = Sign.DRIFT if is_near else Sign.VALUES
                found.append(Mismatch(sign, _largest_error(value, other), in_backward))
        return min(found, key=lambda each: each.sign is Sign.DRIFT, default=None)

    def mismatch(self) -> Mismatch | None:
        """Runs the sample on the device. An error in comparing is ours, so it is raised."""
        try:
            got = SampleRun.forward(self.sample, self.device)
        except Exception as error:
            return _refusal(error, in_backward=False)
        if found := self._compare(self.expected.outputs, got.outputs, in_backward=False):
            return found
        if got.left_on_cpu:
            return Mismatch(Sign.PLACE, "a result is on the CPU")
        if not self.expected.gradients:
            return None
        try:
            got.backward()
        except Exception as error:
            return _refusal(error, in_backward=True)
        return self._compare(self.expected.gradients, got.gradients, in_backward=True)
