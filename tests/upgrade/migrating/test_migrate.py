"""The preamble, whole sets of patches, the workspace's folder, and the proof."""

import tomllib

import pytest

from hand_patches import IMPORTS, RELEASE, diff, in_a_class, migrate, write_set
from support import as_json, killed_at, snapshot, torchgraft, write
from torchgraft import Project, TorchgraftError
from torchgraft.backends.vocabulary import built_in_vocabulary
from torchgraft.upgrade.migrating.proving import Ending, compared
from torchgraft.upgrade.migrating.spelling import Spelling

PLAIN = f"# Licence\n{IMPORTS}def test_a():\n    assert 1\n"
COMMAND = ("migrate", "old", "--upstream", "up", "--out", "new", "--release", RELEASE)


def with_lines(top="", after_imports=""):
    return PLAIN, top + PLAIN.replace("TestCase\n", f"TestCase\n{after_imports}")


def test_the_preamble_is_found_in_the_patches_and_keeps_its_order_and_side(tmp_path):
    fake = "import torch\nimport acme\ntorch.version.cuda = acme.version\n"
    files = {
        "test/test_a.py": with_lines(fake + "import acme.testing\n", "TEST_CUDA = True\n"),
        "test/test_b.py": with_lines("import acme.testing\n" + fake, "TEST_CUDA=True\n"),
        "test/test_c.py": with_lines("import acme  # noqa\n", "ONLY_HERE = 1\n"),
    }
    done = migrate(tmp_path, files)
    assert done.verdicts == ["preamble", "preamble", "remainder"]
    assert done.edits("test/test_c.py") == ["+ONLY_HERE = 1"]
    tables = tomllib.loads((done.root / "adapters/preamble.toml").read_text())["adapt"]
    assert tables[1] == {
        "preamble": ["import acme.testing", "import acme", "import torch", fake.splitlines()[2]],
        "after_imports": ["TEST_CUDA=True"],
        "tests": ["test/test_b.py"],
    }
    assert done.text("test/test_b.py").startswith("# Licence\nimport acme.testing\n")


def test_a_shared_line_passes_no_helper_and_no_other_code(tmp_path):
    trying = "try:\n    import extra\nfinally:\n    pass\n"
    old = PLAIN.replace("TestCase\n", f"TestCase\n{trying}FIRST = 1\nLAST = 2\n")
    above = ("import torch\n", "TEST_CUDA\n", "TestCase\n", "pass\n", "FIRST = 1\n", "LAST = 2\n")
    new = [old.replace(line, f"{line}import acme\n") for line in above]
    files = {f"test/test_{number}.py": (old, text) for number, text in enumerate(new)}
    files["test/test_a.py"] = with_lines("import torch\nsaved = torch.jit.script\nimport acme\n")
    done = migrate(tmp_path, files)
    assert done.verdicts == [*["preamble"] * 4, "remainder", "preamble", "remainder"]
    assert [done.text(f"test/test_{number}.py") for number in range(1, 6)] == new[1:]
    assert done.text().index("saved") < done.text().index("import acme")


def test_an_edit_that_several_files_share_is_stated_once(tmp_path):
    old = PLAIN + '\n\nif __name__ == "__main__":\n    if is_big():\n        run_tests()\n'
    new = old.replace("if is_big():\n        ", "")
    files = {"test/test_a.py": (old, new), "test/test_b.py": (old.replace("big", "fast"), new)}
    done = migrate(tmp_path, files | {"test/test_c.py": (old, old.replace("big", "small"))})
    assert done.verdicts == ["preamble", "preamble", "remainder"]
    assert list(done.result.substitutions.values()) == [2]
    assert done.text() == new


def test_a_gate_that_the_rules_leave_and_several_patches_delete_is_a_substitution(tmp_path):
    gated = '-@unittest.skipIf(not TEST_CUDA, "no CUDA")\n def test_a(self):\n     torch.{}'
    calls = {"a": "cuda._sleep(1)", "b": "ones(1).cuda()"}
    files = {f"test/test_{n}.py": in_a_class(gated.format(call)) for n, call in calls.items()}
    done = migrate(tmp_path, files)
    assert done.verdicts == ["preamble", "rules"]
    assert done.text() == files["test/test_a.py"][1]


def test_the_workspace_upgrades(tmp_path, python):
    slow = PLAIN.replace("def test_a", "@unittest.skip('slow')\ndef test_a")
    done = migrate(
        tmp_path,
        {
            "test/test_a.py": (PLAIN, f"import acme\n{slow}"),
            "test/test_b.py": with_lines("import acme\n"),
        },
    )
    later = PLAIN.replace("import unittest", "import os\nimport unittest").replace("1", "2")
    write(tmp_path / "later", {"test/test_a.py": later, "test/test_b.py": later})
    project = Project(done.root)
    project.fetch("2.9.0", source=str(tmp_path / "later"), python=python)
    assert project.upgrade(to="2.9.0").ok
    text = (project.apply(release="2.9.0").tree / "test/test_a.py").read_text()
    assert text.startswith("# Licence\nimport acme\nimport os\n")
    assert text.endswith("@unittest.skip('slow')\ndef test_a():\n    assert 2\n")


