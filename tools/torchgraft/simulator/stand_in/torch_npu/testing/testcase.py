"""The vendor's base class for tests, on top of upstream's."""

from __future__ import annotations

from typing import Any

import torch
from torch.testing._internal import common_utils

run_tests = common_utils.run_tests

_HALF_PRECISION = (torch.float16, torch.bfloat16)


class TestCase(common_utils.TestCase):
    exact_dtype = False

    def assertEqual(
        self, x: Any, y: Any, prec: Any = None, message: str = "", **options: Any
    ) -> None:
        """`prec` is an absolute tolerance. A text in its place is the message."""
        if isinstance(prec, str):
            prec, message = None, prec
        options.pop("allow_inf", None)
        if prec is not None:
            options.update(atol=prec, rtol=0)
        options.setdefault("msg", message or None)
        options.setdefault("exact_dtype", self.exact_dtype)
        super().assertEqual(x, y, **options)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Floats may differ by `prec`, absolutely or relatively, but for a share `prec` of them."""
        if isinstance(x, (list, tuple)) and isinstance(y, (list, tuple)):
            super().assertEqual(len(x), len(y), message)
            for one, other in zip(x, y, strict=True):
                self.assertRtolEqual(one, other, prec, prec16, auto_trans_dtype, message)
            return
        if isinstance(x, (list, tuple)):
            x, y = y, x
        left = torch.as_tensor(x).detach().cpu()
        dtype = left.dtype if isinstance(y, (list, tuple)) or auto_trans_dtype else None
        right = torch.as_tensor(y, dtype=dtype).detach().cpu()
        problem = _difference(left, right, prec16 if left.dtype in _HALF_PRECISION else prec)
        if problem:
            self.fail(f"{message}: {problem}" if message else problem)


def _difference(left: torch.Tensor, right: torch.Tensor, tolerance: float) -> str | None:
    if left.shape != right.shape:
        return f"shape error: {tuple(left.shape)} and {tuple(right.shape)}"
    if left.dtype != right.dtype:
        return f"dtype error: {left.dtype} and {right.dtype}"
    if not (left.is_floating_point() or left.is_complex()):
        return None if torch.equal(left, right) else "result error: the values differ"
    if not torch.equal(left.isnan(), right.isnan()):
        return "result error: NaN in different places"
    unequal = (left != right) & ~left.isnan()
    a, b = (side[unequal].to(torch.complex128) for side in (left, right))
    gap = (a - b).abs()
    far_absolutely = ~(gap <= tolerance)
    far_relatively = ~(gap / torch.maximum(a.abs(), b.abs()) <= tolerance)
    far = int(min(far_absolutely.sum(), far_relatively.sum()))
    if far <= left.numel() * tolerance:
        return None
    return f"result error: {far} of {left.numel()} elements differ by more than {tolerance}"
