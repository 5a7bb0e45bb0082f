"""Makes a patch and an upstream file of a check's example, and the manual's page of them all."""

import re
import sys

from torchgraft.patching.diff import make_diffs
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


def sides(diff):
    """The file before and after. A diff of statements goes into a test."""
    lines = diff.splitlines()
    whole = any(re.match(r".(@|def |class )", line) for line in lines)
    opening, indent = (
        ("", "") if whole else ("class TestB(TestCase):\n    def test_b(self):\n", " " * 8)
    )
    ending = "" if whole else f"{indent}pass\n"
    return [
        (
            TOP
            + opening
            + "".join(f"{indent}{line[1:]}\n" for line in lines if line[0] != other)
            + ending
        ).encode()
        for other in "+-"
    ]


def patch_of(diff):
    before, after = sides(diff)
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
        "Made from the checks' own examples by `python tests/check_examples.py`.",
    ]
    lines += ["[Review](review.md) says how to run them."]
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
