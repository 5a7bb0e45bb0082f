from textwrap import dedent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchgraft.backends.vocabulary import load_vocabulary
from torchgraft.patching.merging.merge import merge_file

BASE = dedent("""\
    import torch
    from helpers import a, requires_cuda
    OPS = [
        OpInfo("one", skips=()),
        OpInfo("two", skips=()),
    ]
    class TestA:
        @requires_cuda
        @slow(1)
        def test_first(self):
            x = torch.ones(2, device="cuda")
            self.check(x, atol=1, rtol=2)
        def test_second(self):
            y = torch.zeros(3)
            self.assertEqual(y.sum(), 0)
            self.assertEqual(y.numel(), 3)
    OpInfo = slow = None
""")
SECOND = BASE[BASE.index("    def test_second") : BASE.index("OpInfo = ")]


def changed(*pairs, text=BASE):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def merged(edits, upstream):
    return merge_file(
        "test/a.py", BASE.encode(), changed(*edits).encode(), changed(*upstream).encode()
    )


MERGES = {
    "imports are sets": (
        [("a, requires_cuda", "a, mine, requires_cuda")],
        [("import a, ", "import b, ")],
        [("import a, requires_cuda", "import b, requires_cuda, mine")],
    ),
    "decorator stacks": ([("    @requires_cuda\n", "")], [("slow(1)", "slow(2)")], None),
    "rows by key": (
        [('"one", skips=()', '"one", skips=(1,)')],
        [('    OpInfo("two"', '    OpInfo("new"),\n    OpInfo("two"')],
        None,
    ),
    "one line, two places": ([("atol=1", "atol=5")], [("self.check(x,", "self.verify(x,")], None),
    "a renamed test": ([("zeros(3)", "zeros(3).npu()")], [("test_second", "test_zeros")], None),
    "a moved test": (
        [("zeros(3)", "zeros(3).npu()")],
        [(SECOND, ""), ("OPS = [", f"class TestB:\n{SECOND}OPS = [")],
        None,
    ),
    "reformatted": (
        [("atol=1", "atol=5")],
        [
            (
                "(x, atol=1, rtol=2)",
                "(\n            x,\n            atol=1,\n            rtol=2,\n        )",
            )
        ],
        None,
    ),
    "neutral upstream": (
        [('"cuda"', '"npu"')],
        [('"cuda"', "self.device")],
        [('"cuda"', "self.device")],
    ),
    "both add __main__": (
        [("slow = None\n", 'slow = None\nif __name__ == "__main__":\n    a.run_tests()\n')],
        [("slow = None\n", 'slow = None\nif __name__ == "__main__":\n    raise RuntimeError\n')],
        [("slow = None\n", 'slow = None\nif __name__ == "__main__":\n    a.run_tests()\n')],
    ),
}


@pytest.mark.parametrize("kind", MERGES)
def test_what_lines_cannot_merge(kind):
    edits, upstream, expected = MERGES[kind]
    result = merged(edits, upstream)
    assert (result.conflicts, result.method) == ([], "python")
    assert result.content.decode() == changed(*(expected or [*upstream, *edits]))


def test_an_import_that_a_new_test_needs_comes_back():
    result = merged(
        [(", requires_cuda", ""), ("    @requires_cuda\n", "")],
        [("OpInfo = ", "    @requires_cuda\n    def test_new(self): ...\nOpInfo = ")],
    )
    assert b"from helpers import requires_cuda\n" in result.content
    assert result.content.count(b"@requires_cuda") == 1


def test_a_decorator_is_taken_from_its_own_test_and_not_from_a_new_neighbour():
    upstream = [
        (
            "    def test_first",
            "    def test_new(self): ...\n    @requires_cuda\n    @slow(1)\n    def test_first",
        )
    ]
    result = merged([("    @requires_cuda\n", "")], upstream)
    assert b"@requires_cuda\n    @slow(1)\n    def test_new" in result.content
    assert b"...\n    @slow(1)\n    def test_first" in result.content


CONFLICTS = {
    "one value": ([("atol=1", "atol=5")], [("atol=1", "atol=3")]),
    "a deleted test": ([("zeros(3)", "zeros(4)")], [(SECOND, "")]),
    "a changed statement that the edit removes": (
        [("        y = torch.zeros(3)\n", "")],
        [("zeros(3)", "zeros(5)")],
    ),
    "a name that is gone": ([("zeros(3)", "zeros(len(OPS))")], [("OPS = ", "ENTRIES = ")]),
    "an override that an import undoes": (
        [("import torch\n", "import torch\nFLAG = True\n")],
        [("OPS = ", "from other import FLAG\nOPS = ")],
    ),
    "a module that moved": ([("import a, ", "import b, ")], [("from helpers", "from moved")]),
}


@pytest.mark.parametrize("kind", CONFLICTS)
def test_doubt_is_a_conflict_with_markers(kind):
    result = merged(*CONFLICTS[kind])
    assert result.conflicts
    assert b"<<<<<<< the patch " in result.content


def module(functions):
    return "".join(
        f"def test_{name}():\n" + "".join(f"    {line}\n" for line in body)
        for name, body in functions.items()
    ).encode()


STEP = st.tuples(
    st.sampled_from(["change", "insert", "delete", "drop", "reorder"]),
    st.sampled_from("abc"),
    st.integers(0, 2),
)


@given(
    st.sampled_from("abc"), st.integers(0, 2), st.booleans(), st.lists(STEP, min_size=1, max_size=4)
)
def test_a_hand_edit_is_in_its_function_or_in_a_conflict(where, line, replaces, steps):
    base = {name: ["print(0)", f"print({name!r}, 1)", "print(0, 2)"] for name in "abc"}
    edited, target = ({name: list(body) for name, body in base.items()} for _ in range(2))
    edited[where][line : line + replaces] = ["print('BY HAND')"]
    for number, (action, name, index) in enumerate(steps):
        body = target.get(name, [])
        if action in ("drop", "reorder"):
            target.pop(name, None)
            target |= {name: body} if action == "reorder" and body else {}
        elif len(body) > 1:
            body[index : index + (action != "insert")] = [f"print('new', {number})"] * (
                action != "delete"
            )
    result = merge_file("test/a.py", module(base), module(edited), module(target))
    assert result.content.count(b"BY HAND") == 1
    if not result.conflicts:
        assert (
            result.content.partition(b"BY HAND")[0].rpartition(b"def test_")[2][:1]
            == where.encode()
        )


def test_an_edit_of_a_local_that_upstream_renamed_is_a_conflict():
    base = (
        b"def test_a():\n    x = make()\n    a = 1\n    b = 2\n    c = 3\n    d = 4\n    run(x)\n"
    )
    edited = base.replace(b"    c = 3\n", b"    x = x.npu()\n    c = 3\n")
    result = merge_file("t.py", base, edited, base.replace(b"x", b"inp"))
    assert result.conflicts == ["the patch uses x in test_a, which no longer has it"]


def test_a_users_own_device_is_known_as_a_respelling(tmp_path):
    (tmp_path / "mlu.toml").write_text('version = 1\ndevice_type = "mlu"\n')
    base, edited, target = (
        f"def test_a(x, device):\n    return x.{move}\n".encode()
        for move in ("cuda()", "mlu()", "to(device)")
    )
    merged = merge_file("test/a.py", base, edited, target, load_vocabulary(folder=tmp_path))
    assert (merged.content, merged.conflicts) == (target, [])
    assert merge_file("test/a.py", base, edited, target).conflicts
