import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import write
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.hunks import apply_hunks
from torchgraft.patching.patchset import PatchedTree
from torchgraft.source.soundness import damage
from twins import PATH, git_diff, release

FILE = '''\
from __future__ import annotations

import torch

try:
    def optional():
        return 1
except ImportError:
    pass


def outer():
    count = 0
    def inner():
        nonlocal count
    return inner


class TestA:
    @parametrize("size", [1])
    def test_a(self, size):
        check(
            size,
            """\\
def forward(self):
    def nested(): pass
""",
        )

    @property
    def name(self):
        return 1

class TestB:
    def test_a(self):
        pass
'''
DAMAGED = {
    "an open bracket": ("            size,\n", "            (size,\n", "does not compile"),
    "a late future": ("from __future__", "import os\nfrom __future__", "does not compile"),
    "a return in a class": ("    @property\n", "    return\n    @property\n", "does not compile"),
    "a lost except": ("except ImportError:\n    pass\n", "", "does not compile"),
    "a lost variable": ("    count = 0\n", "", "does not compile"),
    "a quote in a string": ("    def nested(): pass\n", '    """a b"""\n', "does not compile"),
    "a function": ("class TestA:", "def outer(): pass\nclass TestA:", "has outer twice"),
    "two classes in one": ("class TestB:\n", "", "has TestA.test_a twice"),
    "a parameter": (
        "    @para",
        '    @parametrize("size", [2])\n    @para',
        "'size') of TestA.test_a",
    ),
}
SOUND = {
    "a setter": ("\nclass TestB", "    @name.setter\n    def name(self, new): pass\n\nclass TestB"),
    "an override": ("class TestA:", "if torch:\n    def outer(): pass\nclass TestA:"),
    "a local function": ("    return inner", "    def inner(): pass\n    return inner"),
    "another parameter": ("    @para", '    @parametrize("dtype", [2])\n    @para'),
    "a namesake in a class": ("class TestB:\n", "class TestB:\n    def name(self): pass\n"),
}


def error_of(tmp_path, old, new):
    folder = write(tmp_path / "p", {"a.patch": git_diff(old, new)})
    tree = PatchedTree(release(tmp_path / "up", old))
    (applied,) = tree.apply_set(PatchSet(folder))
    assert tree.read(PATH).decode() == (old if applied.error else new)
    return applied.error


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_patch_that_damages_its_file_fails(tmp_path, kind):
    old, new, cause = DAMAGED[kind]
    assert cause in error_of(tmp_path, FILE, FILE.replace(old, new, 1))


@pytest.mark.parametrize("kind", SOUND)
def test_what_is_defined_again_on_purpose_is_no_damage(tmp_path, kind):
    assert not error_of(tmp_path, FILE, FILE.replace(*SOUND[kind], 1))


def test_a_file_that_did_not_compile_may_be_patched(tmp_path):
    assert not error_of(tmp_path, "type New[T] = (\n", "import os\ntype New[T] = (\n")


LINES = FILE.splitlines(keepends=True)
STEP = st.tuples(st.integers(0, len(LINES)), st.integers(0, 2), st.sampled_from(["", *LINES]))


@settings(max_examples=400)
@given(st.lists(STEP, min_size=1, max_size=3))
def test_the_changed_pieces_give_the_verdict_of_the_whole_file(steps):
    lines = list(LINES)
    for row, count, line in steps:
        lines[row : row + count] = [line]
    if (new := "".join(lines)) != FILE:
        patched = apply_hunks(FILE.encode(), parse_patch(git_diff(FILE, new)).files[0].hunks)
        sides = (PATH, FILE.encode(), new.encode())
        assert damage(*sides, patched.changed) == damage(*sides)
