"""Computes a call as another sound device might: with each step rounded a little differently.

It works on float64 tensors. How far its results scatter is how far rounding can move each element.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from .inputs import is_dense_float, rebuilt, tensors_in

# Kernels for the half types work in float32 inside.
_WORKING_EPS = 2.0**-23
# An elementwise kernel may lose digits of its argument, but sin(1e9) must still be right.
_LARGEST_ROUNDED_ARGUMENT = 64
# IEEE 754 makes these exact where the dtype holds the result. Devices often divide by a reciprocal.
_CORRECTLY_ROUNDED = ("add", "sub", "rsub", "mul")


class Watching(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds


def _only_selects(results: list[Tensor], others: list[Tensor], sizes: Tensor) -> bool:
    """Returns whether each element that changed has the size of an input's, as in `gather`."""
    changed = [
        other[other.isfinite() & (other != result)].abs().double()
        for result, other in zip(results, others, strict=True)
        if is_dense_float(result)
    ]
    return all(
        torch.isin(each[:64], sizes).all() and torch.isin(each, sizes).all() for each in changed
    )


def _is_pointwise(op: Any) -> bool:
    """torch does not tag the gradients of most activations. They take no sizes or dimensions."""
    types = {str(each.type) for each in op._schema.arguments}
    is_plain = types <= {"Tensor", "number", "bool", "str"}
    return torch.Tag.pointwise in op.tags or (is_plain and "_backward" in op.name())


def _terms(inputs: list[Tensor], result: Tensor) -> int:
    """Estimates how many terms are added up for one element of the result."""
    shares = [each.numel() // max(result.numel(), 1) for each in inputs]
    filters = [each[0].numel() for each in inputs[1:] if each.dim() > 2 and len(each)]
    return int(max(1, *shares, *filters, *(size for each in inputs for size in each.shape)))


class RoughArithmetic(Watching):
    """With `decomposes`, it also splits kernels into their steps, which is far slower."""

    def __init__(self, eps: float, seed: int, decomposes: bool) -> None:
        super().__init__()
        # Decompositions import it. That fails halfway under a mode or inside an op, but no new thread is.
        if decomposes and "torch._dynamo" not in sys.modules:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(__import__, "torch._dynamo").result()
        self._eps, self._working_eps = eps, min(eps, _WORKING_EPS)
        self._decomposes = decomposes
        self._generator = torch.Generator().manual_seed(seed)

    def _noise(self, like: Tensor) -> Tensor:
        return torch.empty(like.shape, dtype=like.dtype).uniform_(-1, 1, generator=self._generator)

    def _rounded(self, tensor: Tensor) -> Tensor:
        """Rounds to a neighbour that the dtype holds. What it holds already stays as it is."""
        if tensor.is_complex():
            return torch.complex(self._rounded(tensor.real), self._rounded(tensor.imag))
        step = self._eps * torch.exp2(torch.frexp(tensor.double()).exponent.double() - 1)
        steps = tensor / step
        moved = (steps + self._noise(steps)).round() * step
        return tensor.where((steps == steps.round()) | ~moved.isfinite(), moved.to(tensor.dtype))

    def _shaken(self, value: Any, terms: int | None) -> Any:
        """Copies a tensor, with the errors of rounding inside a kernel that adds up so many terms."""
        if not is_dense_float(value):
            return value.clone() if isinstance(value, Tensor) else value
        size = value.abs().nan_to_num(0, 0)
        if terms is None:
            size = 2 * self._working_eps * size.clamp(max=_LARGEST_ROUNDED_ARGUMENT)
        else:
            # A half type may round the terms, but must not lose their spread beside a large mean.
            spread = 3 * size.std() if size.numel() > 1 else torch.inf
            inside = self._working_eps * (2 + terms**0.5 / 2) * size
            size = inside.maximum(self._eps / 2 * size.clamp(max=spread))
        return value + size * self._noise(value)

    def _step(self, op: Any, arguments: Any, keywords: Any) -> Any:
        """Runs one kernel, and again on shaken inputs. Its results become those of the second run."""
        before = rebuilt(
            (arguments, keywords), lambda each: each.clone() if torch.is_tensor(each) else each
        )
        inputs = list(filter(is_dense_float, tensors_in(before)))
        returned = op(*arguments, **keywords)
        results = tensors_in(arguments[:1] if returned is None else returned)
        floats = list(filter(is_dense_float, results))
        if not floats:
            return returned
        is_elementwise = _is_pointwise(op) or (
            op.namespace == "prims" and all(each.shape == floats[0].shape for each in inputs)
        )
        is_elementwise = is_elementwise and "fft" not in op.name()
        terms = None if is_elementwise or not inputs else _terms(inputs, floats[0])
        shaken = rebuilt(before, lambda each: self._shaken(each, terms))
        sources = filter(is_dense_float, [torch.zeros(1), *tensors_in(shaken)])
        sizes = torch.cat([each.abs().double().flatten() for each in sources])
        with suppress(RuntimeError):  # as when a shaken matrix is singular
            again = op(*shaken[0], **shaken[1])
            others = tensors_in(shaken[0][:1] if again is None else again)
            if not (inputs and _only_selects(results, others, sizes)):
                for result, other in zip(results, others, strict=True):
                    result.copy_(self._rough(op, result, other, terms))
        return returned

    def _rough(self, op: Any, result: Tensor, other: Tensor, terms: int | None) -> Tensor:
        if not is_dense_float(result):
            return other
        if terms is None:
            is_exact = op.overloadpacket.__name__.rstrip("_") in _CORRECTLY_ROUNDED
            is_held = self._rounded(result) == result
            stays = is_held & (is_exact | ~torch.isclose(other, result, 1e-3, 0))
            # An input that lies on a step, as 3 does for `floor`, is on the same side everywhere.
            other = result.where(stays | ~torch.isclose(other, result, 1e-3, 1e-3), other)
        else:
            # A transform or a solver spreads its error over all elements, also the small ones.
            typical = other[other.isfinite() & (other != 0)].abs().median().nan_to_num(0)
            other = self._shaken(other, terms) + self._eps / 2 * typical * self._noise(other)
        return self._rounded(other.where(other.isfinite() & result.isfinite(), result))

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if op.is_view or op is torch.ops.aten.copy_.default or torch.Tag.inplace_view in op.tags:
            return op(*arguments, **keywords)
        if self._decomposes and op in decomposition_table and any(map(is_dense_float, arguments)):
            outer = self._eps
            self._eps = outer if _is_pointwise(op) else self._working_eps
            try:
                # A decomposition need not take every call that its kernel takes.
                with suppress(Exception), self:
                    found = decomposition_table[op](*arguments, **keywords)
                    if found is not NotImplemented:
                        return found
            finally:
                self._eps = outer
        return self._step(op, arguments, keywords)
