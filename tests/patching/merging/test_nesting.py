"""An edit stays with its block, of whatever kind, when upstream shuffles near-identical ones."""

import pytest

from torchgraft.patching.merging.merge import merge_file

# The file, what opens the row of blocks, one block's first and last lines, and what ends the file.
KINDS = {
    "a dict": ("a.py", "CASES = {\n", '    "NAME": dict(\n', "    ),\n", "}\n"),
    "rows": ("a.py", "rows = [\n", '    dict(\n        name="NAME",\n', "    ),\n", "]\n"),
    "variants": (
        "a.py",
        "db = [\n",
        '    Op(\n        "sum",\n        v="NAME",\n',
        "    ),\n",
        "]\n",
    ),
    "a local list": ("a.py", "def f():\n  return [\n", '    Op("NAME",\n', "    ),\n", "  ]\n"),
    "subtests": ("a.py", "def test_all():\n", '    with sub("NAME"):\n', "", ""),
    "C++": ("a.cpp", "", "TEST(Ops, NAME) {\n", "}\n\n", ""),
    "C++ with a lone brace": ("a.cpp", "", "TEST(Ops, NAME)\n{\n", "}\n\n", ""),
}


def file(kind, *names, edited="", size=1):
    _, top, first, last, bottom = KINDS[kind]
    blocks = []
    for name in names:
        device = "npu" if name == edited else "cuda"
        values = (f"a={size}", "b=2", "c=3", "d=4", f'to="{device}"', "e=5", "f=6", "g=7")
        blocks.append(
            first.replace("NAME", name) + "".join(f"        {v},\n" for v in values) + last
        )
    return (top + "".join(blocks) + bottom).encode()


def merged(kind, *names, size=1):
    sides = (file(kind, "one", "two"), file(kind, "one", "two", edited="two"))
    return merge_file(KINDS[kind][0], *sides, file(kind, *names, size=size))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("names", [("two", "one"), ("one", "new", "two"), ("one", "two", "new")])
def test_the_edit_is_in_its_block_or_is_a_conflict(kind, names):
    result = merged(kind, *names)
    assert result.conflicts or result.content == file(kind, *names, edited="two")


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_that_replaces_it_does_not_inherit(kind):
    result = merged(kind, "one", "new")
    assert result.conflicts or b"npu" not in result.content


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_that_all_twins_get_is_no_conflict(kind):
    assert merged(kind, "one", "two", size=9).content == file(
        kind, "one", "two", edited="two", size=9
    )


FILLER = "".join(f"    {n}: 0,\n" for n in range(8))


@pytest.mark.parametrize(
    ("path", "text", "ours", "theirs"),
    [
        ("a.py", f"<TOP>x = {{\n{FILLER}}}\n<END>", "instantiate(x)\n", "instantiate(x)\n"),
        ("a.py", f"x = {{\n<TOP>{FILLER}<END>}}\n", '    "k": 1,\n', '    "k": 2,\n'),
        ("a.cpp", f"<TOP>{FILLER}<END>", "TEST(A, B) {\n  a();\n}\n", "TEST(A, B) {\n  b();\n}\n"),
    ],
)
def test_what_both_sides_add_is_not_doubled(path, text, ours, theirs):
    fills = (("", ""), ("", ours), (theirs, ""))
    sides = (text.replace("<TOP>", a).replace("<END>", b).encode() for a, b in fills)
    assert merge_file(path, *sides).conflicts


TEST = "class T:\n{0}    def test_a(self{1}):\n{2}        x = make()\n        x = x.to({3})\n"


@pytest.mark.parametrize(
    ("parts", "is_dropped"),
    [
        (("", ", device", "", "device"), True),
        (("", ', device="cuda"', "", "device"), False),
        (("", "", '        device = "cuda"\n', "device"), False),
        (('    def setUp(self):\n        self.device = "cuda"\n\n', "", "", "self.device"), False),
    ],
)
def test_a_name_for_cuda_is_not_device_neutral(parts, is_dropped):
    base, edited = (TEST.format("", "", "", each).encode() for each in ('"cuda"', '"npu"'))
    result = merge_file("a.py", base, edited, TEST.format(*parts).encode())
    assert bool(result.conflicts) != is_dropped
