"""A selector adds to the patches that are there, and only `--undo` takes a change back."""

import pytest

from support import as_json, snapshot, torchgraft, write
from torchgraft import Project

FILE = "test/test_a.py"
SOURCE = """
    import unittest

    import torch


    class TestA(unittest.TestCase):
        def test_one(self):
            self.assertEqual(torch.ones(1).sum().item(), 1)

        def test_two(self):
            self.assertEqual(torch.ones(2).sum().item(), 2)


    class TestB(unittest.TestCase):
        @unittest.skipUnless(torch.cuda.is_available(), "no CUDA")
        def test_three(self):
            self.assertEqual(torch.ones(3).cuda().sum().item(), 3)

        @unittest.skipUnless(torch.cuda.is_available(), "no CUDA")
        def test_four(self):
            self.assertEqual(torch.ones(4).cuda().sum().item(), 4)
"""
ONE, TWO = f"{FILE}::TestA::test_one", f"{FILE}::TestA::test_two"
THREE, FOUR = f"{FILE}::TestB::test_three", f"{FILE}::TestB::test_four"


@pytest.fixture
def folder(tmp_path):
    files = {f"upstream_tests/{name}/{FILE}": SOURCE for name in ("old", "new")}
    return write(tmp_path, files | {"torchgraft.toml": 'release = "old"'})


def adapter(folder, text):
    write(folder, {"adapters/a.toml": f"[[adapt]]\n{text}"})


def changed(folder, release="old"):
    """The numbers of the tests that the stored patch changes."""
    patch = folder / f"patches/{release}/{FILE}.patch"
    lines = patch.read_text().splitlines() if patch.exists() else []
    return {n for n in range(1, 5) if any(x[0] == "+" and f"ones({n}" in x for x in lines)}


def adapt(folder, *arguments):
    torchgraft("adapt", *arguments, cwd=folder)
    return changed(folder)


def test_each_selector_adds(folder):
    assert adapt(folder, ONE, "--move") == {1}
    assert adapt(folder, THREE) == {1, 3}
    assert adapt(folder, TWO, "--move") == {1, 2, 3}
    assert adapt(folder, FOUR) == {1, 2, 3, 4}


def test_a_plain_adapt_keeps_what_was_moved(folder):
    adapt(folder, ONE, "--move")
    assert adapt(folder) == {1, 3, 4}
    torchgraft("adapt", "--check", cwd=folder)


def test_keep_cpu_holds_for_its_own_tests_only(folder):
    adapt(folder, ONE, "--move")
    adapt(folder, TWO, "--keep-cpu")
    adapt(folder)
    patch = (folder / f"patches/old/{FILE}.patch").read_text()
    assert "ones(1, device=device_type)" in patch
    assert "ones(2, device=device)" in patch


@pytest.mark.parametrize("adapter_comes_first", [True, False])
def test_what_was_asked_for_outlasts_an_adapter_and_an_upgrade(folder, adapter_comes_first):
    if not adapter_comes_first:
        adapt(folder, ONE, "--move")
    adapter(folder, f"tests = ['{THREE}']")
    if adapter_comes_first:
        adapt(folder, ONE, "--move")
    assert adapt(folder) == {1, 3}
    torchgraft("upgrade", "--from", "old", "--to", "new", cwd=folder)
    torchgraft("adapt", "--release", "new", cwd=folder)
    assert changed(folder, "new") == {1, 3}


def test_an_adapter_still_takes_back_its_own_changes(folder):
    adapter(folder, f"tests = ['{FILE}']\nmove = true")
    assert adapt(folder, ONE, "--move") == {1, 2, 3, 4}
    adapter(folder, f"tests = ['{FILE}']")
    assert adapt(folder) == {3, 4}


def test_undo_takes_back_just_its_tests_until_they_are_selected_again(folder):
    adapt(folder, "--move")
    assert adapt(folder, "--undo", ONE, "--undo", FOUR) == {2, 3}
    assert adapt(folder) == {2, 3}
    assert adapt(folder, FOUR) == {2, 3, 4}
    assert adapt(folder, ONE, "--move") == {1, 2, 3, 4}
    assert adapt(folder, "--undo", f"{FILE}::TestB") == {1, 2}
    assert adapt(folder, THREE) == {1, 2, 3}
    Project(folder).adapt(undo=FILE)
    assert snapshot(folder / "patches") == {}


def test_undo_leaves_an_adapters_changes_to_the_adapter(folder):
    adapter(folder, f"tests = ['{FILE}']")
    adapt(folder, FILE, "--move")
    assert adapt(folder, "--undo", ONE) == {2, 3, 4}
    error = torchgraft("adapt", "--undo", THREE, cwd=folder, status=2).stderr
    assert "a.toml" in error
    assert "exclude" in error
    assert adapt(folder) == {2, 3, 4}


@pytest.mark.parametrize("flag", ["--move", "--undo"])
@pytest.mark.parametrize(
    ("selector", "hint"),
    [
        (f"{FILE}::TestA::test_tw", "TestA::test_two"),
        (f"{FILE}::Test", "TestA"),
        (f"{FILE}::test_two", "mean TestA::test_two?"),
        (f"{FILE}::TestB::test_two", "mean TestA::test_two?"),
        (f"{FILE}::TestA::test_twi*", "TestA::test_two"),
        ("test/*.py::TestA::test_tw", "names no test"),
        ("test/test_b.py", FILE),
        ("test/nn*", "matches no Python file"),
    ],
)
def test_a_selector_that_matches_nothing_changes_no_file(folder, flag, selector, hint):
    adapt(folder, ONE, "--move")
    before = snapshot(folder / "patches")
    assert hint in torchgraft("adapt", THREE, flag, selector, cwd=folder, status=2).stderr
    assert snapshot(folder / "patches") == before


def test_a_glob_selects_only_the_files_that_have_the_test(folder):
    write(folder, {"upstream_tests/old/test/test_b.py": "def test_other(): ...\n"})
    report = as_json("adapt", "test/*.py::TestB::test_t*", cwd=folder)
    assert [file["path"] for file in report["files"]] == [FILE]
    assert changed(folder) == {3}


def test_a_broken_profile_is_an_error_and_nothing_is_written(folder):
    write(folder, {"backends/gates.toml": 'extends = "cuda"\n[gate_flags]\nHAVE_GPU = "one"\n'})
    assert "gates.toml" in torchgraft("adapt", cwd=folder, status=2).stderr
    assert changed(folder) == set()


@pytest.mark.parametrize(
    ("selector", "hint"),
    [
        (f"{FILE}::TestB::test_thre", "Did you mean TestB::test_three?"),
        (f"{FILE}::test_fuor", "Did you mean TestB::test_four?"),
        (f"{FILE}::TestA.test_two", "Did you mean TestA::test_two?"),
        (f"{FILE}::TestA::test_unlike_any", "names no test.\n"),
        ("test_four", f"FILE::CLASS::test_four. It is in {FILE}."),
    ],
)
def test_a_misspelt_test_gets_a_hint_or_none(folder, selector, hint):
    assert hint in torchgraft("adapt", selector, cwd=folder, status=2).stderr
