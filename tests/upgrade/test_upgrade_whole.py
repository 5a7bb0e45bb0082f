"""Every patch of the old set is in the new one, with its messages and links, or the set says not."""

import itertools
import shutil

import pytest

from support import as_json, git, killed_at, snapshot, torchgraft, write
from torchgraft import Project
from twins import OLD, OTHER, PATH, git_diff, marked, marks, release, twins

ENDS = ("upgrade", "--from", "old", "--to", "new", "--patches", "p")
UPGRADE = (*ENDS, "--out", "q")
NEW_SET = ("--upstream", "new", "--patches", "q", "--out", "tree")
SMALL = "A = 1\n"


@pytest.fixture
def folder(tmp_path):
    for name in ("old", "new"):
        release(tmp_path / name, OLD, SMALL)
    return tmp_path


def change(path=OTHER):
    return git_diff(SMALL, "A = 2\n", path)


def mail(subject, diff):
    top = f"From {1:040} Mon Sep 17 00:00:00 2001\nFrom: A <a@example.invalid>\n"
    return f"{top}Subject: [PATCH] {subject}\n\n---\n".encode() + diff + b"-- \n2.39.5\n\n"


def test_a_patch_that_cannot_be_carried_keeps_the_new_set_red(folder):
    write(folder, {"p/mixed.patch": b"Why.\n" + change() + change("test/test_lost.py")})
    torchgraft(*UPGRADE, cwd=folder, status=1)
    conflict = folder / "q/mixed.patch.conflict"
    assert conflict.read_bytes().endswith((folder / "p/mixed.patch").read_bytes())
    for verb in ("apply", "status"):
        assert "mixed.patch.conflict" in torchgraft(verb, *NEW_SET, cwd=folder, status=1).stdout
    assert "not finished" in torchgraft("run", "--tree", "tree", cwd=folder, status=2).stderr
    conflict.write_bytes(b"Why.\n" + change())
    torchgraft("upgrade", "--continue", cwd=folder)
    assert (folder / "q/mixed.patch").read_bytes() == b"Why.\n" + change()
    torchgraft("apply", *NEW_SET, cwd=folder)


def test_such_a_patch_is_dropped_only_by_emptying_its_conflict_file(folder):
    write(folder, {"p/lost.patch": change("test/test_lost.py")})
    torchgraft(*UPGRADE, cwd=folder, status=1)
    (folder / "q/lost.patch.conflict").unlink()
    torchgraft("status", *NEW_SET, cwd=folder, status=1)
    write(folder, {"q/lost.patch.conflict": ""})
    assert as_json("upgrade", "--continue", cwd=folder)["counts"]["obsolete"] == 1


@pytest.fixture
def two_conflicts(folder):
    write(
        folder, {f"p/{name}.patch": git_diff(OLD, marked(OLD, name)) for name in ("double", "half")}
    )
    release(folder / "new", OLD.replace("y = x * scale", "y = torch.mul(x, scale)"))
    report = as_json(*UPGRADE, cwd=folder, status=1)
    return [folder / each["conflict_files"][0] for each in report["files"]]


def resolve(conflict, test):
    new = OLD.replace("y = x * scale", "y = torch.mul(x, scale)")
    conflict.write_text(marked(new, test, "y = torch.mul(x, scale)"))


@pytest.mark.parametrize("together", [True, False])
def test_two_conflicts_in_one_file_have_a_file_each(folder, two_conflicts, together):
    first, second = two_conflicts
    assert [first.name, second.name] == ["test_a.py.conflict", "test_a.py.2.conflict"]
    resolve(first, "double")
    resolve(second, "half") if together else second.write_text(second.read_text() + "# begun\n")
    torchgraft("upgrade", "--continue", cwd=folder, status=not together)
    if not together:
        assert second.read_text().endswith("# begun\n")
        resolve(second, "half")
        torchgraft("upgrade", "--continue", cwd=folder)
    torchgraft("apply", *NEW_SET, cwd=folder)
    assert marks((folder / "tree" / PATH).read_text()) == ["TestA.test_half", "TestA.test_double"]


def test_a_conflict_stays_open_though_another_patch_of_its_file_is_carried(folder, two_conflicts):
    resolve(two_conflicts[0], "double")
    torchgraft("upgrade", "--continue", cwd=folder, status=1)
    two_conflicts[1].unlink()
    assert "file is gone" in torchgraft("status", *NEW_SET, cwd=folder, status=1).stdout


def test_a_resolution_that_defines_a_test_twice_is_refused(folder, two_conflicts):
    two_conflicts[0].write_text(twins("half", "half", "float", "double"))
    said = torchgraft("upgrade", "--continue", cwd=folder, status=2).stderr
    assert "TestA.test_half twice" in said


def test_each_mail_keeps_its_message_and_its_own_change(folder):
    second = git_diff(marked(OLD), marked(marked(OLD), "half"))
    diffs = {"first": git_diff(OLD, marked(OLD)), "second": second, "third": change()}
    mails = b"".join(mail(*each) for each in diffs.items())
    write(folder, {"p/all.patch": mails.replace(b"@@ -1 +1 @@", b"@@ -2 +2 @@")})
    torchgraft(*UPGRADE, cwd=folder)
    torchgraft("refresh", "--upstream", "old", "--patches", "p", cwd=folder)
    assert (folder / "q/all.patch").read_bytes() == (folder / "p/all.patch").read_bytes() == mails
    for command in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "base"],
        ["am", folder / "q/all.patch"],
    ):
        git(folder / "new", *command)
    assert git(folder / "new", "log", "--format=%s").split() == [
        b"third",
        b"second",
        b"first",
        b"base",
    ]


