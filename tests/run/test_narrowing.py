import json

import pytest

from support import as_json, outcomes, torchgraft, write

TESTS = """
    import enum, subprocess, sys, unittest, torch

    # Generated, as torch's variants are.
    TestSumCPU = type("TestSumCPU", (unittest.TestCase,), {"test_sum_cpu": lambda self: None})

    class TestPlain(unittest.TestCase):
        hw_classification = enum.Enum("Kind", "ACCELERATOR").ACCELERATOR

        def test_add(self):
            torch.ones(2, device="npu").add_(1)

        def test_mul(self):
            self.assertEqual((torch.ones(1, device="npu") * 2).item(), 2)

        def test_idle(self):
            torch.ones(2) + 1

    def test_child():
        busy = "import time\\nwhile time.process_time() < 0.4: pass"
        subprocess.run([sys.executable, "-c", busy], check=True)
"""


@pytest.fixture
def run(tmp_path, python):
    idle = "open('imports', 'a').write('x')\ndef test_nothing(): ..."
    write(tmp_path, {"tree/test_a.py": TESTS, "tree/test_idle.py": idle})
    flags = ("--tree", "tree", "--python", python, "--out", "out", "-j", "1")
    return lambda *more, status=0: as_json("run", *flags, *more, cwd=tmp_path, status=status)


def test_selections_take_what_matters_and_leave_the_full_run(run, tmp_path):
    run()
    full = (tmp_path / "out/results.json").read_bytes()

    by_op = run("--ops", "aten::add.Tensor")
    assert list(outcomes(by_op)) == ["test_add"]
    assert "not selected: test_a.py::test_child." in by_op["warnings"][-1]
    assert "Did you mean mul" in run("--ops", "mull", status=2)["error"]

    imports = (tmp_path / "tree/imports").read_text()
    assert set(outcomes(run("--device-only"))) == {"test_add", "test_mul", "test_child"}
    assert (tmp_path / "tree/imports").read_text() == imports
    assert (tmp_path / "out/results.json").read_bytes() == full

    write(tmp_path, {"tree/test_idle.py": "def test_nothing(): 1"})
    narrowed = run("--device-only", "--hw-classification", "accelerator")
    assert set(outcomes(narrowed)) == {"test_add", "test_mul"}
    assert "test_nothing" in outcomes(run("--device-only", "test_idle.py"))


def test_a_sample_says_what_it_left_out_and_is_no_night(tmp_path, python):
    slow = "import time\n" + "".join(f"def test_{n}(): time.sleep(0.2)\n" for n in range(9))
    write(tmp_path, {"tree/test_slow.py": slow, "tree/test_quick.py": "def test_quick(): ..."})
    flags = ("--tree", "tree", "--python", python, "--backend", "cpu", "--out", "out")
    tests = as_json("run", *flags, "--sample", "0.1", cwd=tmp_path)["tests"]
    ran = [test["id"] for test in tests if test["outcome"] == "passed"]
    (left_out,) = (test["left_out"] for test in tests if test["id"] == "test_slow.py")
    assert "test_quick.py::test_quick" in ran and len(ran) + left_out == 10 and left_out > 5
    report = torchgraft("report", "out", cwd=tmp_path).stdout
    assert f"leaves out {left_out} tests" in report and "ran no test" not in report
    assert not (tmp_path / "out/history.sqlite").exists()


def test_a_recheck_proposes_only_entries_whose_tests_all_pass(run, tmp_path):
    skips = {f"{name} (__main__.TestPlain)": ["old", []] for name in ("test_add", "test_mul")}
    write(tmp_path, {"disabled.json": json.dumps(skips)})
    checked = run("--expectations", "disabled.json", "--recheck", "--fault", "mul=crash")
    assert outcomes(checked) == {"test_add": "xpassed", "test_mul": "xfailed"}
    assert [entry.rpartition(": ")[2] for entry in checked["needless"]] == [next(iter(skips))]
    assert "Entries to delete" in torchgraft("report", "out", cwd=tmp_path).stdout


def test_a_recheck_proposes_a_limit_whose_op_works_again(run, tmp_path):
    limit = 'version = 1\n[[limit]]\nname = "mul"\nreason = "r"\nop = "mul"\nkind = "unsupported"'
    write(tmp_path, {"limits.toml": limit})
    run("test_a.py", "--limits", "limits.toml", "--fault", "mul=unsupported")
    checked = run("test_a.py", "--limits", "limits.toml", "--recheck")
    assert (outcomes(checked), checked["needless"]) == ({"test_mul": "passed"}, ["the limit mul"])
