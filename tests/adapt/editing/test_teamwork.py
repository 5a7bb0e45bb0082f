import json
import os
import re
import shutil
import sys

import pytest

from support import snapshot, write
from team import ADAPTER, BY_HAND, NEW, RULED, Person, founder, isolate
from torchgraft import Project
from torchgraft.errors import TorchgraftError
from torchgraft.run import preparing
from torchgraft.upstream.fetch import fetch_tests
from torchgraft.workspace.layout import Workspace

FIRST, LAST = "assert mean == 2, a", "assert mean == 2, d"
OTHER_RULES = {"adapters/tests.toml": ADAPTER + 'exclude = ["test/test_ruled.py::test_b"]\n'}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("cache"))
        yield founder(tmp_path_factory.mktemp("start"))


@pytest.fixture
def me(start, tmp_path):
    return start.copy(tmp_path / "mine")


@pytest.fixture
def colleague(start, tmp_path):
    return start.copy(tmp_path / "theirs")


def rebuilt(person, path=RULED, release="one"):
    shutil.rmtree(person.root / "anew", ignore_errors=True)
    person.does("apply", "--release", release, "--out", "anew")
    return (person.root / "anew" / path).read_text()


def states(person):
    return {
        (each["path"], each["status"])
        for each in json.loads(person.verb("status", "--format", "json")[1])["files"]
    }


def without_states_line(patch):
    patch.write_text(re.sub(r"# states: .*\n", "", patch.read_text()))


@pytest.mark.parametrize("verb", ["adapt", "refresh", "upgrade"])
@pytest.mark.parametrize("older", ["patch", "edits", "no patch", "no edits", "edits, no states"])
def test_a_patch_and_edits_from_different_commits_keep_every_line(me, older, verb):
    me.changes(FIRST, f"{FIRST}  # first")
    me.commit()
    me.changes(LAST, f"{LAST}  # second")
    file = me.patch(RULED) if "patch" in older else me.edits(RULED)
    me.git("rm" if older.startswith("no") else "checkout", "-f", "--", file)
    if "states" in older:
        without_states_line(me.patch(RULED))
    assert (RULED, "modified") in states(me)
    write(me.root, OTHER_RULES)
    me.does(verb, *{"upgrade": ["--to", "two"], "refresh": [RULED]}.get(verb, []))
    text = rebuilt(me, release="two" if verb == "upgrade" else "one")
    assert (text.count("# first"), text.count("# second")) == (1, 1)
    assert "torch.ones(2).cuda()" in text


def test_a_newer_patch_may_replace_a_line_of_the_older_edits(me):
    me.changes(FIRST, f"{FIRST}  # first")
    me.commit()
    me.changes("# first", "# better")
    me.git("checkout", "--", me.edits(RULED))
    assert "torchgraft refresh" in me.does("adapt")
    me.does("refresh")
    me.patch(RULED).unlink()
    me.does("adapt")
    assert f"{FIRST}  # better\n" in rebuilt(me)


def test_a_patch_with_no_states_line_is_up_to_date(me):
    me.changes(FIRST, f"{FIRST}  # first")
    without_states_line(me.patch(RULED))
    me.does("adapt", "--check")


def diverge(me, colleague, mine, theirs, path=RULED):
    for person, (old, new) in ((me, mine), (colleague, theirs)):
        person.changes(old, new, path)
        person.commit()


def test_the_patch_of_one_side_and_the_edits_of_the_other(me, colleague):
    diverge(me, colleague, (FIRST, f"{FIRST}  # mine"), (LAST, f"{LAST}  # theirs"))
    assert not me.pull(colleague)
    me.git("checkout", "--ours", me.patch(RULED))
    me.git("checkout", "--theirs", me.edits(RULED))
    me.does("adapt")
    assert re.findall("# (mine|theirs)", rebuilt(me)) == ["mine", "theirs"]


