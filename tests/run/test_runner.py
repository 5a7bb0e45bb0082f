import json

import pytest

from support import as_json, outcomes, torchgraft, write

MAIN = 'if __name__ == "__main__":\n    '


@pytest.fixture
def run(tmp_path, python):
    def run(*arguments, backend="cpu", **options):
        return as_json(
            "run",
            "--tree",
            ".",
            "--out",
            "out",
            "--python",
            python,
            "--backend",
            backend,
            *arguments,
            cwd=tmp_path,
            **options,
        )

    return run


def case(name, body="pass"):
    top = f"import unittest\nclass Test{name.title()}(unittest.TestCase):\n"
    return f"{top}    def test_{name}(self):\n        {body}\n"


def test_upstreams_habits(tmp_path, run):
    write(tmp_path / "test", {
        "conftest.py": "raise RuntimeError('junit_logging_reruns')",
        "jit/test_child.py": case("child") + MAIN + "raise RuntimeError('run test_parent.py')",
        "test_parent.py": f"from jit.test_child import TestChild\n{case('parent')}{MAIN}unittest.main()",
        "test_gated.py": case("gated", "self.fail()") + MAIN + "if False:\n        unittest.main()",
        "test_setup.py": case("setup", "assert READY") + MAIN + "READY = True\n    unittest.main()",
        "test_environment.py": "import os\nos.environ['PYTORCH_TEST_WITH_SLOW'] = '1'\n"
        "from torch.testing._internal.common_utils import TEST_WITH_SLOW\n"
        + case("environment", "assert TEST_WITH_SLOW"),
        **{
            f"{folder}/{name}": text
            for folder in "abc"
            for name, text in {
                "helper.py": f"WHERE = '{folder}'",
                "test_twin.py": "import helper\nfrom torch.testing._internal.common_utils import TEST_WITH_SLOW\n"
                + case(folder, f"assert helper.WHERE == '{folder}' and not TEST_WITH_SLOW"),
            }.items()
        },
    })  # fmt: skip
    write(tmp_path, {"torch/__init__.py": "raise RuntimeError('shadowed')"})
    report = run("-j", "1")
    found = outcomes(report)
    assert found.pop("test_gated") == "skipped"
    assert found == {
        f"test_{name}": "passed" for name in ("child", "parent", "setup", "environment", *"abc")
    }
    assert "test/test_parent.py::TestChild::test_child" in [test["id"] for test in report["tests"]]


def test_selection_retries_and_last_failed(tmp_path, run):
    flaky = "import os; seen = os.path.exists('seen'); open('seen', 'w'); assert seen"
    write(tmp_path, {"test_a.py": case("good") + case("bad", "self.fail()") + case("flaky", flaky)})
    report = run("--retries", "1", status=1)
    assert outcomes(report) == {"test_good": "passed", "test_bad": "failed", "test_flaky": "passed"}
    assert [test["id"] for test in report["tests"] if test.get("flaky")] == [
        "test_a.py::TestFlaky::test_flaky"
    ]
    assert outcomes(run("--last-failed", status=1)) == {"test_bad": "failed"}
    assert outcomes(run("test_a.py::TestGood", "test_a.py::TestGod", status=1)) == {
        "test_good": "passed",
        "TestGod": "error",
    }
    assert run("-k", "nothing", status=1)["tests"] == []
    assert "pytest refuses" in run("-k", "and (", status=2)["error"]


def test_another_accelerator_is_never_used_in_its_place(tmp_path, run):
    write(tmp_path, {"test_a.py": case("good"), "out/results.json": "earlier"})
    assert "the backend is npu" in run(backend="npu", status=2)["error"]
    assert (tmp_path / "out/results.json").read_text() == "earlier"


def test_expectations_are_recorded_and_checked(tmp_path, run):
    write(
        tmp_path,
        {
            "test_a.py": case("good")
            + case("bad", "self.fail()")
            + case("fatal", "import os; os.abort()"),
            "known.toml": "# ours\n",
        },
    )
    run("--expectations", "known.toml", "--update-expectations")
    assert (tmp_path / "known.toml").read_text().startswith("# ours")
    assert outcomes(run("--expectations", "known.toml")) == {
        "test_good": "passed",
        "test_bad": "xfailed",
        "test_fatal": "skipped",
    }
    disabled = json.loads(
        torchgraft("report", "out", "--format", "disabled-tests", cwd=tmp_path).stdout
    )
    assert list(disabled) == ["test_bad (__main__.TestBad)", "test_fatal (__main__.TestFatal)"]
    write(tmp_path, {"test_a.py": case("bad")})
    report = run("--expectations", "known.toml", status=1)  # two tests have vanished
    assert outcomes(report) == {"test_bad": "xpassed"}
    assert report["stale_expectations"] == ["known.toml: test_a.py::TestFatal::test_fatal"]