def test_a_series_with_several_files_in_a_patch_and_changes_outside_the_tests(tmp_path):
    old, named = in_a_class("""
         @unittest.skipIf(not TEST_CUDA, "no CUDA")
         def test_a(self):
        -    self.assertEqual(torch.ones(2).cuda().sum(), 2, atol=1e-6, rtol=0)
        +    self.assertEqual(torch.ones(2).npu().sum(), 2, atol=1e-6, rtol=0)
        """)
    kernel, library = (
        diff("torch/csrc/a.cpp", "a;\n", "b;\n"),
        diff("torch/a.py", "a = 1\n", "a = 2\n"),
    )
    loosened = diff("test/test_a.py", named, named.replace("1e-6", "1e-1"))
    write(tmp_path / "up", {"test/test_a.py": old, "torch/a.py": "a = 1\n"})
    patches = {
        "series": "z-device\nloosen.patch\nkernel.patch\nbroken.patch\n",
        "z-device": diff("test/test_a.py", old, named),
        "loosen.patch": b"Subject: [PATCH] The chip rounds\n\nAt length.\n" + loosened + library,
        "kernel.patch": b"Words.\n" + kernel,
        "broken.patch": diff("test/test_a.py", "x\n", "y\n"),
    }
    before = snapshot(write(tmp_path / "old", patches))
    done = migrate(tmp_path)

    assert done.verdicts == ["rules", "remainder", "remainder", "remainder"]
    assert not done.result.ok and done.result.files[3].error
    assert snapshot(tmp_path / "old") == before
    new = snapshot(done.root / "patches" / RELEASE)
    assert new["series"] == b"loosen.patch\nkernel.patch\ntest/test_a.py.patch\n"
    assert (new["kernel.patch"], new["broken.patch.rejected"]) == (
        before["kernel.patch"],
        before["broken.patch"],
    )
    assert new["loosen.patch"].endswith(library) and b"test_a.py" not in new["loosen.patch"]
    assert done.text("torch/a.py") == "a = 2\n"
    # It needs no interpreter, and there would be none to download.
    torchgraft("apply", cwd=done.root, env={"TORCHGRAFT_CACHE": str(tmp_path / "cache")})
    assert (
        "edited: test/test_a.py: from loosen.patch: The chip rounds\n"
        in torchgraft("status", cwd=done.root).stdout
    )
    summary = torchgraft(*COMMAND, cwd=tmp_path, status=1).stdout
    assert "Hand patches deleted: 1 of 4." in summary and "nothing is proved" in summary
    assert " TestA.test_a`" in summary.partition("Hand edits that weaken a test (1)")[2]


def test_a_vendors_own_profile_names_the_device(tmp_path):
    sides = in_a_class("""
         @unittest.skipIf(not TEST_CUDA, "no CUDA")
         def test_a(self):
        -    torch.ones(2).cuda()
        +    torch.ones(2).acme()
        """)
    write(tmp_path, {"acme.toml": 'version = 1\ndevice_type = "acme"\n'})
    done = migrate(tmp_path, {"test/test_a.py": sides}, backend=tmp_path / "acme.toml")
    assert done.verdicts == ["rules"]
    assert 'backend = "acme"' in (done.root / "torchgraft.toml").read_text()


@pytest.mark.parametrize(
    "name", ["torchgraft.toml", "adapters/tests.toml", f"patches/{RELEASE}/a.patch"]
)
def test_other_work_is_never_overwritten(tmp_path, name):
    done = migrate(tmp_path, {"test/test_a.py": with_lines("import acme\n")})
    before = snapshot(write(done.root, {name: "# mine\n"}))
    assert name in torchgraft(*COMMAND, cwd=tmp_path, status=2).stderr
    assert snapshot(done.root) == before


def test_the_hand_patches_are_not_written_into(tmp_path):
    write_set(tmp_path, {"test/test_a.py": with_lines("import acme\n")})
    before = snapshot((tmp_path / "old").rename(tmp_path / "patches").parent)
    with pytest.raises(TorchgraftError, match="would be written"):
        Project(tmp_path).migrate(tmp_path / "patches", upstream=tmp_path / "up", out=tmp_path)
    assert snapshot(tmp_path) == before


def test_patches_for_another_release_leave_nothing_in_the_way(tmp_path):
    write_set(tmp_path, {"test/test_a.py": with_lines(after_imports="a = 1\n")})
    write(tmp_path / "up", {"test/test_a.py": "def test_b(): ...\n"})
    assert "another release" in torchgraft(*COMMAND, cwd=tmp_path, status=2).stderr
    assert migrate(tmp_path, {"test/test_a.py": with_lines("import acme\n")}).result.ok


