import re
import shlex

import pytest

from support import as_json, snapshot, torchgraft, write
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree
from twins import (
    BODY,
    CHANGED,
    OLD,
    PATH,
    git_diff,
    marked,
    marks,
    method,
    module,
    plain_diff,
    release,
    skipped,
    suite,
    twins,
)

PATCH = git_diff(OLD, marked(OLD))
RIGHT = ["TestA.test_float"]
ONE_TEST_LONGER = "".join(f"LIMIT_{n} = {n}\n" for n in range(len(BODY) + 2))


@pytest.fixture
def applied(tmp_path):
    """The marked tests, and the errors."""

    def apply(text, *patches):
        folder = write(tmp_path / "p", {f"{n}.patch": each for n, each in enumerate(patches)})
        tree = PatchedTree(release(tmp_path / "up", text))
        errors = [each.error for each in tree.apply_set(PatchSet(folder)) if each.error]
        return marks(tree.read(PATH)), "; ".join(errors)

    return apply


def under(heading, patch):
    return re.sub(rb"(?m)^(@@ .* @@).*", rb"\1 " + heading, patch)


def test_in_another_version_a_twin_at_the_very_line_does_not_get_the_edit(applied):
    found, error = applied(twins("int", "half", "float", "double"), PATCH)
    assert not found
    assert re.findall(r"in (TestA\.\w+)", error) == [
        f"TestA.test_{name}" for name in ("int", "half", "float", "double")
    ]


@pytest.mark.parametrize("diff", [git_diff, plain_diff])
def test_the_function_after_the_at_signs_settles_it(applied, diff):
    patch = under(b"def test_float(self):", diff(OLD, marked(OLD)))
    assert applied(twins("int", "half", "float", "double"), patch) == (RIGHT, "")
    found, error = applied(twins("int", "half"), patch)
    assert not found
    assert "was made for `def test_float(self):`" in error


def test_the_class_after_the_at_signs_settles_it(applied):
    old = module(suite("float"), suite("float", owner="TestB"))
    edited = module(suite("float"), marked(suite("float", owner="TestB")))
    assert applied(ONE_TEST_LONGER + old, git_diff(old, edited)) == (["TestB.test_float"], "")


def test_a_line_of_its_own_that_no_twin_has_settles_it(applied):
    patch = git_diff(OLD, marked(OLD, line=BODY[2]))
    assert applied(twins("double", "int", "half", "float"), patch) == (RIGHT, "")


def test_the_name_of_the_next_test_does_not_settle_it(applied):
    patch = git_diff(OLD, marked(OLD, line=BODY[-1]))
    assert b"def test_double" in patch
    found, error = applied(twins("float", "half", "double"), patch)
    assert not found
    assert "could belong" in error


def test_a_decorator_goes_with_its_test_whatever_now_stands_above(applied):
    old = twins("float", "half", "double")
    assert applied(twins("half", "double", "float"), git_diff(old, skipped(old))) == (RIGHT, "")


@pytest.mark.parametrize(
    "changed",
    [
        method("float", [*BODY[:5], "print(y)", *BODY[5:]]),
        method("float", BODY[:5]) + "\n" + method("float_more", BODY[5:]),
    ],
)
def test_when_the_right_test_has_changed_its_only_twin_does_not_inherit(applied, changed):
    old = twins("half", "float")
    found, error = applied(twins("half", changed), git_diff(old, marked(old)))
    assert not found
    assert "TestA.test_float" in error


def test_fuzz_never_ignores_the_name_of_the_test(applied):
    body = ["x = make()", CHANGED, "check(y)"]
    old = twins(method("float", body), method("int", body))
    found, error = applied(twins(method("int", body)), git_diff(old, marked(old)))
    assert not found
    assert "was made for test_float" in error


def test_fuzz_is_accepted_in_the_only_possible_place(applied):
    old = twins("float")
    assert applied(old.replace("size = 3", "size = 4"), git_diff(old, marked(old))) == (RIGHT, "")


def entries(*names):
    rows = (
        f"    OpInfo('{name}',\n           dtypes=floats,\n           supports_out=False,\n"
        f"           gradcheck=True,\n           samples=unpool),\n"
        for name in names
    )
    return f"op_db = [\n{''.join(rows)}]\n"


def test_the_skip_of_one_entry_in_a_list_does_not_slide_to_another(tmp_path):
    old = entries("unpool1d", "unpool2d", "unpool3d")
    top, _, rest = old.rpartition("unpool),\n    OpInfo('unpool3d'")
    edited = f"{top}unpool,\n           skips=NPU),\n    OpInfo('unpool3d'{rest}"
    folder = write(tmp_path / "p", {"a.patch": git_diff(old, edited)})
    new = release(tmp_path / "up", entries("pool", "unpool1d", "unpool3d"))
    (applied,) = PatchedTree(new).apply_set(PatchSet(folder))
    assert "in op_db.unpool1d" in applied.error


