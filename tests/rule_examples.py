"""Runs a rule's examples inside a small file, and writes the manual's page from them."""

import re
import sys
from textwrap import dedent, indent

from torchgraft.adapt.catalogue import all_rules, rule_modules
from torchgraft.adapt.engine import adapt_source
from torchgraft.adapt.rule import Rewrites, Rule
from torchgraft.adapt.stage import FileSettings

IMPORTS = """\
import unittest

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.testing._internal.common_cuda import SM80OrLater, TEST_CUDA, TEST_MULTIGPU
from torch.testing._internal.common_device_type import onlyCUDA, skipCUDAIfRocm
from torch.testing._internal.triton_utils import requires_cuda
"""
_BODY = "# The tests.\n"


def adapted(code, **settings):
    """The result, and the code below the imports and definitions that adapt sees to."""
    source = f"{IMPORTS}\n\n{_BODY}{dedent(code).strip()}\n"
    settings = FileSettings(**{"version": (2, 8), **settings})
    result = adapt_source("test/test_x.py", source.encode(), settings, all_rules())
    assert not result.error
    if result.content:
        again = adapt_source("test/test_x.py", result.content, settings, all_rules())
        assert again.content is None, again.content.decode()
    return result, (result.content or source.encode()).decode().partition(_BODY)[2]


def as_file(code):
    if re.match("@|def |class ", code):
        return code + "\n"
    return f"class TestA(TestCase):\n    def test_a(self):\n{indent(code, ' ' * 8)}\n"


def examples():
    for module in rule_modules():
        rules = [each for each in vars(module).values() if isinstance(each, Rule)]
        yield (
            next(each for each in rules if each.look.__module__ == module.__name__),
            module.EXAMPLES,
        )


def manual():
    lines = ["# Rules", "", "Made from the rules' own examples by `python tests/rule_examples.py`."]
    lines += ["[Adapting](adapting.md) says how a test is judged, and how to add a rule."]
    for rule, cases in sorted(examples(), key=lambda pair: (pair[0].moves, pair[0].name)):
        lines += ["", f"## {rule.name}", "", rule.explanation, "", "```diff"]
        for case in cases:
            if isinstance(case, Rewrites):
                before, after = case.before.splitlines(), case.after.splitlines()
                pairs = zip(before, after, strict=True)
                lines += [
                    x for a, b in pairs for x in ([f" {a}"] if a == b else [f"-{a}", f"+{b}"])
                ]
            else:
                lines += [" # stays", *(f" {line}" for line in case.code.splitlines())]
            lines.append("")
        lines[-1] = "```"
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.write(manual())
