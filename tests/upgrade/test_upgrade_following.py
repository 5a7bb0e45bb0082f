"""An edit follows its test through what upstream does, or is a conflict."""

import re

import pytest

from support import as_json, torchgraft, write
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree
from torchgraft.upgrade.patches import upgrade_patches
from torchgraft.workspace.places import find_places
from twin_histories import LOST, NEEDLESS, WRONG, play
from twins import (
    BODY,
    MARK,
    OLD,
    OTHER,
    PATH,
    git_diff,
    marked,
    marks,
    method,
    module,
    release,
    skipped,
    suite,
    twins,
)


@pytest.fixture
def upgraded(tmp_path):
    """The patch's status, and the new files as they are patched, or else its conflict files."""

    def upgrade(old, edited, new, other=None):
        patches = write(tmp_path / "p", {"a.patch": git_diff(old, edited)})
        source = find_places(None, release(tmp_path / "old", old), patches)
        target = find_places(None, release(tmp_path / "new", new, other), tmp_path / "q")
        (carried,) = upgrade_patches(source, target).patches
        tree = PatchedTree(target.upstream)
        assert not any(each.error for each in tree.apply_set(PatchSet(target.patches)))
        texts = [each.text for each in carried.marked] or [tree.read(p) for p in (PATH, OTHER)]
        return carried.status, [text.decode() for text in texts if text]

    return upgrade


FIRST, SECOND = BODY[:5], [BODY[0], BODY[3], *BODY[5:]]
SPLIT = twins("half", method("float", FIRST), method("float_checks", SECOND, "float"), "double")
FOLLOWED = {
    "reordered": (marked, [twins("double", "float", "half")], ["TestA.test_float"]),
    "copied": (
        marked,
        [twins("half", method("again", dtype="float"), "float", "double")],
        ["TestA.test_float"],
    ),
    "renamed": (
        marked,
        [twins("half", "int", method("single", dtype="float"), "double")],
        ["TestA.test_single"],
    ),
    "to another class": (
        marked,
        [module(suite("half", "int", "double"), suite("float", owner="TestB"))],
        ["TestB.test_float"],
    ),
    "to another file": (
        marked,
        [twins("half", "int", "double"), twins("float")],
        ["TestA.test_float"],
    ),
    "to another file, and renamed": (
        marked,
        [twins("half", "int", "double"), twins(method("single", dtype="float"))],
        ["TestA.test_single"],
    ),
    "split, with the line in one part": (marked, [SPLIT], ["TestA.test_float"]),
    "split, with the line in both": (
        lambda text: marked(text, line=BODY[3]),
        [SPLIT],
        ["TestA.test_float", "TestA.test_float_checks"],
    ),
    "split, with a skip": (skipped, [SPLIT], ["TestA.test_float", "TestA.test_float_checks"]),
}


@pytest.mark.parametrize("kind", FOLLOWED)
def test_the_edit_is_in_what_its_test_became_and_nowhere_else(upgraded, kind):
    edit, files, expected = FOLLOWED[kind]
    status, texts = upgraded(OLD, edit(OLD), *files)
    assert (status, marks(*texts)) == ("carried", expected)


@pytest.mark.parametrize(
    "new",
    [
        twins("half", "int", "double"),
        twins("half", method("one", dtype="float"), method("two", dtype="float"), "double"),
    ],
)
def test_a_newcomer_that_may_only_be_a_twin_does_not_inherit(upgraded, new):
    status, (conflict,) = upgraded(OLD, marked(OLD), new)
    assert status == "conflict"
    assert side(conflict, "new") == new


def test_a_test_that_the_patch_deletes_is_deleted_where_it_went(upgraded):
    edited, new = twins("half", "double"), twins("half", "double")
    status, texts = upgraded(OLD, edited, new, twins("float", "int"))
    assert (status, "test_float" in "".join(texts)) == ("carried", False)


SET_UP = "    def setUp(self):\n        self.device = 'cpu'\n"


@pytest.mark.parametrize("first", ["TestA", "TestSmall"])
@pytest.mark.parametrize(
    ("change", "suffix"),
    [(("'cpu'", f"'{MARK}'"), ".setUp"), (("class ", f"@skip('{MARK}')\nclass "), "")],
)
def test_each_part_of_a_split_class_gets_the_edit_of_the_class(upgraded, first, change, suffix):
    old = twins(SET_UP, "half", "float", "double")
    new = module(
        suite(SET_UP, "half", owner=first), suite(SET_UP, "float", "double", owner="TestB")
    )
    status, texts = upgraded(old, old.replace(*change), new)
    assert (status, marks(*texts)) == ("carried", [first + suffix, f"TestB{suffix}"])


def added(text, above, lines):
    assert above in text
    return text.replace(above, lines + above, 1)