def test_shards_give_each_test_once_and_a_missing_one_is_noticed(tmp_path, run):
    many = "import pytest\n@pytest.mark.parametrize('n', range(60))\ndef test_many(n): ..."
    write(tmp_path, {"test_big.py": many, "test_a.py": case("a"), "test_b.py": case("b")})
    write(
        tmp_path,
        {
            "out/durations.json": json.dumps(
                {"files": {"test_big.py": 90, "test_a.py": 1, "test_b.py": 1}}
            )
        },
    )
    shards = [outcomes(run("--shard", f"{index}/3")) for index in (1, 2, 3)]
    assert sum(map(len, shards)) == len(outcomes(as_json("report", "out", cwd=tmp_path))) == 62
    assert min(map(len, shards)) > 10
    (tmp_path / "out/results-shard-2-of-3.json").rename(tmp_path / "elsewhere.json")
    (tmp_path / "out/results-shard-2-of-3.jsonl").unlink()
    assert as_json("report", "out", cwd=tmp_path, status=1)["incomplete"] == "shard 2/3 is missing"


def test_a_file_whose_classes_run_elsewhere_has_an_outcome_in_one_shard(tmp_path, run):
    write(tmp_path, {"test_a.py": case("a"), "test_all.py": "from test_a import TestA"})
    write(tmp_path, {"test_b.py": case("b"), "test_c.py": case("c")})
    tests = [test for n in (1, 2) for test in run("--shard", f"{n}/2")["tests"]]
    assert [test["id"] for test in tests if test["outcome"] == "skipped"] == ["test_all.py"]


def test_a_resumed_sample_has_the_same_results(tmp_path, run):
    slow = "".join(case(name, "import time; time.sleep(0.2)") for name in "abcdefgh")
    write(tmp_path / "test", {
        "test_child.py": case("child") + MAIN + "raise RuntimeError('run test_parent.py')",
        "test_parent.py": f"from test_child import TestChild\n{slow}",
    })  # fmt: skip
    first = outcomes(run("--sample", "0.1"))
    assert outcomes(run("--sample", "0.1", "--resume")) == first


def test_a_file_that_runs_no_test_is_in_the_results_with_its_reason(tmp_path, run):
    generic = "def instantiate_device_type_tests(c, scope, only_for): del scope[c.__name__]\n"
    generic += case("a") + "instantiate_device_type_tests(TestA, globals(), only_for='cuda')"
    write(tmp_path / "test", {
        "test_good.py": case("good"),
        "test_empty.py": "",
        "test_generic.py": generic,
        "test_hidden.py": "if False:\n    class TestHidden:\n        def test_a(self): ...",
        "test_again.py": "from test_good import TestGood",
        "test_parent.py": "import sys; sys.exit(0)\nfrom test_child import TestChild",
        "test_child.py": case("child") + MAIN + "raise RuntimeError('run test_parent.py')",
        "test_listed.py": case("listed"),
    })  # fmt: skip
    write(tmp_path, {"list.yml": "blacklist: [test_listed.py]"})
    report = run("test", "test/test_listed.py", "--expectations", "list.yml")
    reasons = {t["id"][10:-3]: t["message"] for t in report["tests"] if t["outcome"] == "skipped"}
    expected = {
        "empty": "it defines none",
        "generic": "makes none of TestA for cpu",
        "hidden": "TestHidden are not collected",
        "again": "run through other files",
        "parent": "exits on import",
        "child": "run through test/test_parent.py",
        "listed": "leaves it out",
    }
    assert reasons.keys() == expected.keys()
    assert [name for name in expected if expected[name] not in reasons[name]] == []
    assert "test/test_empty.py: it yields no" in torchgraft("report", "out", cwd=tmp_path).stdout


def test_reruns_leave_the_full_run_in_place(tmp_path, run):
    failing = "import os; assert os.path.exists('mended')"
    write(tmp_path, {"test_a.py": case("good") + case("bad", failing) + case("worse", "1 / 0")})
    run(status=1)
    full = (tmp_path / "out/results.json").read_bytes()
    run("test_a.py::TestWorse::test_worse", status=1)
    write(tmp_path, {"mended": ""})
    rerun = run("test_a.py::TestBad::test_bad")
    assert outcomes(json.loads((tmp_path / rerun["results"]).read_text())) == {"test_bad": "passed"}
    assert outcomes(run("--last-failed", status=1)) == {"test_worse": "failed"}
    for out in ("out/results.json", "out/../out/results-rerun.json"):
        refusal = torchgraft("report", "out", "--out", out, cwd=tmp_path, status=2).stderr
        assert "holds the results of a run" in refusal
    assert (tmp_path / "out/results.json").read_bytes() == full
    assert len(as_json("report", "out", cwd=tmp_path, status=1)["tests"]) == 3


def test_an_extension_of_the_cpu_is_imported_first(tmp_path, python):
    test = "import sys\ndef test_a():\n    assert 'acme' in sys.modules"
    profile = "extends = 'cpu'\nimport = 'acme'"
    write(tmp_path, {"a.toml": profile, "tree/test_a.py": test, "lib/acme.py": ""})
    flags = ("--backend", "a.toml", "--python", python)
    assert "has no acme" in torchgraft("doctor", *flags, cwd=tmp_path, status=1).stdout
    run = ("run", "--tree", "tree", *flags)
    assert "No module named 'acme'" in torchgraft(*run, cwd=tmp_path, status=2).stderr
    torchgraft(*run, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "lib")})
