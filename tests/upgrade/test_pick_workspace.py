"""`pick` in a workspace with three releases, where a change lies in hand edits."""

import shutil

import pytest

from support import snapshot, write
from team import BY_HAND, NEW, RULED, founder, isolate

OTHERS = ("two", "three")


@pytest.fixture
def person(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path / "cache")
    person = founder(tmp_path / "team")
    shutil.copytree(person.root / "upstream_tests/two", person.root / "upstream_tests/three")
    with (person.root / "torchgraft.toml").open("a") as config:
        config.writelines(f'[releases.{n}]\nsource = "upstream_tests/{n}"\n' for n in OTHERS)
    person.does("upgrade", "--to", "two", "--to", "three")
    person.commit()
    return person


def adapted(person, release, path=RULED):
    """Returns an adapted file, once the release's patches are seen to be what `adapt` would write."""
    person.does("adapt", "--check", "--release", release)
    person.does("apply", "--release", release)
    return person.file(path, release).read_text()


def edit(person, release, old, new):
    person.file(RULED, release).write_text(adapted(person, release).replace(old, new))
    person.does("refresh", "--release", release, "-m", f"for {release}")
    person.commit()


def test_one_command_reaches_every_release(person):
    edit(person, "three", "total == 8", "total >= 8")
    person.changes("total == 2", "total >= 2")
    person.changes("total == 4", "total >= 4", BY_HAND)
    person.commit()
    assert person.does("pick", "HEAD", "--check", status=1).count("lacking: ") == 4
    assert person.does("pick", "HEAD").count("carried: ") == 4
    for release in OTHERS:
        assert "total >= 2" in adapted(person, release)
        assert "total >= 4" in adapted(person, release, BY_HAND)
        assert "# reason: a reason" in person.edits(RULED, release).read_text()
    assert "total >= 8" in adapted(person, "three") and "total >= 8" not in adapted(person, "two")
    person.commit()
    person.does("pick", "HEAD~2..", "--check")
    person.does("pick", "HEAD~1")
    assert not person.git("status", "--porcelain").stdout


def test_the_source_is_the_release_that_the_commit_changed(person):
    edit(person, "three", "total == 8", "total >= 8")
    person.does("pick", "HEAD")
    assert all("total >= 8" in adapted(person, release) for release in ("one", "two"))


def test_a_release_with_patches_is_reached_though_the_config_does_not_name_it(person):
    for folder in ("upstream_tests", "patches"):
        shutil.copytree(person.root / folder / "two", person.root / folder / "2.9.0")
    person.commit()
    edit(person, "one", "total == 2", "total >= 2")
    person.does("pick", "HEAD")
    assert "total >= 2" in adapted(person, "2.9.0")


def test_a_withdrawn_edit_is_withdrawn_everywhere(person):
    before = snapshot(person.root / "patches/two")
    for old, new in (("total == 2", "total >= 2"), ("total >= 2", "total == 2")):
        edit(person, "one", old, new)
        person.does("pick", "HEAD")
        person.commit()
    assert snapshot(person.root / "patches/two") == before
    assert not person.edits(RULED, "two").exists()


def test_a_selection_is_carried_and_taken_back(person):
    (person.root / "adapters/tests.toml").write_text(f'[[adapt]]\ntests = ["{RULED}::test_a"]\n')
    person.does("adapt")
    person.commit()
    person.does("pick", "HEAD")
    assert adapted(person, "two").count(".cuda()") == 3
    person.commit()
    person.does("adapt", f"{RULED}::test_c")
    person.commit()
    person.does("pick", "HEAD")
    assert adapted(person, "two").count(".cuda()") == 2
    person.commit()
    person.does("adapt", "--undo", f"{RULED}::test_c")
    person.commit()
    person.does("pick", "HEAD")
    assert adapted(person, "two").count(".cuda()") == 3


def test_one_resolution_settles_the_conflict_in_every_release(person):
    edit(person, "one", "mean == 2, c", "mean == 3, c")
    output = person.does("pick", "HEAD", status=1)
    assert all(f"patches/{release}/{RULED}.conflict" in output for release in OTHERS)
    assert "pick --continue" in person.does("status", "--release", "two", status=1)
    assert "pick" in person.does("upgrade", "--to", "two", status=2)
    conflict = person.root / f"patches/two/{RULED}.conflict"
    text = conflict.read_text()
    rest = text[text.index(">>>>>>>") :].partition("\n")[2]
    conflict.write_text(text[: text.index("<<<<<<<")] + "    assert mean == 3.0, c\n" + rest)
    person.does("pick", "--continue")
    assert all("mean == 3.0, c" in adapted(person, release) for release in OTHERS)
    person.does("pick", "HEAD", "--check")


def test_the_module_that_the_rules_add_comes_and_goes_with_its_users(person):
    gated = """
        import torch
        from torch.testing._internal.inductor_utils import HAS_CUDA
        import unittest

        @unittest.skipIf(not HAS_CUDA, "needs Triton")
        def test_gated():
            torch.compile(torch.neg)(torch.ones(1).cuda())
    """
    write(person.root / "upstream_tests", {f"{name}/{NEW}": gated for name in ("one", *OTHERS)})
    person.commit()
    before = snapshot(person.root / "patches/two")
    person.does("adapt", NEW)
    person.commit()
    person.does("pick", "HEAD")
    assert "accelerator_utils" in adapted(person, "two", NEW)
    assert (
        snapshot(person.root / "patches/two").keys()
        == snapshot(person.root / "patches/one").keys() | before.keys()
    )
    person.commit()
    person.does("adapt", "--undo", NEW)
    person.commit()
    person.does("pick", "HEAD")
    assert snapshot(person.root / "patches/two") == before
