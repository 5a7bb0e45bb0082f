import ast

import pytest
from pyflakes.checker import Checker

from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.engine import adapt_source
from torchgraft.adapt.settings.file_settings import FileSettings

TEST = "\n\n@requires_cuda\ndef test_a():\n    assert torch.ones(1).cuda()\n"
GATE = "from helpers import requires_cuda\n"


def adapt(content, **settings):
    return adapt_source("test/test_x.py", content, FileSettings(**settings), all_rules())


@pytest.mark.parametrize(
    "top",
    [
        f'"""Doc."""\nfrom __future__ import annotations\nimport torch\n{GATE}',
        f"import torch.nn\n{GATE}",
        "import torch\nfrom helpers import (a,\n    requires_cuda)\na()\n",
        "import torch\nfrom helpers import (\n    a,  # one\n    requires_cuda,  # two\n)\na()\n",
        "import torch\nfrom helpers import a, \\\n    requires_cuda\na()\n",
        "import torch\nfrom helpers import requires_cuda, a\na()\n",
        f"import torch\ntry:\n    {GATE}except ImportError:\n    pass\n",
        "import unittest\nimport torch\nfrom helpers import HAS_CUDA\n"
        "requires_cuda = unittest.skipUnless(HAS_CUDA, 'no')\n",
        f"def early(): ...\nimport torch\n{GATE}",
    ],
)
def test_the_result_has_no_undefined_name_and_no_unused_import(top):
    result = adapt((top + TEST).encode())
    compile(result.content, "adapted", "exec")
    assert [str(message) for message in Checker(ast.parse(result.content)).messages] == []
    assert b"cuda" not in result.content.lower()


@pytest.mark.parametrize(
    ("encoding", "opening", "newline"),
    [("utf-8", "", "\r\n"), ("utf-8-sig", "", "\n"), ("gbk", "# coding: gbk\n", "\n")],
)
def test_encoding_line_ends_and_comments_stay(encoding, opening, newline):
    source = f"{opening}import torch\n\n\ndef test_a():\n    f('张量', x.cuda())  # 注释\n"
    result = adapt(source.replace("\n", newline).encode(encoding)).content
    text = result.decode(encoding)
    assert f"    f('张量', x.to(device_type))  # 注释{newline}" in text
    assert text.count("\n") == text.count(newline)
    assert text.encode(encoding) == result


@pytest.mark.parametrize(
    ("call", "moved"),
    [
        ("torch.ones((2))", "torch.ones((2), device=device_type)"),
        ("torch.ones(2,)", "torch.ones(2, device=device_type,)"),
        (
            "torch.ones(\n        2,  # two\n    )",
            "torch.ones(\n        2,  # two\n        device=device_type,\n    )",
        ),
        ("torch.ones(2  # (two)\n    )", "torch.ones(2, device=device_type  # (two)\n    )"),
        ("torch.tensor(n for n in x)", "torch.tensor((n for n in x), device=device_type)"),
    ],
)
def test_an_argument_follows_the_layout_of_its_call(call, moved):
    source = f"import torch\ndef test_a(x):\n    y = {call}\n"
    assert adapt(source.encode(), moved=("",)).content.decode().endswith(f"y = {moved}\n")


def test_a_name_that_another_file_imports_stays():
    source = f"import torch\n{GATE}{TEST}".encode()
    assert GATE.encode() in adapt(source, exported=("requires_cuda",)).content


def test_a_file_that_does_not_parse_stays_with_that_reason():
    result = adapt(b"x.cuda()\ndef f[T(x): ...\n")
    assert (result.content, result.error) == (None, "")
    assert result.left[0].line == 2
    assert "cannot parse" in result.left[0].reason
