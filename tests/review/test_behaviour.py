from textwrap import dedent

import pytest

from support import as_json, sandbox_flags, write
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.report.findings import Finding, Severity
from torchgraft.review.engine import review_input
from torchgraft.review.grouping import grouped
from torchgraft.review.inputs import Input

PATH = "test/test_x.py"
TOP = """
import subprocess, sys, unittest
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests, onlyCUDA
from torch.testing._internal.common_utils import TestCase, run_tests

device_type = getattr(torch.accelerator.current_accelerator(check_available=True), "type", "cpu")
"""
CUDA_GATE = 'not torch.cuda.is_available(), "absent"'
ANY_GATE = 'not torch.accelerator.is_available(), "absent"'


def patch(source):
    """`source` has both versions: <<before|after>>."""
    sides = []
    for side in (0, 1):
        first, *rest = (TOP + dedent(source)).split("<<")
        parts = (part.split(">>", 1) for part in rest)
        sides.append(
            (first + "".join(pair.split("|")[side] + tail for pair, tail in parts)).encode()
        )
    return *sides, make_diffs({PATH: tuple(sides)})[PATH]


def gated(body, members=""):
    lines = "".join(f"        {line}\n" for line in dedent(body).strip().splitlines())
    own = "".join(f"    {line}\n" for line in dedent(members).strip().splitlines())
    gate = f"@unittest.skipIf(<<{CUDA_GATE}|{ANY_GATE}>>)"
    return f"class TestA(TestCase):\n{own}    {gate}\n    def test_a(self):\n{lines}"


def found(tmp_path, source, files=None):
    before, _, diff = patch(source)
    upstream = write(tmp_path, {PATH: before} | (files or {}))
    return [
        f for f in review_input(Input("x.patch", diff), upstream).findings if f.reaches("medium")
    ]


