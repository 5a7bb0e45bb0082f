"""The vendor's base class for tests. It is not upstream's, and has none of that one's helpers."""

import os
import random
import unittest
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import expecttest
import torch

from ._comparisons import AbsoluteComparison, RelativeComparison
from .common_utils import set_npu_device


def run_tests() -> None:
    unittest.main()


def _warnings_of(call: Callable[[], object]) -> list[warnings.WarningMessage]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return caught


class TestCase(expecttest.TestCase):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        random.seed(seed)
        torch.manual_seed(seed)

    def _fail_on(self, problem: str | None, message: str | None) -> None:
        if problem:
            self.fail(f"{problem} : {message}" if message else problem)

    def _tolerance_and_message(self, prec: Any, message: str | None) -> tuple[float, str | None]:
        if isinstance(prec, str) and not message:
            return self.precision, prec
        return self.precision if prec is None else prec, message

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: Any = None,
        message: str | None = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Compares within `prec`, an absolute tolerance. A text in its place is the message."""
        tolerance, message = self._tolerance_and_message(prec, message)
        exact = self.exact_dtype if exact_dtype is None else exact_dtype
        self._fail_on(AbsoluteComparison(tolerance, allow_inf, exact).difference(x, y), message)

    def assertAlmostEqual(
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool = False,
    ) -> None:
        self.assertEqual(x, y, 10**-places if places else delta, msg, allow_inf)

    def assertNotEqual(self, x: Any, y: Any, prec: Any = None, message: str | None = "") -> None:
        tolerance, message = self._tolerance_and_message(prec, message)
        if torch.is_tensor(x) and torch.is_tensor(y):
            self.assertGreater(x.numel(), 0)
            for each in (x, y):
                self.assertFalse(each.is_sparse or each.is_quantized, "it takes dense tensors only")
            if not AbsoluteComparison(tolerance, True, False).difference(x, y):
                self._fail_on(f"the tensors differ by no more than {tolerance}", message)
        else:
            super().assertNotEqual(x, y, message)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        self._fail_on(RelativeComparison(prec, prec16, auto_trans_dtype).difference(x, y), message)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        self.assertTrue(any(each is obj for each in iterable), "the object is not among them")

    def assertWarns(self, call_fn: Callable[[], object], msg: str = "") -> None:
        """Asserts that a function warns. Unlike unittest's, it is no context manager."""
        self.assertTrue(_warnings_of(call_fn), msg)

    def assertNotWarn(self, call_fn: Callable[[], object], msg: str = "") -> None:
        self.assertFalse(_warnings_of(call_fn), msg)