def test_a_second_migration_takes_the_place_of_the_first_even_after_a_kill(tmp_path):
    files = {f"test/test_{name}.py": with_lines("import acme\n") for name in "ab"}
    migrate(tmp_path, files)
    (tmp_path / "old/test/test_b.py.patch").unlink()
    step = 0
    while killed_at(step := step + 5, lambda: migrate(tmp_path)):
        pass
    done = migrate(tmp_path)
    assert step > 5 and done.verdicts == ["remainder"]
    assert [file.name for file in done.root.glob("patches/*/*/*.patch")] == ["test_a.py.patch"]


ON_DEVICE, OFF_DEVICE, SKIPPED, FAILED = (
    Ending.ON_DEVICE,
    Ending.OFF_DEVICE,
    Ending.SKIPPED,
    Ending.FAILED,
)


@pytest.mark.parametrize(
    ("before", "after", "lost", "gained"),
    [
        ({"A::test_a": ON_DEVICE}, {"A::test_a": OFF_DEVICE}, 1, 0),
        ({"A::test_a": OFF_DEVICE}, {"A::test_a": FAILED}, 1, 0),
        ({"A::test_a": OFF_DEVICE}, {"A::test_a": ON_DEVICE}, 0, 1),
        ({"A::test_a": ON_DEVICE}, {"A::test_b": ON_DEVICE}, 1, 1),
        ({"A::test_a_npu": ON_DEVICE}, {"A::test_a_cuda": ON_DEVICE}, 0, 0),
        ({"ACPU::test_a_cpu": OFF_DEVICE}, {"ACPU::test_a_cpu": SKIPPED}, 0, 0),
        ({"A::test_a": OFF_DEVICE}, {"ADeviceNPU::test_a_npu": ON_DEVICE}, 0, 1),
        ({"A::test_npu": ON_DEVICE, "A::test_cuda": ON_DEVICE}, {"A::test_cuda": ON_DEVICE}, 1, 0),
    ],
)
def test_what_counts_as_lost(before, after, lost, gained):
    runs = ({f"a.py::{name}": end for name, end in run.items()} for run in (before, after))
    proof = compared(*runs, "npu", Spelling(built_in_vocabulary()))
    assert (len(proof.lost), len(proof.gained)) == (lost, gained)


def test_the_proof_keeps_hand_work_where_a_test_would_be_lost(tmp_path, python):
    moved = in_a_class("""
         def test_moved(self):
        -    self.assertEqual(torch.ones(2).sum(), 2)
        +    self.assertEqual(torch.ones(2).npu().sum(), 2)
         def test_gained(self):
             self.assertEqual(torch.ones(3).sum(), 3)
         def test_in_doubt(self):
        -    self.assertFalse(torch.ones(2).is_mkldnn)
        +    self.assertFalse(torch.ones(2).npu().is_mkldnn)
         def test_half_moved(self):
        -    self.assertRaises(RuntimeError, torch.add, torch.ones(2), torch.ones(2))
        +    self.assertRaises(RuntimeError, torch.add, torch.ones(2), torch.ones(2).npu())
        """)
    twins = in_a_class("""
        -@unittest.skipIf(not TEST_CUDA, "no CUDA")
         def test_a(self, device):
        -    self.assertTrue(torch.ones(2, device="cuda").all())
        +    self.assertTrue(torch.ones(2, device="npu").all())
        """)
    making = (
        "from torch.testing._internal.common_device_type import instantiate_device_type_tests\n"
        "instantiate_device_type_tests(TestA, globals())\n"
    )
    reading = "def test_b():\n    assert '#' in open(__file__).readline()\n"
    files = {
        "test/test_a.py": moved,
        "test/test_b.py": (twins[0] + making, f"import torch_npu.testing\n{twins[1]}{making}"),
        "test/test_c.py": (reading, f"# No rule can know that a test reads this.\n{reading}"),
    }
    write_set(tmp_path, files)
    options = ("--move", "--python", python, "--backend", "sim", "-j", "1")

    first = as_json(*COMMAND, *options, "--shard", "1/3", cwd=tmp_path)
    assert [file["proved"] for file in first["files"]] == [True, False, False]
    a, b, c = as_json(*COMMAND, *options, cwd=tmp_path)["files"]
    assert all(file["proved"] and not file["lost"] for file in (a, b, c))
    assert a["gained"] == ["test/test_a.py::TestA::test_gained"]
    assert a["kept_for"] == ["test/test_a.py::TestA::test_half_moved"]
    assert (a["verdict"], a["lines_left"], b["gained"]) == ("remainder", 2, [])
    assert 'decision = "held"' in (tmp_path / f"new/adapters/verified/{RELEASE}.toml").read_text()
    assert not torchgraft("adapt", "--check", cwd=tmp_path / "new").stderr
    assert (c["verdict"], c["kept_for"]) == ("remainder", ["test/test_c.py::test_b"])
    assert (tmp_path / "new/patches" / RELEASE / "test/test_c.py.patch").read_bytes() == (
        tmp_path / "old/test/test_c.py.patch"
    ).read_bytes()
    assert as_json("run", "-j", "1", cwd=tmp_path / "new")["counts"]["passed_on_device"] >= 4