def test_lines_for_the_end_of_a_file_do_not_go_into_its_middle(applied):
    old = twins("float")
    patch = git_diff(old, old + "\n\nif __name__ == '__main__':\n    run()\n")
    longer = twins("float", method("more", ["pass"]))
    assert "end of the file" in applied(longer, patch)[1]


def test_a_hunk_with_a_short_tail_stays_at_the_line_at_which_it_fits(applied):
    old = twins(*(method(name, BODY[:-1]) for name in ("half", "float", "double")))
    patch = plain_diff(old, marked(old)).removesuffix(b" \n").replace(b",7 ", b",6 ")
    assert applied(old, patch) == (RIGHT, "")


def test_a_patch_is_followed_through_the_patches_before_it(applied):
    assert applied(OLD, git_diff(OLD, ONE_TEST_LONGER + OLD), PATCH) == (RIGHT, "")


def test_with_no_index_line_two_versions_that_fit_at_different_places_are_a_conflict(applied):
    first = plain_diff(OLD, ONE_TEST_LONGER + OLD)
    found, error = applied(OLD, first, plain_diff(OLD, marked(OLD)))
    assert not found
    assert "could belong" in error
    assert applied(OLD, plain_diff(OLD, "A = 1\n" + OLD), plain_diff(OLD, marked(OLD))) == (
        RIGHT,
        "",
    )


def test_a_patch_that_was_moved_onto_another_by_hand_may_keep_its_index_line(applied):
    first = OLD.replace("TestCase, skip", "TestCase, one, skip")
    second = git_diff(first, marked(first.replace("one, ", "one, two, ")))
    stale = re.sub(rb"index \w+", re.search(rb"index \w+", PATCH)[0], second)
    assert applied(OLD, git_diff(OLD, first), stale) == (RIGHT, "")


@pytest.mark.parametrize("diff", [git_diff, plain_diff])
@pytest.mark.parametrize("edit", [marked, skipped])
def test_a_second_copy_of_a_patch_leaves_the_twins_alone(applied, diff, edit):
    found, error = applied(OLD, *[diff(OLD, edit(OLD))] * 2)
    assert found == RIGHT
    assert "applied already" in error


def test_an_edit_that_upstream_has_taken_is_not_made_in_its_twin(applied):
    old = twins("half", "float")
    found, error = applied(marked(old), git_diff(old, marked(old)))
    assert found == RIGHT
    assert "applied already" in error


def test_the_same_edit_of_every_twin_needs_no_choice(applied):
    edited = marked(marked(marked(OLD), "half"), "double")
    found, error = applied(ONE_TEST_LONGER + OLD, git_diff(OLD, edited))
    assert (len(found), error) == (3, "")


@pytest.fixture
def unclear(tmp_path):
    release(tmp_path / "up", twins("int", "half", "float"))
    return write(tmp_path, {"p/fix.patch": b"Why.\n" + PATCH})


FOLDERS = ("--upstream", "up", "--patches", "p", "--out", "out")


def test_the_message_has_the_command_that_settles_it(unclear):
    said = torchgraft("apply", *FOLDERS, cwd=unclear, status=1).stdout
    line = re.search(r"line (\d+) in TestA.test_float", said)[1]
    command = re.search(r"torchgraft (refresh .*)", said)[1].replace("LINE", line)
    torchgraft(*shlex.split(command), cwd=unclear)
    torchgraft("apply", *FOLDERS, "--strict", cwd=unclear)
    assert marks((unclear / "out" / PATH).read_text()) == RIGHT
    assert (unclear / "p/fix.patch").read_text().startswith("Why.\n")


@pytest.mark.parametrize(
    ("choice", "status", "cause"),
    [
        ("fix.patch:6=LINE", 2, "as in fix.patch:5=120"),
        ("fox.patch:6=7", 2, "Did you mean fix.patch"),
        ("fix.patch:2=7", 2, "no hunk starts at line 2"),
        ("fix.patch:6=2", 1, "does not fit at line 2"),
    ],
)
def test_a_bad_choice_changes_nothing(unclear, choice, status, cause):
    before = snapshot(unclear)
    done = torchgraft("refresh", "--place", choice, *FOLDERS, cwd=unclear, status=status)
    assert cause in done.stdout + done.stderr
    assert snapshot(unclear) == before


def test_no_verb_writes_a_guess_down(unclear):
    before = snapshot(unclear / "p")
    torchgraft("refresh", *FOLDERS, cwd=unclear, status=1)
    assert snapshot(unclear / "p") == before
    (finding,) = as_json("review", "p", "--upstream", "up", cwd=unclear, status=1)["findings"]
    assert "could belong" in finding["message"]
    ends = ("--from", "up", "--to", "up", "--patches", "p", "--out", "q")
    torchgraft("upgrade", *ends, cwd=unclear, status=1)
    assert not (unclear / "q/fix.patch").exists()
