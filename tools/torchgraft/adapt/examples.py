"""Tries a rule on a few lines of code, inside a small test file."""

import re
from collections.abc import Sequence
from textwrap import dedent, indent
from typing import Any

from torchgraft.adapt.catalogue import with_built_in_rules
from torchgraft.adapt.engine import Adapted, adapt_source
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.rule import Keeps, Rewrites, Rule
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.workspace.releases import version_of

_PATH = "test/test_example.py"
_IMPORTS = """\
import unittest

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.testing._internal.common_cuda import PLATFORM_SUPPORTS_FP8, SM80OrLater, TEST_CUDA, TEST_MULTIGPU
from torch.testing._internal.common_device_type import get_all_device_types, onlyCUDA, skipCUDAIfRocm
from torch.testing._internal.common_distributed import at_least_x_gpu
from torch.testing._internal.common_utils import requires_cuda
from torch.testing._internal.inductor_utils import GPU_TYPE, HAS_GPU, requires_gpu
"""
_TESTS_START = "# The tests.\n"
_TEST = "class TestA(TestCase):\n    def test_a(self):\n"
_DEFINITION = re.compile("@|def |class ")


def adapt_definitions(code: str, rules: Sequence[Rule], **settings: Any) -> tuple[Adapted, str]:
    """Returns the result, and the adapted code without the imports and definitions above it."""
    source = f"{_IMPORTS}\n\n{_TESTS_START}{dedent(code).strip()}\n".encode()
    chosen = FileSettings(**settings)
    result = adapt_source(_PATH, source, chosen, rules)
    if result.error:
        raise AssertionError(f"The example cannot be adapted: {result.error}\n{_shown(code)}")
    adapted = (result.content or source).decode().partition(_TESTS_START)[2]
    if result.content and adapt_source(_PATH, result.content, chosen, rules).content:
        raise AssertionError(f"A second pass changes the result again:\n{_shown(adapted)}")
    return result, adapted


def _shown(code: str) -> str:
    return indent(code.strip("\n"), "    ")


def try_rule(
    rule: Rule, code: str, release: str, backend: str | None = None
) -> tuple[Adapted, str]:
    """Adapts definitions, or the body of a test, with one rule beside the built-in ones."""
    if not (version := version_of(release)):
        raise ValueError(f"{release!r} is no release of torch. Give one like '2.8'.")
    code = dedent(code).strip()
    is_body = not _DEFINITION.match(code)
    definitions = _TEST + indent(code, " " * 8) if is_body else code
    try:
        parse(definitions.encode())
    except UnreadableSource as error:
        raise AssertionError(f"The example is not valid Python:\n{_shown(code)}") from error
    rules, moved = with_built_in_rules([rule]), ("",) if rule.moves else ()
    result, adapted = adapt_definitions(
        definitions, rules, version=version, moved=moved, backend=backend
    )
    return result, dedent(adapted.removeprefix(_TEST)).strip() if is_body else adapted.strip()


def check_example(rule: Rule, example: Rewrites | Keeps) -> None:
    if isinstance(example, Keeps):
        example = Rewrites(example.code, example.code)
    result, actual = try_rule(rule, example.before, example.release, example.backend)
    if actual != dedent(example.after).strip():
        lines = [f"With the rule {rule.name}, this:", _shown(dedent(example.before))]
        lines += ["should give:", _shown(dedent(example.after)), "but gives:", _shown(actual)]
        reasons = dict.fromkeys(site.reason for site in result.left)
        lines += [f"A site is left: {reason}." for reason in reasons]
        raise AssertionError("\n".join(lines))
