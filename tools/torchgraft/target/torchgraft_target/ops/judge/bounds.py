"""Says how far from the true result each element of a sound kernel's result may be."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .inputs import (
    Place,
    are_identical,
    is_dense,
    is_dense_float,
    is_inexact,
    leaves,
    tensors_in,
    widened,
)
from .roughness import RoughArithmetic

# Runs the call on the CPU, on inputs changed by the function and inside the context.
Rerun = Callable[[Callable[[Any], Any] | None, AbstractContextManager[Any]], dict[Place, Tensor]]

# Nothing is more precise than float64, so the CPU's own error in it is taken to be this.
_FLOAT64_EPS = 2.0**-43
_ULPS, _ULPS_OF_HALF_TYPES = 16, 2
_TIMES_THE_CPUS_ERROR, _TIMES_THE_SCATTER = 4, 3
_MANY_ELEMENTS = 1 << 20  # one rough run of so many shows how far they scatter
_ROUGH_RUNS, _PROBES = 14, 24
_QUICK_RUNS = 6  # the first rough runs take each kernel as a whole


@dataclass(frozen=True)
class Excess:
    """The element that is furthest outside its bound."""

    index: int
    allowed: float  # its distance from the CPU's result that rounding could explain


def _eps(dtype: torch.dtype) -> float:
    return max(float(torch.finfo(dtype).eps), _FLOAT64_EPS)


def _in_float64(value: Any) -> Any:
    if isinstance(value, torch.dtype) and is_inexact(value):
        return torch.complex128 if value.is_complex else torch.float64
    return widened(value) if isinstance(value, Tensor) and is_inexact(value.dtype) else value


def agree(one: Tensor, other: Tensor) -> Tensor:
    """Returns where they are equal. So are two NaNs, and two complex numbers that are not finite."""
    if one.is_complex():
        return (one == other) | ~(one.isfinite() | other.isfinite())
    return (one == other) | (one.isnan() & other.isnan())


def _may_flush(dtype: torch.dtype) -> bool:
    """Hardware may take subnormal numbers for zero, but those of float16 are ordinary numbers."""
    return is_inexact(dtype) and torch.finfo(dtype).tiny < 1e-30


def subnormals(tensor: Tensor) -> Tensor:
    """Returns where the tensor has numbers that a device may take for zero."""
    if not (is_dense(tensor) and _may_flush(tensor.dtype)):
        return torch.tensor(False, device="cpu")
    return (tensor != 0) & (tensor.abs() < torch.finfo(tensor.dtype).tiny)


def flushed(value: Any) -> Any:
    is_changed = isinstance(value, Tensor) and (tiny := subnormals(value)).any()
    return torch.where(tiny, value * 0, value) if is_changed else value


def _distance(one: Tensor, other: Tensor) -> Tensor:
    return (one - other).abs().nan_to_num(torch.inf, torch.inf).masked_fill(agree(one, other), 0)


def _arbitrary(seed: int) -> Callable[[Any], Any]:
    """Returns a change to float64 that gives tensors arbitrary numbers which float32 holds."""
    generator = torch.Generator().manual_seed(seed)

    def arbitrary(value: Any) -> Any:
        if isinstance(value, float):
            return torch.tensor(value, dtype=torch.float32).item()
        value = _in_float64(value)
        if not is_dense_float(value):
            return value
        narrow = torch.complex64 if value.is_complex() else torch.float32
        drawn = torch.randn(value.shape, dtype=narrow, generator=generator)
        return widened(drawn * 3.0 ** (seed % 3 - 1))

    return arbitrary


def _without_ones(value: Any) -> Any:
    if not is_dense_float(value):
        return value
    is_small = value.dim() < 6 and value.numel() < 1 << 16
    return value.expand([size + (size == 1) for size in value.shape]) if is_small else value


def _with_fraction_for(number: float) -> Callable[[Any], Any]:
    return lambda value: 0.3 if type(value) in (int, float) and value == number else value


def _finite_parts(tensor: Tensor) -> Tensor:
    numbers = (torch.view_as_real(tensor + 0) if tensor.is_complex() else tensor).flatten()
    return numbers[numbers.isfinite()]


def _needs_float64(numbers: Tensor) -> bool:
    return numbers.dtype == torch.float64 and not torch.equal(numbers.float().double(), numbers)


class Bounds:
    """The bounds of one call's results. Each further run on the CPU is made only when needed."""

    def __init__(self, inputs: Any, rerun: Rerun) -> None:
        self._inputs, self._rerun = inputs, rerun
        self._floats = [each for each in tensors_in(inputs) if is_inexact(each.dtype)]
        self._rough_runs: dict[tuple[float, int], dict[Place, Tensor]] = {}
        self._refusal: Exception | None = None
        self._probes: list[dict[Place, Tensor]] = []

    def _attempt(self, change: Callable[[Any], Any] | None, context: Any) -> dict[Place, Tensor]:
        try:
            return self._rerun(change, context)
        except Exception as error:  # the op has no float64, or refuses such values
            self._refusal = error
            return {}

    @cached_property
    def precise(self) -> dict[Place, Tensor]:
        return self._attempt(_in_float64, nullcontext())

    def _rough(self, eps: float, number: int) -> dict[Place, Tensor]:
        if (eps, number) not in self._rough_runs:
            change = _in_float64 if self.precise else None
            arithmetic = RoughArithmetic(eps, number, decomposes=number >= _QUICK_RUNS)
            self._rough_runs[eps, number] = self._attempt(change, arithmetic)
        return self._rough_runs[eps, number]

    def _probe(self, number: int) -> dict[Place, Tensor]:
        """Runs the call in float64, on arbitrary numbers that float32 holds."""
        while len(self._probes) <= number:
            self._probes.append(self._attempt(_arbitrary(len(self._probes)), nullcontext()))
        return self._probes[number]

    @cached_property
    def _probes_of_kin(self) -> list[dict[Place, Tensor]]:
        """Probes with another number, or with no size of 1. A device needs no shortcut for those."""
        refusal, arbitrary = self._refusal, _arbitrary(1)
        numbers = {each for _, each in leaves(self._inputs) if type(each) in (int, float)}
        changes = [_without_ones, *map(_with_fraction_for, sorted(numbers & {0, 1, -1, 2}))]
        probes = [
            self._attempt(lambda value, change=change: arbitrary(change(value)), nullcontext())  # type: ignore[misc]
            for change in changes
        ]
        self._refusal = refusal  # a dimension is no fraction, but that says nothing of this call
        return probes

    def _never_rounds(self, path: Place) -> bool:
        """Returns whether the result follows its inputs, and never needs more digits than they."""
        first, varies, seen = None, False, 0
        for number in range(_PROBES):
            result = self._probe(number).get(path)
            if result is None or result.dtype not in (torch.float64, torch.complex128):
                return False
            if _needs_float64(numbers := _finite_parts(result)):
                return False
            first = numbers if first is None else first
            varies = varies or not torch.equal(first, numbers)
            seen += int(numbers.count_nonzero())
            if varies and number >= 2 and seen >= 4 * _PROBES:
                break
        return varies and not any(
            _needs_float64(_finite_parts(each[path]))
            for each in self._probes_of_kin
            if path in each
        )

    def _misses_given_number(self, path: Place, exact: Tensor, differs: Tensor) -> int | None:
        """Returns an element that should be an argument's very number, as `clamp` gives it."""
        given = [each for _, each in leaves(self._inputs) if isinstance(each, float) and each]
        places = (differs & torch.isin(exact.real, exact.real.new_tensor(given))).nonzero()
        return int(places[0]) if len(places) and self._never_rounds(path) else None

    def _is_cast(self, result: Tensor) -> bool:
        source = self._floats[0] if self._floats else result
        is_other = source.dtype != result.dtype and is_inexact(result.dtype) and is_dense(source)
        is_other = is_other and source.is_complex() <= result.is_complex()
        return is_other and are_identical(source.detach().to(result.dtype), result)

    def excess(
        self, path: Place, expected: Tensor, got: Tensor, quickly: bool = False
    ) -> Excess | None:
        """Returns the worst element of `got`, if rounding cannot explain it.

        `quickly` leaves out the rough runs, so that only None is a final answer.
        """
        dtype, own, found = expected.dtype, widened(expected).flatten(), widened(got).flatten()
        differs = ~agree(own, found) if is_inexact(dtype) else (expected != got).flatten()
        if not differs.any():
            return None
        dtypes = [each.dtype for each in (expected, *self._floats) if is_inexact(each.dtype)]
        if not dtypes or self._is_cast(expected):
            return Excess(int(differs.nonzero()[0]), 0)
        eps = max(map(_eps, dtypes))
        precise = self.precise.get(path, expected)
        exact = widened(precise).flatten() if precise.shape == expected.shape else own
        if not is_inexact(dtype):
            error = _distance(found, own).clamp(min=1).where(differs, 0)
            allowed = _distance(exact, own)
            exact = own
        elif _steps_last_digit(dtype, own, exact):
            return Excess(int(differs.nonzero()[0]), 0)
        elif (index := self._misses_given_number(path, exact, differs)) is not None:
            return Excess(index, 0)
        else:
            error, allowed = _rounding_errors(dtype, eps, own, exact, found)
            error = error.where(differs, 0)
            if (differs & (exact == own)).any() and self._never_rounds(path):
                allowed = allowed.where(exact != own, 0)
        if quickly:
            return Excess(0, 0) if (error > allowed).any() else None
        return self._beyond_scatter(path, eps, exact, found, error, allowed)

    def _beyond_scatter(
        self, path: Place, eps: float, exact: Tensor, found: Tensor, error: Tensor, allowed: Tensor
    ) -> Excess | None:
        """Adds to what is `allowed` how far rough runs scatter, until that explains each error."""
        last_digits = eps * exact.abs().nan_to_num(0, 0)
        scatter, bound = torch.zeros_like(allowed), allowed
        for number in range(_ROUGH_RUNS):
            if not (error > bound).any():
                return None
            # No rounding explains a gross error. NaN or infinity may come from a kernel's steps.
            is_gross = error.nan_to_num(0, 0).max() > 64 * (bound + last_digits).max()
            is_enough = number >= 3 or number * len(exact) > _MANY_ELEMENTS
            if (is_enough and is_gross) or (number > _QUICK_RUNS and error.isinf().any()):
                break
            rough = self._rough(eps, number).get(path)
            if rough is not None and rough.numel() == len(exact):
                rough = widened(rough).flatten()
                error = error.masked_fill(agree(rough, found), 0)
                scatter = scatter.maximum(_distance(rough, exact).nan_to_num(0, 0))
                bound = allowed + _TIMES_THE_SCATTER * scatter
        if not (outside := error > bound).any():
            return None
        may_be_rounding = 0 < error.max() <= 256 * last_digits.max()
        if may_be_rounding and self._refusal and not any(self._rough_runs.values()):
            raise RuntimeError(f"the CPU cannot tell how far rounding goes: {self._refusal}")
        index = int((error / bound).nan_to_num(0).masked_fill(~outside, -1).argmax())
        return Excess(index, float(bound[index]))