@pytest.mark.parametrize("path", [RULED, BY_HAND])
@pytest.mark.parametrize("how", ["driver", "open", "added", "committed", "no repository"])
def test_edits_of_different_lines_merge(me, colleague, how, path):
    me.changes("assert total == 2\n", "assert total == 2\n    gone = 1\n", path)
    me.commit()
    colleague.pull(me)
    colleague.does("apply")
    diverge(me, colleague, ("gone = 1", "mine = 1"), ("total == 6", "total == 6  # theirs"), path)
    if how == "driver":
        me.does("merge-driver", "--install")
    assert me.pull(colleague) == (how == "driver")
    if how == "added":
        me.git("add", "-A")
    if how in ("committed", "no repository"):
        me.commit()
    if how == "no repository":
        shutil.rmtree(me.root / ".git")
    merged = rebuilt(me, path)
    assert re.findall("gone|mine|theirs", merged) == ["mine", "theirs"]
    assert ((path, "conflict") in states(me)) == (how != "driver")
    if how != "driver":
        me.does("refresh", path)
    me.does("adapt", "--check")
    assert not any(b"<<<<<<<" in text for text in snapshot(me.root / "patches").values())
    assert rebuilt(me, path) == merged


@pytest.mark.parametrize("path", [RULED, BY_HAND])
@pytest.mark.parametrize("has_driver", [False, True])
def test_edits_of_one_line_are_a_conflict_in_the_adapted_file(me, colleague, has_driver, path):
    diverge(me, colleague, ("total / 1", "total / 1.0"), ("total / 1", "twice / 1"), path)
    if has_driver:
        me.does("merge-driver", "--install")
    assert not me.pull(colleague)
    for verb in ("status", "apply"):
        said = me.does(verb, status=1)
        assert "`mean = total / 1.0` clashes with `mean = twice / 1`" in said
        assert f"torchgraft edit {path}" in said
    me.does("edit", path)
    (block,) = re.findall(r"(?s)<{7}.*>{7}.*?\n", me.file(path).read_text())
    assert "total / 1.0" in block
    assert "twice / 1" in block
    me.does("refresh", status=1)
    me.changes(block, "    mean = twice / 1.0\n", path)
    me.does("status")
    assert "mean = twice / 1.0\n    assert total == 2\n" in rebuilt(me, path)