ON = '<<"cuda"|device_type>>'
MADE = f"torch.ones(2, device={ON})"
MISTAKES = {
    "property": (
        gated(
            "self.assertTrue(self.where<<.type|>> == device_type)",
            f"@property\ndef where(self):\n    return torch.device({ON}, 0)",
        ),
        "never match",
    ),
    "setUp": (
        gated(f"{MADE} + self.w", "def setUp(self):\n    self.w = torch.ones(2).cuda()"),
        "needs CUDA",
    ),
    "default": (
        gated(f"{MADE}\nself.make()", 'def make(self, on="cuda"):\n    torch.ones(1, device=on)'),
        "needs CUDA",
    ),
    "unknown index": (
        gated(f'{MADE}\nfor n in range(2):\n    torch.ones(1).to(f"cuda:{{n}}")'),
        "needs CUDA",
    ),
    "placeholder": (gated('torch.ones(1, device=<<"cuda"|"privateuse1">>)'), "needs a device"),
    "setter as getter": (
        gated("<<torch.cuda.current_device|torch.accelerator.set_device_index>>()"),
        "needs an index",
    ),
    "gate on a new device test": (
        "from torch.testing._internal.common_cuda import SM70OrLater\nclass TestA(TestCase):\n"
        '    @unittest.skipIf(not SM70OrLater, "old")\n    def test_a(self<<|, device>>):\n'
        '        torch.ones(1, device=<<"cuda"|device>>)\n'
        "<<|instantiate_device_type_tests(TestA, globals(), allow_xpu=True)\n>>",
        "still skips",
    ),
    "index twice": (
        gated(f'card = {ON} + ":0"\ntorch.ones(1, device=<<card|card + ":0">>)'),
        '"npu:0:0"',
    ),
    "other card": (
        gated(f"torch.nn.Linear(2, 2).to(torch.device({ON}, 1))({MADE}<<.cuda(1)|>>)"),
        "mixes",
    ),
    "script": (
        gated('subprocess.run([sys.executable, "-c", "torch.ones(1).cuda()"])'),
        "needs CUDA",
    ),
    "kernel": (gated(f'torch.library.impl("a::b", "CUDA")\n{MADE}'), "kernel"),
    "text": (
        gated(f'with self.assertRaisesRegex(TypeError, "cuda:0"):\n    {MADE}.numpy()'),
        "expects the text",
    ),
    "or": (gated(f'if <<True|device_type == "cuda" or "hpu">>:\n    {MADE}'), "always true"),
    "guessed name": (gated("<<torch.cuda|torch.accelerator>>.set_device(0)"), "does not have"),
    "no accelerator": (
        "kind = <<'cuda'|torch.accelerator.current_accelerator(True).type>>",
        "has none",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_device_is_followed_to_its_mistake(tmp_path, name):
    source, words = MISTAKES[name]
    assert [words in each.message for each in found(tmp_path, source)] == [True]


@pytest.mark.parametrize(
    "body",
    [
        f'x = torch.ones(2, device={ON})\nif x.device.type == "cuda":\n    torch.cuda.synchronize()',
        f"x = torch.ones(2, device={ON})\nwith self.assertRaises(RuntimeError):\n    x + torch.ones(2)",
        f"x = torch.ones(2, device={ON}) * torch.tensor(2.0)\nx + unknown()",
        f"with torch.random.fork_rng():\n    torch.manual_seed(0)\n    torch.rand(2, device={ON})",
    ],
)
def test_what_is_not_certain_is_not_reported(tmp_path, body):
    assert found(tmp_path, "from helpers import unknown\n" + gated(body)) == []


@pytest.mark.parametrize("gate", ["", "if <<GPU_TYPE|device_type>> == 'xpu': self.skipTest('no')"])
def test_what_raised_without_an_accelerator_before_is_no_new_mistake(tmp_path, gate):
    call = gate + "\n        <<torch.cuda|torch.get_device_module()>>.reset_peak_memory_stats()"
    assert (
        found(
            tmp_path,
            f"from a import GPU_TYPE\nclass TestA(TestCase):\n    def test_a(self):\n        {call}",
        )
        == []
    )


def test_a_base_class_is_followed_into_its_file(tmp_path):
    base = 'import torch\nclass Base:\n    def make(self):\n        return torch.ones(2, device="cuda")'
    source = "from base import Base\n" + gated(f"torch.ones(2, device={ON}) + self.make()")
    (finding,) = found(
        tmp_path, source.replace("(TestCase)", "(Base, TestCase)"), {"test/base.py": base}
    )
    assert finding.message.startswith("`self.make()` needs CUDA")


def test_a_whole_file_is_held_to_the_same_standard():
    _, after, _ = patch(gated(f"torch.ones(2, device={ON}).cuda()"))
    checks = [each.check for each in review_input(Input("test_x.py", after)).findings]
    assert "fails-on-device" in checks


def test_one_cause_is_one_finding_and_no_message_stands_too_often():
    def finding(number, code):
        return Finding("a", Severity.HIGH, f"{number}.py", 1, None, None, None, "m", "t", code=code)

    (pasted,) = grouped([finding(n, "same") for n in range(40)])
    assert [place["path"] for place in pasted.also] == [f"{n}.py" for n in range(1, 40)]
    assert [len(f.also) for f in grouped([finding(n, str(n)) for n in range(40)])] == [0] * 29 + [
        10
    ]
    assert len(grouped([finding(n, "same") for n in range(2)])) == 2


RUN = f"""
import os

class TestA(TestCase):
    @unittest.skipIf(<<{CUDA_GATE}|{ANY_GATE}>>)
    def test_confirmed(self):
        torch.ones(2, device={ON}) + torch.ones(2)

    @unittest.skipIf(<<{CUDA_GATE}|{ANY_GATE}>>)
    def test_hidden(self):
        eval("torch.ones(2).cuda()".lower())

    def test_withdrawn(self):
        torch.Tensor.__xor__ = lambda one, other: one
        torch.ones(2, device=<<"cpu"|device_type>>) ^ torch.ones(2)

    def test_fewer(self):
        for _ in "a" * <<3|int("1")>>:
            self.assertNotIn("GITHUB_TOKEN", os.environ)
"""


def test_a_run_confirms_withdraws_and_adds_findings(tmp_path, python):
    before, _, diff = patch(RUN)
    write(tmp_path, {f"up/{PATH}": before, "x.patch": diff})
    flags = ("x.patch", "--upstream", "up", "--run", "--python", python, *sandbox_flags())
    review = as_json("review", *flags, cwd=tmp_path, status=1, env={"GITHUB_TOKEN": "secret"})
    assert {f["test"]: (f["check"], f["confirmed"]) for f in review["findings"]} == {
        "TestA.test_confirmed": ("fails-on-device", True),
        "TestA.test_hidden": ("test-fails", True),
        "TestA.test_fewer": ("test-asserts-less", True),
    }
    assert review["notes"][0].endswith("withdrew: 1.")