@pytest.fixture
def linked(folder):
    write(folder, {"linked/a.patch": git_diff(OLD, marked(OLD)), "common/b.patch": change()})
    (folder / "p").mkdir()
    (folder / "p/a.patch").symlink_to("../linked/a.patch")
    (folder / "p/common").symlink_to("../common")
    return folder


@pytest.mark.parametrize(("flags", "out"), [(("--out", "q"), "q"), (("--in-place",), "p")])
def test_links_to_patches_that_still_fit_stay_links(linked, flags, out):
    assert as_json(*ENDS, *flags, cwd=linked)["counts"]["carried"] == 2
    links = [str((linked / out / name).readlink()) for name in ("a.patch", "common")]
    assert links == ["../linked/a.patch", "../common"]


@pytest.mark.parametrize(("flags", "out"), [(("--out", "q"), "q"), (("--in-place",), "p")])
def test_a_shared_patch_is_never_rewritten_for_one_release(linked, flags, out):
    before = [snapshot(linked / name) for name in ("linked", "common")]
    release(linked / "new", twins("int", "half", "float"), "A: int = 1\n")
    torchgraft(*ENDS, *flags, cwd=linked, status=1)
    write(linked / out, {f"{OTHER}.conflict": "A: int = 2\n"})
    assert "no longer a link" in torchgraft("upgrade", "--continue", cwd=linked).stdout
    assert [snapshot(linked / name) for name in ("linked", "common")] == before
    torchgraft("apply", "--upstream", "new", "--patches", out, "--out", "t", "--strict", cwd=linked)
    assert (linked / "t" / OTHER).read_text() == "A: int = 2\n"


def test_refresh_writes_through_a_link(linked):
    folders = ("--upstream", "old", "--patches", "p", "--out", "t")
    assert "applied 2 of 2" in torchgraft("apply", *folders, cwd=linked).stdout
    (linked / "linked/a.patch").chmod(0o640)
    write(linked, {f"t/{PATH}": marked(marked(OLD), "half")})
    torchgraft("refresh", *folders, cwd=linked)
    assert (linked / "p/a.patch").is_symlink()
    assert (linked / "linked/a.patch").read_bytes() == git_diff(OLD, marked(marked(OLD), "half"))
    assert (linked / "linked/a.patch").stat().st_mode & 0o777 == 0o640


def test_a_link_to_a_folder_that_is_gone_is_an_error(linked):
    shutil.rmtree(linked / "common")
    assert "p/common: this link leads nowhere" in torchgraft(*UPGRADE, cwd=linked, status=2).stderr


@pytest.mark.parametrize("clashing", [PATH, OTHER])
def test_the_summary_names_the_file_that_is_in_conflict(folder, clashing):
    write(folder, {"p/both.patch": git_diff(OLD, marked(OLD)) + change()})
    changed = {PATH: OLD.replace("y = x * scale", "y = scale"), OTHER: "A = 3\n"}
    write(folder / "new", {clashing: changed[clashing]})
    said = torchgraft(*UPGRADE, cwd=folder, status=1).stdout
    assert f"both.patch: {clashing}: " in said
    assert "Renamed" not in said
    report = as_json(*UPGRADE, cwd=folder, status=1)
    assert [report["files"][0][key] for key in ("path", "new_path")] == [clashing] * 2
    assert (report["from"], report["to"]) == ("old", "new")


def test_a_killed_upgrade_in_place_is_one_whole_set_or_says_that_it_is_unfinished(
    folder, monkeypatch
):
    start = folder / "start"
    release(start / "old", OLD, SMALL)
    release(start / "new", "import os\n" + OLD, "import os\n" + SMALL)
    old_set = snapshot(
        write(start / "p", {"a.patch": git_diff(OLD, marked(OLD)), "b.patch": change()})
    )
    seen = set()
    for step in itertools.count():
        monkeypatch.chdir(root := shutil.copytree(start, folder / str(step)))
        arguments = {"from_": "old", "to": "new", "patches": "p", "in_place": True}
        if not killed_at(step, lambda: Project().upgrade(**arguments)):  # noqa: B023
            break
        if (root / "p/.upgrade/writing").exists():
            seen.add("unfinished")
            assert not Project().status(upstream="new", patches="p").ok
            assert (
                "upgrade was stopped"
                in Project().apply(upstream="new", patches="p", out="t").unfinished[0]
            )
            assert Project().upgrade(continue_=True, out="p").ok
        elif {n: c for n, c in snapshot(root / "p").items() if n[0] != "."} == old_set:
            seen.add("old")
            assert Project().upgrade(**arguments).ok
        # Or it was killed as it gave back its lock, and is done.
        assert Project().apply(upstream="new", patches="p", out="t", strict=True).ok
        assert marks((root / "t" / PATH).read_text()) == ["TestA.test_float"]
    assert seen == {"old", "unfinished"}