def test_a_driver_that_cannot_start_leaves_both_sides(me, colleague, monkeypatch):
    diverge(me, colleague, (FIRST, f"{FIRST}  # mine"), (LAST, f"{LAST}  # theirs"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(me.root / "removed/python"))
        me.does("merge-driver", "--install")
    assert not me.pull(colleague)
    assert re.findall("# (mine|theirs)", rebuilt(me)) == ["mine", "theirs"]


def test_init_in_a_repository_sets_the_driver_up(start, tmp_path):
    person = Person(tmp_path)
    person.git("init")
    person.does("init", "graft")
    assert "merge-driver %O" in person.git("config", "merge.torchgraft.driver").stdout
    names = ("graft/patches/2.8.0/test/a.py.patch", "graft/adapters/edits/2.8.0/test/a.py.edit")
    assert person.git("check-attr", "merge", *names).stdout.count("merge: torchgraft") == 2


def test_two_new_files_of_one_name_are_a_conflict(me, colleague):
    write(colleague.root, {f"build/one/{NEW}": "import os\ntheirs = 1\n"})
    colleague.does("refresh", NEW)
    colleague.commit()
    write(me.root, {f"build/one/{NEW}": "import os\nmine = 1\n"})
    assert me.pull(colleague)
    assert f"torchgraft refresh {NEW}" in me.does("apply")
    assert "`mine = 1` clashes with `theirs = 1`" in me.does("refresh", NEW, status=1)
    assert "theirs = 1" in rebuilt(me, NEW)
    assert re.findall("mine|theirs", me.file(NEW).read_text()) == ["mine", "theirs"]


def test_an_older_edit_in_the_tree_does_not_resolve_a_conflict_unseen(me):
    me.changes("ones(2).to(device_type)", "ones(2).to(device_type, copy=True)")
    me.changes(LAST, f"{LAST}  # waiting", refresh=False)
    write(me.root, OTHER_RULES)
    me.does("adapt", status=1)
    me.does("refresh", status=1)
    assert re.findall("<{7}|copy=True|waiting", me.file(RULED).read_text()) == [
        "<" * 7,
        "copy=True",
        "waiting",
    ]


def test_new_rules_do_not_replace_a_device_that_was_named_by_hand(me):
    write(me.root, OTHER_RULES)
    me.does("adapt")
    me.does("apply")
    me.changes("ones(2).cuda()", "ones(2).npu()")
    write(me.root, {"adapters/tests.toml": ADAPTER})
    assert "`b = torch.ones(2).npu()` clashes" in me.does("adapt", status=1)
    assert ".npu()" in rebuilt(me)


def test_markers_that_were_committed_and_merged_again(me, colleague, start, tmp_path):
    third = start.copy(tmp_path / "third")
    diverge(me, colleague, (FIRST, f"{FIRST}  # mine"), (LAST, f"{LAST}  # theirs"))
    colleague.pull(me)
    colleague.commit()
    third.pull(colleague)
    third.does("edit", RULED)
    third.changes("total / 3", "total / 3  # third")
    third.commit("patches")
    me.changes("total / 2", "total / 2  # again")
    me.commit("patches")
    me.git("checkout", "--", "adapters")
    for other in (colleague, third):
        me.commit()
        assert not me.pull(other)
    me.does("refresh", RULED)
    assert re.findall(r"# (\w+)", rebuilt(me)) == ["mine", "again", "third", "theirs"]


def test_an_upgrade_keeps_edits_of_the_new_release_that_came_without_their_patch(me):
    me.does("upgrade", "--to", "two")
    me.commit()
    me.does("edit", RULED, "--release", "two")
    with me.file(RULED, "two").open("a") as file:
        file.write("# for two\n")
    me.does("refresh", "--release", "two")
    me.git("checkout", "--", "patches")
    assert f"refresh {RULED} --release two" in me.does("upgrade", "--to", "two", status=1)
    me.does("refresh", RULED, "--release", "two")
    me.does("upgrade", "--continue")
    assert "# for two" in rebuilt(me, release="two")


class Started(Exception):
    pass


@pytest.fixture
def run(monkeypatch):
    """Takes `run` up to where it would look for an interpreter."""

    def stop(*_):
        raise Started

    def started(person, tree=None):
        with pytest.raises(Started):
            Project(person.root).run(tree=tree)

    monkeypatch.setattr(preparing, "choose_target", stop)
    return started


def as_the_first_release_wrote_it(tree):
    record = tree / ".torchgraft/tree.json"
    state = json.loads(record.read_text())
    record.write_text(json.dumps({key: state[key] for key in ("version", "patches", "files")}))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_run_applies_newer_patches_and_keeps_an_edit(me, colleague, run, is_named, is_old):
    colleague.changes(FIRST, f"{FIRST}  # theirs")
    colleague.commit()
    me.changes("import torch_npu", "import mine", BY_HAND, refresh=False)
    if is_old:
        as_the_first_release_wrote_it(me.file(""))
    me.pull(colleague)
    assert (RULED, "stale") in states(me)
    run(me, me.file("") if is_named else None)
    assert "# theirs" in me.file(RULED).read_text()
    assert "import mine" in me.file(BY_HAND).read_text()
    assert (RULED, "stale") not in states(me)


def test_a_run_follows_upstream_in_a_tree_from_folders(me, run):
    me.does("apply", "--upstream", "upstream_tests/two", "--patches", "patches/one", "--out", "t")
    (me.root / "torchgraft.toml").unlink()
    write(me.root, {"upstream_tests/two/test/test_more.py": "x = 1\n"})
    run(me, me.root / "t")
    assert (me.root / "t/test/test_more.py").exists()


def test_a_run_stops_at_an_older_tree_whose_upstream_is_not_known(me, run):
    me.does("apply", "--out", "t")
    as_the_first_release_wrote_it(me.root / "t")
    run(me, me.root / "t")
    later = (me.root / "t/.torchgraft/tree.json").stat().st_mtime + 1
    os.utime(me.patch(RULED), (later, later))
    with pytest.raises(TorchgraftError, match="Repeat the `torchgraft apply`"):
        run(me, me.root / "t")


def test_a_run_stops_if_a_patch_failed(me, run):
    me.patch(BY_HAND).write_text(me.patch(BY_HAND).read_text().replace(" import torch\n", "-x\n"))
    me.does("apply", status=1)
    assert (BY_HAND, "broken") in states(me)
    with pytest.raises(TorchgraftError, match=r"test_by_hand\.py\.patch: hunk 1"):
        run(me)


def test_a_run_stops_if_an_edited_file_lacks_a_newer_patch(me, colleague, run):
    colleague.changes(FIRST, f"{FIRST}  # theirs")
    colleague.commit()
    me.changes(LAST, f"{LAST}  # mine", refresh=False)
    me.pull(colleague)
    with pytest.raises(TorchgraftError, match=f"torchgraft refresh {RULED}"):
        run(me)
    me.does("refresh", RULED)
    run(me)
    assert re.findall("# (mine|theirs)", me.file(RULED).read_text()) == ["theirs", "mine"]


def test_an_edit_of_the_locked_upstream_folder_is_refused(me):
    shutil.copytree(me.root / "upstream_tests/one", me.root / "source")
    write(me.root, {"torchgraft.toml": '[releases.one]\nsource = "source"\n'})
    release = Workspace.require(me.root).release()
    fetch_tests(release, "source", update=False)
    write(release.upstream, {"test/.test_ruled.py.swp": "left by an editor"})
    me.does("adapt")
    before = snapshot(me.root / "patches")
    with (release.upstream / RULED).open("a") as file:
        file.write("# by mistake\n")
    for words in (["adapt"], ["apply"], ["refresh"], ["edit", RULED], ["upgrade", "--to", "two"]):
        assert re.search(f"{RULED} differs.*torchgraft fetch one", me.does(*words, status=2))
    assert (RULED, "broken") in states(me)
    assert snapshot(me.root / "patches") == before
    fetch_tests(release, "source", update=False)
    me.does("adapt", "--check")


@pytest.mark.parametrize("path", [RULED, BY_HAND])
def test_an_emptied_file_is_refused(me, path):
    before = snapshot(me.root / "patches")
    me.file(path).write_text("\n")
    assert "it is empty" in me.does("refresh", path, status=1)
    assert snapshot(me.root / "patches") == before


def test_the_wrong_release_names_the_edit_that_waits(me):
    me.changes(FIRST, f"{FIRST}  # mine", refresh=False)
    before = snapshot(me.root / "patches")
    said = me.does("refresh", "--release", "two", "--patches", "patches/one", status=1)
    assert f"it is edited in one. To take it: torchgraft refresh {RULED}\n" in said
    assert snapshot(me.root / "patches") == before


def test_a_set_for_another_release_is_not_rewritten(me):
    misfit = f"--- a/{RULED}\n+++ b/{RULED}\n@@ -1 +1 @@\n-    assert mean == 2, c\n+    pass\n"
    me.patch(RULED).write_text(misfit)
    before = snapshot(me.root / "patches")
    said = me.does("refresh", "--release", "two", "--patches", "patches/one", status=1)
    assert "Was the set made for two?" in said
    assert snapshot(me.root / "patches") == before


def test_edit_of_a_folder_says_so(me):
    assert "test is a folder" in me.does("edit", "test", status=2)
