"""Adapts a few small files as one upstream folder."""

from dataclasses import dataclass
from textwrap import dedent

from support import write
from torchgraft import Project
from torchgraft.patching.hunks import patched_by
from torchgraft.patching.patchset import read_inside

FILE = "test/test_a.py"
IMPORTS = "import unittest\n\nimport numpy as np\nimport pytest\nimport torch\n"
GATE = '@unittest.skipUnless(torch.cuda.is_available(), "no CUDA")'
MARK = '@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")'


@dataclass
class Outcome:
    """Of `FILE`. `texts` has each file that got a patch."""

    freed: list[str]
    moved: list[str]
    reasons: str
    text: str
    texts: dict[str, str]
    warnings: list[str]


def source(code):
    return IMPORTS + dedent(code).replace("@GATE", GATE).replace("@MARK", MARK)


def adapt_tree(folder, code, others=None, *, selectors=None, move=False, is_whole=False):
    """`others` are further files, by their paths."""
    files = {path: source(text) for path, text in (others or {}).items()}
    files[FILE] = dedent(code) if is_whole else source(code)
    upstream = write(folder / "up", files)
    result = Project(folder).adapt(
        selectors, upstream=upstream, patches=folder / "patches", release="2.8.0", move=move
    )
    assert result.ok, [file.reason for file in result.files]
    texts = {
        file.path: patched_by(read_inside(upstream, file.path) or b"", file.patch).decode()
        for file in result.files
        if file.patch
    }
    own = next(file.output for file in result.files if file.path == FILE)
    reasons = "\n".join(why for _, _, why in own.left)
    return Outcome(own.freed, own.moved, reasons, texts.get(FILE, ""), texts, result.warnings)