STACK = "    @first\n    @second\n    @third\n    @fourth\n"
STACKED = added(OLD, "    def test_float", STACK) + "\n\ndef last():\n    pass\n"
# What the backport adds and where, then the same for upstream's own change.
BACKPORTS = {
    "a function": ("def last", "def limit():\n    return {}\n\n\n", "class TestA"),
    "a constant": ("def last", "LIMIT = {}\n", "class TestA"),
    "a parameter": ("    @first", "    @parametrize('size', [{}])\n", "    def test_float"),
    "dtypes": ("    @first", "    @dtypes(kind({}))\n", "    def test_float"),
}


@pytest.mark.parametrize("kind", BACKPORTS)
@pytest.mark.parametrize(("theirs", "allowed"), [(1, {"obsolete", "conflict"}), (2, {"conflict"})])
def test_a_backport_is_never_doubled(upgraded, kind, theirs, allowed):
    here, lines, there = BACKPORTS[kind]
    new = added(STACKED, there, lines.format(theirs))
    status, (text,) = upgraded(STACKED, added(STACKED, here, lines.format(1)), new)
    assert status in allowed
    assert side(text, "new").split() == new.split()


def test_a_statement_that_upstream_has_added_at_another_place_is_a_conflict(upgraded):
    old, line = twins("float"), "        torch.manual_seed(0)\n"
    edited, new = (added(old, f"        {BODY[row]}", line) for row in (1, 7))
    status, (text,) = upgraded(old, edited, new)
    assert (status, side(text, "patch"), side(text, "new")) == ("conflict", edited, new)


def side(text, which):
    """What is left if that side of every conflict is chosen."""
    conflict = r"(?ms)^<{7} .*?\n(?P<patch>.*?)^\|{7} .*?^={7}\n(?P<new>.*?)^>{7} .*?\n"
    return re.sub(conflict, lambda found: found[which], text)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("size = 3 + 1", "size = int('3')"),
        ("size = 4", "if True:\n            size = 5"),
        ("with card():\n            size = 4", "size = 5"),
        ("size = 3\n        size += 1", "rows = 3\n        size = rows"),
    ],
)
def test_choosing_a_side_of_a_conflict_gives_that_side(upgraded, ours, theirs):
    old = twins("float")
    edited, new = (old.replace("size = 3", each) for each in (ours, theirs))
    status, (text,) = upgraded(old, edited, new)
    assert (status, side(text, "patch"), side(text, "new")) == ("conflict", edited, new)


def test_a_hand_edit_of_a_rule_made_patch_follows_its_test_to_another_file(tmp_path):
    on_cuda = method("card", ["torch.ones(1).cuda()"])
    release(tmp_path / "old", twins(on_cuda, "half", "float"))
    release(tmp_path / "new", twins(on_cuda, "half", "int"), twins("float"))
    folders = ("--upstream", "old", "--patches", "p")
    torchgraft("adapt", *folders, cwd=tmp_path)
    file = tmp_path / as_json("edit", PATH, *folders, "--out", "t", cwd=tmp_path)["file"]
    file.write_text(marked(file.read_text()))
    torchgraft("refresh", "-m", "why", *folders, "--out", "t", cwd=tmp_path)
    torchgraft(
        "upgrade", "--from", "old", "--to", "new", "--patches", "p", "--out", "q", cwd=tmp_path
    )
    torchgraft("adapt", "--upstream", "new", "--patches", "q", cwd=tmp_path)
    torchgraft("apply", "--upstream", "new", "--patches", "q", "--out", "u", cwd=tmp_path)
    found = [marks((tmp_path / "u" / path).read_text()) for path in (PATH, OTHER)]
    assert found == [[], ["TestA.test_float"]]


def test_in_random_histories_no_edit_goes_astray():
    played = {seed: play(seed) for seed in range(300)}
    assert not {seed: each for seed, each in played.items() if {WRONG, LOST} & {*each.values()}}
    assert sum(NEEDLESS in each.values() for each in played.values()) <= len(played) / 10


def test_a_test_that_goes_to_an_old_class_takes_its_class_skip_and_the_imports(upgraded):
    old = module(suite("half", "float"), suite("int", owner="TestB"))
    edited = old.replace("class TestA", f"@skip('{MARK}')\nclass TestA")
    new = module(suite("half"), suite("int", "float", owner="TestB"))
    status, texts = upgraded(old, edited, new)
    assert (status, marks(*texts)) == ("carried", ["TestA", "TestB.test_float"])


def test_a_module_that_the_patch_loads_follows_the_edit(upgraded):
    edited = marked(OLD).replace("import torch\n", "import torch\nimport torch_npu\n")
    _, (_, other) = upgraded(OLD, edited, twins("half", "double"), twins("float"))
    assert "import torch_npu\n" in other
