"""Decides whether the device's outputs differ from the CPU's by more than their dtype explains."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from ..errors import error_line
from .calls import Call, Operand, is_inexact, leaves

Path = tuple[int, ...]

# Relative, by the machine epsilon above which it applies. Sums lose digits, so each is generous.
_TOLERANCES = ((1e-2, 0.3), (2e-3, 5e-2), (1e-4, 1e-2), (1e-9, 1e-4), (0.0, 1e-7))
_ERROR_FACTOR = 4  # the device's rounding error may be this many times the CPU's
_UNINITIALISED = ("empty", "new_empty", "resize_", "_empty", "_resize_output")
# Where values are equal, these may give the index of either.
_TIES = ("sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode")
# Their vectors are unique only up to a sign or a phase.
_SIGNLESS = ("svd", "linalg_svd", "linalg_eig", "linalg_eigh", "qr", "linalg_qr")


class Kind(str, Enum):
    VALUES = "values"
    GRADIENT = "gradient"
    DTYPE = "dtype"
    DEVICE = "device"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"


@dataclass(frozen=True)
class CpuEnding:
    """What is expected of a call that raised or crashed on the device."""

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
    path: Path = ()  # of the output
    expected: Any = None
    got: Any = None  # or the error's text
    rtol: float = 0.0
    atol: float = 0.0
    is_signless: bool = False
    is_random: bool = False

    @property
    def cpu_refuses(self) -> bool:
        return isinstance(self.expected, CpuEnding) and bool(self.expected.error)


def has_several_answers(op: str) -> bool:
    """Returns whether two sound devices may give different results for it."""
    return op in _TIES or op.lstrip("_") in _SIGNLESS


def is_uninitialised(op: str) -> bool:
    return op.startswith(_UNINITIALISED)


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


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def in_double_precision(tensor: torch.Tensor) -> torch.Tensor:
    return _widened(tensor) if is_inexact(tensor.dtype) else tensor


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a dense copy on the CPU."""
    if tensor.is_quantized:
        return tensor.cpu().dequantize()
    if tensor.layout != torch.strided:
        return tensor.detach().cpu().to_dense()
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor).detach()


def same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compares `plain` tensors. `torch.equal` does not take every dtype, and NaN equals nothing."""
    return bool(torch.equal(*(each.reshape(-1).view(torch.uint8) for each in (one, other))))


def are_close(expected: torch.Tensor, got: torch.Tensor, rtol: float, atol: float) -> bool:
    """Compares `plain` tensors that do not have the same bytes."""
    if not is_inexact(expected.dtype):
        return False
    pair = _widened(got), _widened(expected)
    if torch.allclose(*pair, rtol=rtol, atol=atol, equal_nan=True):
        return True
    return bool(torch.equal(*(each.nan_to_num(0.5) for each in pair)))  # complex infinities


def is_rounding(difference: Difference, exact: torch.Tensor) -> bool:
    """Returns whether the CPU is nearly as far from the `exact` result as the device is.

    Where terms cancel, two sound algorithms differ by more than the size of the result suggests.
    """
    expected, got, exact = map(_widened, (difference.expected, difference.got, exact))
    if not expected.shape == got.shape == exact.shape:
        return False
    of_cpu, of_device = ((each - exact).abs().max() for each in (expected, got))
    # Or it is another computation, as when the op reads the memory around its input.
    is_the_same = of_cpu <= difference.rtol * exact.abs().max()
    return bool(is_the_same and of_device <= _ERROR_FACTOR * of_cpu)


def _picks_equal_values(call: Call, expected: torch.Tensor, got: torch.Tensor) -> bool:
    source, dim = call.arguments[0], call.argument("dim")
    if not isinstance(source, Operand) or not isinstance(dim, int) or call.argument("stable"):
        return False
    values = source.values
    if got.dim() < values.dim():
        expected, got = expected.unsqueeze(dim), got.unsqueeze(dim)
    if not values.dim() or got.min() < 0 or got.max() >= values.size(dim):
        return False
    if (got.sort(dim).values.diff(dim=dim) == 0).any():
        return False
    picked = [values.gather(dim, indices) for indices in (expected, got)]
    if call.argument("sorted") is False:
        picked = [each.sort(dim).values for each in picked]
    return bool(torch.allclose(*picked, rtol=0, atol=0, equal_nan=True))


def _may_differ(call: Call, path: Path, expected: torch.Tensor, got: torch.Tensor) -> bool:
    if call.op.name not in _TIES:
        return False
    if path == (1,) or call.op.name == "argsort":
        return _picks_equal_values(call, expected, got)
    if call.argument("sorted") is False:
        dim = call.argument("dim")
        return bool(torch.equal(expected.sort(dim).values, got.sort(dim).values))
    return False


def _of_values(call: Call, path: Path, expected: Any, got: Any, exactly: bool) -> Difference | None:
    if expected.shape != got.shape:
        return Difference(Kind.VALUES, path, expected, got)
    if same_bytes(expected, got) or _may_differ(call, path, expected, got):
        return None
    inputs = (operand.values.dtype for operand in call.operands)
    rtol, atol = (0.0, 0.0) if exactly else tolerance(expected, inputs)
    is_signless = call.op.name.lstrip("_") in _SIGNLESS
    pair = [_widened(each).abs() if is_signless else each for each in (expected, got)]
    if are_close(pair[0], pair[1], rtol, atol):
        return None
    return Difference(Kind.VALUES, path, expected, got, rtol, atol, is_signless)


def _of_form(call: Call, path: Path, expected: Any, got: Any) -> Difference | None:
    if not isinstance(expected, torch.Tensor) or not isinstance(got, torch.Tensor):
        return None
    if got.is_cpu and call.gives_device_tensor(path):
        return Difference(Kind.DEVICE, path, "a tensor on the device", "a tensor on the CPU")
    if expected.dtype != got.dtype:
        return Difference(Kind.DTYPE, path, expected.dtype, got.dtype)
    return None


def as_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, bool | int | float | complex):
        return torch.tensor(value, device="cpu")
    return plain(value) if isinstance(value, torch.Tensor) and not value.is_nested else None


def find_difference(
    call: Call,
    expected: Any,
    got: Any,
    unspecified: Collection[Path] | None = (),
    exactly: bool = False,
) -> Difference | None:
    """Returns the first difference, but none in the values of `unspecified` outputs (None: all).

    With `exactly`, rounding counts as a difference too.
    """
    from_cpu, from_device = dict(leaves(expected)), dict(leaves(got))
    pairs = [(path, value, from_device.get(path)) for path, value in from_cpu.items()]
    for path, value, other in pairs:
        if difference := _of_form(call, path, value, other):
            return difference
    if unspecified is None or is_uninitialised(call.op.name):
        return None
    for path, value, other in pairs:
        value, other = as_tensor(value), as_tensor(other)
        if path in unspecified or value is None or other is None:
            continue
        if difference := _of_values(call, path, value, other, exactly):
            return difference
    return None
