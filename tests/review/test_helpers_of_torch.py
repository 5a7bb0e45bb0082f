"""Review asks the release's own helpers what a name does, whatever the name is."""

import pytest

from support import write
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.review.engine import review_input
from torchgraft.review.inputs import Input

PATH = "test/test_x.py"
HELPER = """
import functools, sys, unittest
import torch
from torch.testing._internal.common_utils import LazyVal, TestCase

IS_BIG = LazyVal(lambda: torch.cuda.is_available() and torch.cuda.get_device_capability() > (8, 0))
IS_ANY = torch.accelerator.is_available()
needs_a_card = unittest.skipUnless(IS_BIG, "small")
needs_a_card_later = functools.partial(unittest.skipIf, not IS_BIG, "small")
# The usual name, which this release has opened.
requires_cuda = unittest.skipUnless(IS_ANY, "absent")

def with_cards(count):
    def decorate(test):
        @functools.wraps(test)
        def wrapper(*args, **kwargs):
            if torch.cuda.device_count() >= count:
                return test(*args, **kwargs)
            sys.exit(75)
        return wrapper
    return decorate

class unless:
    def __init__(self, flag):
        self.flag = flag

    def __call__(self, test):
        def wrapper(case, *args, **kwargs):
            if not self.flag:
                raise unittest.SkipTest("no")
            return test(case, *args, **kwargs)
        return wrapper

def wait():
    torch.cuda.synchronize()

def best():
    return "cuda" if torch.cuda.is_available() else "cpu"

class Base(TestCase):
    @property
    def device_type(self):
        return best()
"""
TEST = """
import unittest
import torch
import torch_npu
from torch.testing._internal import shop
from torch.testing._internal.shop import IS_BIG, requires_cuda

class TestA(shop.Base):
    {gate}
    def test_a(self):
        x = torch.ones(2, device={device})
        {line}
        self.assertEqual(x.sum(), 2)
"""


def said(tmp_path, gate="", line="pass", device='"npu"'):
    sides = (TEST.format(gate=gate, line=line, device=each).encode() for each in ('"cuda"', device))
    before, after = sides
    upstream = write(tmp_path, {PATH: before, "torch/testing/_internal/shop.py": HELPER})
    given = Input("x.patch", make_diffs({PATH: (before, after)})[PATH])
    return [f.message for f in review_input(given, upstream).findings if f.reaches("medium")]


@pytest.mark.parametrize(
    "gate",
    [
        "@shop.needs_a_card",
        "@shop.needs_a_card_later()",
        "@shop.with_cards(2)",
        "@shop.unless(IS_BIG)",
        '@unittest.skipIf(not IS_BIG, "small")',
    ],
)
def test_a_gate_that_no_list_knows_still_skips(tmp_path, gate):
    [message] = said(tmp_path, gate)
    assert "still skips it on the NPU" in message


@pytest.mark.parametrize("gate", ["@shop.unless(shop.IS_ANY)", "@requires_cuda", ""])
def test_a_gate_that_lets_the_device_pass_is_right_under_any_name(tmp_path, gate):
    assert said(tmp_path, gate) == []


def test_a_helper_that_needs_cuda_is_followed(tmp_path):
    [message] = said(tmp_path, line="shop.wait()")
    assert "`shop.wait()` needs CUDA" in message


@pytest.mark.parametrize("device", ["shop.best()", "self.device_type"])
def test_a_device_that_a_helper_chooses_is_the_cpu(tmp_path, device):
    assert any("stay on the CPU" in each for each in said(tmp_path, device=device))
