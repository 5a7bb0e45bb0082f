"""One suite with every fault, run once. Each fault has a sound test on both sides."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from support import COMMAND, as_json, outcomes, torchgraft, write

FAULTS = {
    "segfault": ("ctypes.string_at(0)", "crashed"),
    "abort": ("os.abort()", "crashed"),
    "exit": ("os._exit(0)", "crashed"),
    "kills_its_host": ("os.kill(os.getppid(), 9); time.sleep(60)", "crashed"),
    "hang": ("time.sleep(60)", "timeout"),
    "hang_in_c": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, [2, 14, 15]); ctypes.PyDLL(None).sleep(60)",
        "timeout",
    ),
    "memory": ("kept = torch.ones(2**29); time.sleep(60)", "crashed"),
    "system_exit": ("sys.exit(0)", "failed"),
    "interrupt": ("raise KeyboardInterrupt", "error"),
    "subtest": ("with self.subTest(n=1): self.fail()", "failed"),
    "poison": ("Fault('add', 'values'); torch.ones(1).npu(); self.fail()", "failed"),
    "daemon": (
        "open('daemon', 'w').write(str(subprocess.Popen(['sleep', '600'], start_new_session=True).pid))",
        "passed",
    ),
    "fork": ("os.fork()", "passed"),
    "mixed": ("torch.nn.Linear(2, 2)(torch.ones(2).npu())", "failed"),
    "limit": ("torch.batch_norm_stats(torch.ones(2, 2).npu(), 1e-5)", "failed"),
}
TOP = "import ctypes, os, signal, subprocess, sys, time, unittest, torch\nfrom torchgraft_sim.faults import Fault\n"
SOUND = "x = torch.ones(1).npu(); assert (x + x).item() == 2"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, python):
    methods = "".join(
        f"    def test_{n:02}_{name}(self):\n        {code}\n    def test_{n:02}_then(self):\n        {SOUND}\n"
        for n, (name, (code, _)) in enumerate(FAULTS.items())
    )
    root = write(tmp_path_factory.mktemp("faults"), {
        "test/test_faults.py": f"{TOP}class TestFaults(unittest.TestCase):\n{methods}",
        "test/test_missing.py": "import no_such_module",
        "test/test_syntax.py": "def (",
        "test/test_dies.py": "import os; os._exit(0)",
        "test/test_leaves.py": "import sys; print('no GPU'); sys.exit(0)",
    })  # fmt: skip
    limits = ("--timeout", "6", "--memory-gb", "1.5")
    report = as_json("run", "--tree", ".", "--python", python, *limits, cwd=root, status=1)
    return root, report


def named(report, name):
    return next(test for test in report["tests"] if test["id"].endswith(f"_{name}"))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_costs_one_test(faulty, name):
    report, number = faulty[1], list(FAULTS).index(name)
    assert outcomes(report)[f"test_{number:02}_{name}"] == FAULTS[name][1]
    assert outcomes(report)[f"test_{number:02}_then"] == "passed"


@pytest.mark.parametrize("name", ["segfault", "hang", "hang_in_c", "memory"])
def test_a_stack_dump_names_the_test(faulty, name):
    assert f"_{name}\n" in named(faulty[1], name)["details"]


def test_faults_of_whole_files(faulty):
    found = {
        name[10:-3]: outcome
        for name, outcome in outcomes(faulty[1]).items()
        if name.endswith(".py")
    }
    assert found == {"missing": "error", "syntax": "error", "dies": "crashed", "leaves": "skipped"}


def test_causes_are_told_apart(faulty):
    report = faulty[1]
    assert "same device" in named(report, "mixed")["message"]
    assert named(report, "memory")["category"] == "MEMORY"
    assert "worker was replaced" in named(report, "poison")["details"]
    assert [test for test in report["tests"] if test.get("simulator_limit")] == [
        named(report, "limit")
    ]


def test_no_orphan_is_left(faulty):
    assert not psutil.pid_exists(int((faulty[0] / "test/daemon").read_text()))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_loses_nothing_and_resumes(tmp_path, python, how):
    write(tmp_path, {"test_a.py": """
        import os, pathlib, time

        def test_first():
            open("ran", "a").write("x")

        def test_second():
            if not os.path.exists("worker"):
                time.sleep(0.5)
                pathlib.Path("draft").write_text(str(os.getpid()))
                os.rename("draft", "worker")
                time.sleep(600)
    """})  # fmt: skip
    arguments = ["run", "--tree", ".", "--python", python, "--backend", "cpu", "--out", "out"]
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for((tmp_path / "worker").exists)
    os.kill(process.pid, how)
    assert process.wait() != 0
    wait_for(lambda: not psutil.pid_exists(int((tmp_path / "worker").read_text())))
    partial = as_json("report", "out", cwd=tmp_path, status=1)
    assert (outcomes(partial), bool(partial["incomplete"])) == ({"test_first": "passed"}, True)
    torchgraft(*arguments, "--resume", cwd=tmp_path)
    assert len(json.loads((tmp_path / "out/results.json").read_text())["tests"]) == 2
    assert (tmp_path / "ran").read_text() == "x"
