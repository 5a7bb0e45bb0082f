"""How the CPU time of adapting one file grows from 2,000 lines to 20,000. Linear is 10.

python benchmarks/adapt_growth.py
"""

import gc
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import mean, median

from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.engine import adapt_source
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.workspace.parallel import on_all_cores

MOST = 12
_HEAD = """import unittest

import numpy as np
import pytest
import torch
from torch.testing._internal.common_cuda import TEST_CUDA
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase
"""
_GATE = '@unittest.skipIf(not TEST_CUDA, "no CUDA")'
_CLASS = "class TestA(TestCase):\n"


def _methods(n: int) -> str:
    return f"""    {_GATE}
    def test_cuda_{n}(self):
        x = torch.ones({n}, device="cuda")
        self.assertTrue(x.cuda().is_cuda)

    def test_cpu_{n}(self):
        self.assertEqual(torch.ones({n}).sum(), {n})

"""


def _functions(n: int) -> str:
    return f"""def make_{n}():
    return torch.ones({n}).cuda()
{_GATE}
def test_cuda_{n}():
    assert make_{n}().sum() == {n}
def test_cpu_{n}():
    assert torch.ones({n}).sum() == {n}

"""


def _device_class(n: int) -> str:
    return f"""class Test{n}(TestCase):
    def test_a(self, device):
        torch.ones({n}).cuda()
devices = ["cuda"]
instantiate_device_type_tests(Test{n}, globals(), only_for=devices)
"""


def _ungated(n: int) -> str:
    return f"""    size_{n} = {n}
    def test_free_{n}(self):
        torch.ones(self.size_{n}).cuda()
    def test_stays_{n}(self):
        torch.cuda.CUDAGraph()
"""


def _fixtures(n: int) -> str:
    return f"""@pytest.fixture
def x_{n}():
    return torch.ones({n}).cuda()
needs_{n} = pytest.mark.skipif(not TEST_CUDA, reason="no CUDA")
@needs_{n}
def test_cuda_{n}(x_{n}):
    assert x_{n}.is_cuda
def test_cpu_{n}():
    assert (torch.ones({n}).numpy() == np.ones({n})).all()
"""


# What opens the file, and the part that is repeated.
SHAPES: dict[str, tuple[str, Callable[[int], str]]] = {
    "tests in one class": (_CLASS, _methods),
    "classes": ("", lambda n: f"class Test{n}(TestCase):\n{_methods(n)}"),
    "functions": ("", _functions),
    "fixtures and marks": ("", _fixtures),
    "device-generic classes": ("", _device_class),
    "tests behind one gate": (f"{_GATE}\n{_CLASS}", _ungated),
    "lines in one test": (f"{_GATE}\ndef test_a():\n", lambda n: f"    torch.ones({n}).cuda()\n"),
}


FLAGS = {
    "": FileSettings(),
    ", --move": FileSettings(moved=("",)),
    ", --keep-cpu": FileSettings(moved=("",), keeps_cpu=True),
}


def source(shape: str, lines: int) -> bytes:
    opening, part = SHAPES[shape]
    parts = map(part, range(lines // part(0).count("\n")))
    return (_HEAD + opening + "".join(parts)).encode()


def cpu_seconds(content: bytes, settings: FileSettings) -> float:
    work = partial(adapt_source, "test/test_a.py", settings=settings, rules=all_rules())
    gc.collect()
    start = time.process_time()
    (adapted,) = on_all_cores(work, [content])  # as `adapt` runs it
    if not adapted.freed:
        sys.exit(f"nothing was freed. {adapted.error}")
    return time.process_time() - start


def one_round(small: bytes, large: bytes, settings: FileSettings) -> tuple[float, float]:
    """Both sides take about as long, since a shared machine's speed changes by the second."""
    return mean(cpu_seconds(small, settings) for _ in range(10)), cpu_seconds(large, settings)


def main() -> None:
    ratios = []
    for shape in SHAPES:
        files = (source(shape, 2_000), source(shape, 20_000))
        for flag, settings in FLAGS.items():
            rounds = [one_round(*files, settings) for _ in range(3)]
            small, large = map(median, zip(*rounds, strict=True))
            ratios.append(large / small)
            print(
                f"{shape}{flag}: {large / small:.1f} ({small:.2f} s and {large:.2f} s)", flush=True
            )
    if max(ratios) > MOST:
        sys.exit(f"A ratio is above {MOST}.")


if __name__ == "__main__":
    main()
