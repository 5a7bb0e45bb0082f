"""The account of real runs on the simulator."""

import json
import subprocess
import time

import pytest

from support import COMMAND, as_json, torchgraft, write

FILES = {
    "test/test_mixed.py": """
        import unittest, torch
        TEST_CUDA = torch.cuda.is_available()

        class TestMixed(unittest.TestCase):
            def test_on(self): torch.ones(1).npu()
            def test_wrong(self): assert torch.ones(1).npu().item() == 2
            def test_idle(self): torch.ones(1)
            def test_idle_here(self): TEST_CUDA and torch.ones(1).cuda()
            @unittest.expectedFailure
            def test_known(self): assert torch.ones(1).npu().item() == 2
            @unittest.skipIf(not TEST_CUDA, "no CUDA")
            def test_gated(self): pass

        if TEST_CUDA:
            class TestHidden(unittest.TestCase):
                def test_hidden(self): pass
    """,
    "test/test_broken.py": """
        import no_such_module
        def test_one(): x.cuda()
        def test_two(): pass
    """,
    "test/test_leaving.py": """
        import sys, torch
        if not torch.cuda.is_available():
            sys.exit(0)
        def test_three(): pass
    """,
    "api_suites/test_ours.py": "import torch\ndef test_ours(): torch.ones(1).npu()\n",
}
WHOLE = {
    "passed_on_device": 2,
    "failed": 1,
    "excused": 1,
    "skipped": 1,
    "cpu_only": 2,
    "not_collected": 4,
}


@pytest.fixture
def run(tmp_path, python):
    write(tmp_path / "tree", FILES)
    flags = ("--tree", "tree", "--python", python, "--backend", "sim", "--out", "out", "-j", 1)
    return lambda *more, status=1: as_json("run", *flags, *more, cwd=tmp_path, status=status)


def present(report):
    return {part: count for part, count in report["account"].items() if count}


def test_each_selected_test_is_in_one_part(run, tmp_path):
    made = run()
    assert made["account"] == WHOLE
    assert (made["share"]["passed"], made["share"]["tests"]) == (1, 8)
    reported = as_json("report", "out", cwd=tmp_path, status=1)
    assert reported["account"] == WHOLE
    lifts = {group["tests"][0].rpartition("::")[2]: group["lift"] for group in reported["skips"]}
    assert lifts["test_one"] == "Install no_such_module in the target interpreter."
    assert "adapt test/test_mixed.py --left" in lifts["test_hidden"]
    assert torchgraft("report", "out", cwd=tmp_path, status=1).stdout.startswith(
        "Of 8 tests that upstream runs on CUDA, 1 passes on this simulated device (12%).\n"
    )
    assert present(run("--last-failed")) == {"failed": 1, "not_collected": 2}


def test_tests_that_were_not_selected_are_not_missed(run):
    made = run("test/test_mixed.py", "test/test_leaving.py", "-k", "hidden or (test_on)", status=0)
    assert present(made) == {"passed_on_device": 1, "not_collected": 1}


def test_joined_shards_have_the_account_of_the_whole(run, tmp_path, python):
    for shard in ("1/2", "2/2"):
        flags = ["--tree", "tree", "--python", python, "--backend", "sim", "--out", "out"]
        subprocess.run([*COMMAND, "run", *flags, "--shard", shard], cwd=tmp_path, check=False)
    assert as_json("report", "out", cwd=tmp_path, status=1)["account"] == WHOLE


def test_a_stopped_run_counts_what_it_never_came_to(run, tmp_path, python):
    waits = """
        import pathlib, time
        def test_waits():
            if not (mark := pathlib.Path(__file__).with_name("began")).exists():
                mark.touch()
                time.sleep(600)
        def test_after(): pass
    """
    write(tmp_path / "tree", {"test/test_waits.py": waits})
    flags = ["--tree", "tree", "--python", python, "--backend", "sim", "--out", "out", "-j", "1"]
    with subprocess.Popen([*COMMAND, "run", *flags], cwd=tmp_path) as first:
        while first.poll() is None and not (tmp_path / "tree/test/began").exists():
            time.sleep(0.05)
        first.terminate()
    stopped = json.loads((tmp_path / "out/results.json").read_text())
    assert sum(stopped["account"].values()) == sum(WHOLE.values()) + 2
    assert stopped["share"]["may_be_cuda_tests"]
    assert run("--resume")["account"] == WHOLE | {"cpu_only": 4}
