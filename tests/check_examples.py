"""Makes a patch and an upstream file of a check's example, and the manual's page of them all."""

import re
import sys

from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.review.check import Check, Flags
from torchgraft.review.engine import check_modules

PATH = "test/test_x.py"
TOP = """\
import unittest

import torch
import torch_npu
from helpers import Model, TestA, TestCase, device, device_type, dtype, make_fx, run, f, x, y
from torch import nn
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.triton_utils import requires_cuda


"""


def for_device(text, device):
    """An example, which is written for the NPU, as it would be for another device."""
    swapped = device[0] + device[2] + device[1]
    for word, other in (("npu", device), ("NPU", device.upper()), ("nup", swapped)):
        text = re.sub(rf"(?<![a-zA-Z]){word}", other, text)
    return text


def sides(diff, device="npu"):
    """The file before and after. A diff of statements goes into a test."""
    lines = for_device(diff, device).splitlines()
    whole = any(re.match(r".(@|def |class )", line) for line in lines)
    opening, indent = (
        ("", "") if whole else ("class TestB(TestCase):\n    def test_b(self):\n", " " * 8)
    )
    ending = "" if whole else f"{indent}pass\n"
    return [
        (
            for_device(TOP, device)
            + opening
            + "".join(f"{indent}{line[1:]}\n" for line in lines if line[0] != other)
            + ending
        ).encode()
        for other in "+-"
    ]


def patch_of(diff, device="npu"):
    before, after = sides(diff, device)
    return before, make_diffs({PATH: (before, after)})[PATH]


def examples():
    for module in check_modules():
        yield (
            next(each for each in vars(module).values() if isinstance(each, Check)),
            module.EXAMPLES,
        )


def manual():
    lines = [
        "# Checks",
        "",
        "This page lists what [`torchgraft review`](review.md) looks for. In each example, `-` marks a",
        "line that the patch removes and `+` a line that it adds. The examples are written for `npu`.",
        "Every other backend is checked in the same way, under its own names.",
        "",
        "The page is generated from the checks by `python tests/check_examples.py > docs/checks.md`.",
    ]
    for check, cases in examples():
        lines += ["", f"## {check.name}", "", check.explanation]
        for case in cases:
            verdict = (
                f"Reported, as {case.severity}:" if isinstance(case, Flags) else "Not reported:"
            )
            lines += ["", verdict, "", "```diff", case.diff, "```"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.write(manual())
