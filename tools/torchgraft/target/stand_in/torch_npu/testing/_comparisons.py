"""The verdicts of the vendor's assertions. Each function returns what differs, or None."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch

from .common_utils import is_iterable

# Complex numbers, among others, are refused.
_COMPARABLE = "bool uint8 uint16 int8 int16 int32 int64 float16 float32 float64"


def _first(problems: Iterable[str | None]) -> str | None:
    return next(filter(None, problems), None)


def _unequal(x: Any, y: Any) -> str | None:
    return None if x == y else f"{x!r} != {y!r}"


@dataclass(frozen=True)
class AbsoluteComparison:
    """The comparison of `assertEqual`. It has no relative tolerance, and refuses infinities."""

    tolerance: float
    allow_inf: bool
    exact_dtype: bool

    def difference(self, x: Any, y: Any) -> str | None:
        if isinstance(x, Number) or isinstance(y, Number):
            return self._of_numbers(*(v.item() if torch.is_tensor(v) else v for v in (x, y)))
        if torch.is_tensor(x) and torch.is_tensor(y):
            return self._of_tensors(x.detach().cpu(), y.detach().cpu())
        if isinstance(x, dict) and isinstance(y, dict):
            if isinstance(x, OrderedDict) and isinstance(y, OrderedDict):
                return self.difference(x.items(), y.items())
            return _unequal(set(x), set(y)) or _first(self.difference(x[k], y[k]) for k in x)
        whole = any(isinstance(x, kind) and isinstance(y, kind) for kind in ((str, bytes), set))
        if whole or not (is_iterable(x) and is_iterable(y)):
            return _unequal(x, y)
        if len(x) != len(y):
            return f"the lengths differ: {len(x)} != {len(y)}"
        return _first(map(self.difference, x, y))

    def _of_numbers(self, x: Any, y: Any) -> str | None:
        if math.inf in (abs(x), abs(y)):
            return _unequal(x, y) if self.allow_inf else f"{x} or {y} is not finite"
        return self._too_far(abs(x - y))

    def _too_far(self, gap: float) -> str | None:
        return (
            None if gap <= self.tolerance else f"{gap} not less than or equal to {self.tolerance}"
        )

    def _of_tensors(self, x: torch.Tensor, y: torch.Tensor) -> str | None:
        if problem := _unequal(*((t.shape, t.is_sparse, t.is_quantized) for t in (x, y))):
            return problem
        if x.is_sparse:
            return self.difference(
                *((t.indices(), t.values()) for t in (x.coalesce(), y.coalesce()))
            )
        if x.is_quantized:
            return self.difference(*map(_quantized_parts, (x, y)))
        if self.exact_dtype and x.dtype != y.dtype:
            return _unequal(x.dtype, y.dtype)
        if x.dtype in (torch.float16, torch.bfloat16):
            x = x.float()
        return self._of_values(x, y.to(x.dtype))

    def _of_values(self, x: torch.Tensor, y: torch.Tensor) -> str | None:
        if x.dtype == torch.bool:
            x, y = x.int(), y.int()
        excused = x.isnan() & y.isnan()
        if self.allow_inf:
            excused |= x.isinf() & y.isinf() & (x == y)
        gaps = (x - y)[~excused].abs()
        return self._too_far(gaps.max().item()) if gaps.numel() else None


def _quantized_parts(tensor: torch.Tensor) -> tuple[Any, ...]:
    if tensor.qscheme() == torch.per_tensor_affine:
        scaling: tuple[Any, ...] = (tensor.q_scale(), tensor.q_zero_point())
    else:
        scales, zeros = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        scaling = (scales, zeros, tensor.q_per_channel_axis())
    return tensor.dtype, tensor.qscheme(), scaling, tensor.int_repr().int()


@dataclass(frozen=True)
class RelativeComparison:
    """The comparison of `assertRtolEqual`. A tolerance is also the share of elements that may miss it."""

    tolerance: float
    half_tolerance: float
    convert_dtype: bool

    def difference(self, x: Any, y: Any) -> str | None:
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            return _first(map(self.difference, x, y))
        if isinstance(x, Sequence) and torch.is_tensor(y):
            x = y.new_tensor(x)
        if isinstance(y, Sequence) and torch.is_tensor(x):
            y = x.new_tensor(y)
        if torch.is_tensor(x) and torch.is_tensor(y):
            return self._of_tensors(x.detach().cpu(), y.detach().cpu())
        if isinstance(x, Number) and isinstance(y, Number):
            x, y = np.array(x), np.array(y)
        return self._of_arrays(x, y)

    def _of_tensors(self, x: torch.Tensor, y: torch.Tensor) -> str | None:
        if self.convert_dtype:
            x = x.to(y.dtype)
        if not x.dtype == y.dtype == torch.bfloat16:
            return self._of_arrays(x.numpy(), y.numpy())
        if x.shape != y.shape:
            return f"shape error: {tuple(x.shape)} and {tuple(y.shape)}"
        close = torch.allclose(x, y, rtol=self.half_tolerance, atol=self.half_tolerance)
        return None if close else "result error: the values differ"

    def _of_arrays(self, x: Any, y: Any) -> str | None:
        if x.shape != y.shape:
            return f"shape error: {tuple(x.shape)} and {tuple(y.shape)}"
        if str(x.dtype) != str(y.dtype):  # as for a tensor and an array
            return f"dtype error: {x.dtype} and {y.dtype}"
        if str(x.dtype) not in _COMPARABLE.split():
            return f"dtype error: {x.dtype} cannot be compared"
        if x.dtype == bool:
            return None if np.array_equal(x, y) else "result error: the values differ"
        if not np.array_equal(np.isnan(x), np.isnan(y)):
            return "result error: NaN in different places"
        if x.ndim == 0 and np.isnan(x):
            return "result error: a single NaN cannot be compared"
        tolerance = self.half_tolerance if x.dtype == np.float16 else self.tolerance
        a, b = (np.asarray(side)[~np.isnan(x)] for side in (x, y))
        with np.errstate(all="ignore"):
            gap = np.abs(b - a)
            relative = np.where(gap == 0, 0, gap / np.maximum(np.abs(a), np.abs(b)))
        far = min(np.count_nonzero(~(measure <= tolerance)) for measure in (gap, relative))
        if far <= x.size * tolerance:
            return None
        return f"result error: {far} of {x.size} elements differ by more than {tolerance}"