def _steps_last_digit(dtype: torch.dtype, own: Tensor, exact: Tensor) -> bool:
    """Returns whether the op moves numbers by one step of whatever dtype, as `nextafter` does."""
    if dtype.is_complex:
        return False
    start = exact.to(dtype).double()
    steps = (start != own) & (start.nextafter(own) == exact)
    return bool(steps.sum() >= 4 and (steps | agree(exact, own)).all())


def _rounding_errors(
    dtype: torch.dtype, eps: float, own: Tensor, exact: Tensor, found: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each element's error, and what its size and the CPU's own error allow."""
    limits = torch.finfo(dtype)
    largest = torch.tensor(limits.max, dtype=torch.float64)
    if dtype.is_complex:
        overflowed = ~found.isfinite() & (exact.abs() > largest)
        error = _distance(found, exact).masked_fill(overflowed, 0)
        own_error = _distance(own, exact).masked_fill(exact.abs() > largest, 0)
    else:
        # A result that overflows is as near as the dtype gets to anything beyond its largest number.
        error, own_error = (
            _distance(each, exact).where(
                ~each.isinf(), (largest - exact * each.sign()).clamp(min=0).nan_to_num(torch.inf)
            )
            for each in (found, own)
        )
    ulps = _ULPS if eps < 1e-4 else _ULPS_OF_HALF_TYPES
    floor = limits.tiny * (1 if _may_flush(dtype) else 2 * limits.eps)
    size = exact.abs().nan_to_num(0, 0)
    # A formula such as log(1 + exp(x)) leaves small results the error of the larger ones.
    floor += 4 * min(eps, _eps(torch.float32)) * min(float(size.max()), 1)
    return error, ulps * eps * size + _TIMES_THE_CPUS_ERROR * own_error + floor
