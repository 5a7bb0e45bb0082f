"""A test that the user names is moved even in doubt, and a run decides."""

import pytest

from support import as_json, snapshot, torchgraft, write

FILE = "test/test_a.py"
SOURCE = """
    import unittest

    import torch
    from torch.utils.data import DataLoader


    def data():
        return torch.ones(2)


    class TestA(unittest.TestCase):
        def test_unsure(self):
            self.assertEqual(torch.ones(2, device="cpu").untyped_storage().nbytes(), 8)

        def test_wrong(self):
            self.assertEqual(torch.ones(3).device.type, "cpu")

        def test_idle(self):
            if DataLoader is None:
                torch.ones(4, device="cpu")

        def test_shares(self):
            self.assertEqual(data().sum(), 2)

        def test_shares_too(self):
            self.assertTrue(callable(data))  # it never uses the device, and need not

        def test_plain(self):
            self.assertEqual(1 + 1, 2)

        @unittest.skipUnless(torch.cuda.is_available(), "no CUDA")
        def test_sleeps(self):
            torch.cuda._sleep(1)
"""
FOLDERS = ("--upstream", "up", "--patches", "p", "--release", "2.8.0")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {f"up/{FILE}": SOURCE})


def named(*tests):
    return [f"{FILE}::TestA::test_{each}" for each in tests]


def short(rows):
    return {row["test"].rpartition("test_")[2]: row for row in rows}


def test_a_run_keeps_what_holds_and_takes_back_the_rest(folder, python):
    command = ("adapt", *named("unsure", "wrong", "idle", "shares"), "--move", *FOLDERS)
    report = as_json(*command, "--python", python, cwd=folder)
    decisions = short(report["decisions"])
    assert {name: row["decision"] for name, row in decisions.items()} == {
        "unsure": "held",
        "wrong": "taken back",
        "idle": "taken back",
        "shares_too": "held",
    }
    assert "it came along with TestA.test_shares" in decisions["shares_too"]["reason"]
    assert short(report["moved"]).keys() == {"unsure", "shares", "shares_too"}
    left = short(report["left"])
    assert "taken back: it fails on sim" in left["wrong"]["reason"]
    assert "never uses the device" in left["idle"]["reason"]
    assert "--verify" in left["wrong"]["advice"]
    assert report["warnings"] == []
    before = snapshot(folder / "p")
    assert as_json("adapt", FILE + "::TestA::test_unsure", *FOLDERS, cwd=folder)["warnings"] == []
    assert snapshot(folder / "p") == before
    assert "test_wrong" not in before[f"{FILE}.patch"].decode().partition('"named"')[2][:200]


def test_with_nothing_to_run_it_says_that_the_move_is_not_checked(tmp_path):
    files = {"torchgraft.toml": 'release = "2.8.0"', f"upstream_tests/2.8.0/{FILE}": SOURCE}
    folder, no_cache = write(tmp_path, files), {"TORCHGRAFT_CACHE": str(tmp_path / "cache")}
    done = torchgraft("adapt", *named("wrong"), "--move", cwd=folder, env=no_cache)
    assert "no test could be run" in done.stderr
    assert "test_wrong was moved in doubt, and no run has checked that" in done.stderr
    assert "no run has checked that" in torchgraft("adapt", cwd=folder, env=no_cache).stderr


def test_a_class_or_a_pattern_moves_only_what_reading_is_sure_of(folder):
    for selector in (f"{FILE}::TestA", f"{FILE}::TestA::test_*"):
        report = as_json("adapt", selector, "--move", "--diff", *FOLDERS, cwd=folder)
        assert short(report["moved"]).keys() == {"shares", "shares_too"}
        assert "Name the test" in short(report["left"])["unsure"]["advice"]


def test_an_excluded_test_never_comes_along(tmp_path):
    adapter = f"[[adapt]]\ntests = {named('shares')}\nexclude = {named('shares_too')}\nmove = true"
    files = {"torchgraft.toml": 'release = "r"', f"upstream_tests/r/{FILE}": SOURCE}
    report = as_json("adapt", cwd=write(tmp_path, files | {"adapters/a.toml": adapter}))
    assert report["moved"] == []
    assert "shares code with TestA.test_shares_too" in short(report["left"])["shares"]["reason"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_left_speaks_of_the_selected_tests_and_says_what_to_do(folder, by_hand):
    if by_hand:
        line = (folder / "up" / FILE).read_text().splitlines()[0]
        patch = f"--- a/{FILE}\n+++ b/{FILE}\n@@ -1,2 +1,3 @@\n+import os\n {line}\n \n"
        write(folder, {f"p/{FILE}.patch": patch})
    selected = named("plain", "sleeps")
    said = torchgraft("adapt", *selected, "--move", "--left", *FOLDERS, cwd=folder).stdout
    reasons = {line.split(": ", 1)[1] for line in said.splitlines() if line.startswith(FILE)}
    assert reasons == {
        "not moved: no rule sees where it makes a tensor. Change it by hand with `torchgraft edit`.",
        "torch.cuda._sleep is CUDA's alone. Change it by hand with `torchgraft edit`, or write a rule.",
    }
    said = torchgraft("adapt", *named("plain"), "--left", *FOLDERS, cwd=folder).stdout
    assert "_sleep" not in said
