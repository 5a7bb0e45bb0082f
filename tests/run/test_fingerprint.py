"""A shortcut gives the verdict of a fresh, full run, or names what has changed."""

import json
import shutil

import pytest

from shortcut_histories import WRONG, play
from support import as_json, outcomes, torchgraft, write
from torchgraft.run import selection
from torchgraft.run.dependencies import Dependencies
from torchgraft.upstream.builds import OWN_CODE, TORCH, VENDOR, build_fingerprint
from torchgraft.upstream.target import inspect_target

TREE = {
    "test/nn/test_a.py": """
        import os, sys
        from common.devices import pick
        from . import near
        def test_a():
            import late
            run("script.py", "expected.json", os.environ.get("SOME_SWITCH"))
    """,
    "test/common/__init__.py": "",
    "test/common/devices.py": "from common import (\n    deep,\n)",
    "test/common/deep.py": "",
    "test/nn/near.py": "",
    "test/elsewhere/late.py": "",
    "test/script.py": "",
    "test/data/expected.json": "",
    "test/conftest.py": "",
}


@pytest.mark.parametrize("changed", [*TREE, "test/unrelated.py", "test/other/conftest.py"])
def test_a_file_depends_on_what_it_imports_or_names_and_on_nothing_else(tmp_path, changed):
    before = Dependencies(write(tmp_path, TREE)).digest("test/nn/test_a.py")
    after = Dependencies(write(tmp_path, {changed: "# new"})).digest("test/nn/test_a.py")
    assert (after != before) == (changed in TREE)


def test_a_file_depends_on_the_variables_that_it_names(tmp_path, monkeypatch):
    digests = [Dependencies(write(tmp_path, TREE)).digest("test/nn/test_a.py")]
    for name in ("ANOTHER_SWITCH", "SOME_SWITCH"):
        monkeypatch.setenv(name, "1")
        digests.append(Dependencies(tmp_path).digest("test/nn/test_a.py"))
    assert digests[0] == digests[1] != digests[2]


SITE = {
    "torch/__init__.py": "from . import version, _C\n__version__ = '2.8.0'",
    "torch/version.py": "git_version = 'aaa'",
    "torch/_C.py": "_GLIBCXX_USE_CXX11_ABI = True",
    "torch/lib/libtorch_cpu.so": "built",
    "acme/__init__.py": "",
    "acme/lib/libkernels.so": "built",
    "acme-1.0.dist-info/entry_points.txt": "[torch.backends]\nacme = acme:load\n",
}


@pytest.mark.parametrize(
    ("rebuilt", "parts"),
    [
        ("torch/lib/libtorch_cpu.so", {TORCH}),
        ("torch/nn.py", {TORCH}),
        ("acme/lib/libkernels.so", {VENDOR, OWN_CODE}),
        ("acme/lib/tiling.json", {VENDOR, OWN_CODE}),
        ("results.json", set()),
        ("loose.py", {OWN_CODE}),
    ],
)
def test_a_rebuild_is_seen_though_no_version_changes(tmp_path, python, monkeypatch, rebuilt, parts):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path, SITE)))
    before = build_fingerprint(inspect_target(python), None)
    write(tmp_path, {rebuilt: "again"})
    after = build_fingerprint(inspect_target(python), None)
    assert {part for part in before if before[part] != after[part]} == parts


def test_the_same_build_on_another_machine_is_the_same(tmp_path, python, monkeypatch):
    found = []
    for machine in ("one", "two"):
        monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / machine, SITE)))
        parts = build_fingerprint(inspect_target(python), None)
        found.append([parts[each] for each in (TORCH, VENDOR, OWN_CODE)])
    assert found[0] == found[1]


def test_the_commit_of_a_torch_that_is_rebuilt_in_place_is_asked_anew(
    tmp_path, python, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path, SITE)))
    assert inspect_target(python).torch_commit == "aaa"
    write(tmp_path, {"torch/version.py": "git_version = 'bbbb'"})
    assert inspect_target(python).torch_commit == "bbbb"


FLOOR = "def test_floor():\n    assert torch.tensor([1.5], device=DEVICE).floor().item() == 1\n"
TESTS = {
    "tree/helper.py": "import torch\nDEVICE = torch.accelerator.current_accelerator() or 'cpu'",
    "tree/test_a.py": f"import torch\nfrom helper import DEVICE\n{FLOOR}",
    "tree/test_b.py": "def test_b(): pass",
}


@pytest.fixture
def run(tmp_path, python):
    flags = ("--tree", "tree", "--python", python, "--out", "out", "-j", "1")
    write(tmp_path, TESTS)
    return lambda *more, status=0, **options: as_json(
        "run", *flags, *more, cwd=tmp_path, status=status, **options
    )


def test_resume_keeps_its_flags_refuses_others_and_does_not_trust_a_changed_test(run, tmp_path):
    run("--fault", "floor=fallback", "--no-fallback", status=1)
    header, *lines = (tmp_path / "out/results.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "out/results.json").unlink()
    write(tmp_path, {"out/results.jsonl": "".join([header, *(x for x in lines if "test_b" in x)])})
    refusal = run("--resume", "--fault", "add=values", status=2)["error"]
    assert "--fault (floor=fallback and add=values)" in refusal
    write(tmp_path, {"tree/test_b.py": "def test_b(): assert False"})
    assert outcomes(run("--resume", status=1)) == {"test_floor": "failed", "test_b": "failed"}


def test_resume_after_a_finished_run_is_a_new_run(run, tmp_path):
    first = run("--backend", "cpu")
    again = run("--backend", "cpu", "--resume")
    assert (
        json.loads((tmp_path / "out/previous-results.json").read_text())["tests"] == first["tests"]
    )
    assert outcomes(again) == outcomes(first)


def test_a_shard_that_last_night_left_behind_is_not_joined(run, tmp_path):
    shard = ("--backend", "cpu", "--durations", "none.json", "--shard")
    write(tmp_path, {"none.json": '{"version": 1, "files": {}}'})
    for number in (1, 2):
        run(*shard, f"{number}/2")
    torchgraft("report", "out", cwd=tmp_path)
    write(tmp_path, {"tree/helper.py": TESTS["tree/helper.py"] + " "})
    run(*shard, "1/2")
    assert "differ in the tests" in torchgraft("report", "out", cwd=tmp_path, status=2).stderr


def test_a_pass_on_the_cpu_does_not_take_a_test_off_the_devices_failures(run):
    run("--fault", "floor=values", status=1)
    on_cpu = run("--last-failed", "--backend", "cpu", status=1)
    assert (outcomes(on_cpu), "the backend" in on_cpu["doubts"][0]) == (
        {"test_floor": "passed"},
        True,
    )
    again = run("--last-failed", "--fault", "floor=values", status=1)
    assert outcomes(again) == {"test_floor": "failed"}


def test_device_only_runs_a_test_whose_helper_has_changed(run, tmp_path):
    write(tmp_path, {"tree/helper.py": "DEVICE = 'cpu'"})
    assert "No test that ran was for the device" in run(status=1)["doubts"][0]
    write(tmp_path, {"tree/helper.py": "DEVICE = 'npu'"})
    assert outcomes(run("--device-only")) == {"test_floor": "passed"}


def test_triage_refuses_a_run_of_another_build(run, tmp_path):
    env = {"PYTHONPATH": str(write(tmp_path / "lib", {"torch_acme/__init__.py": ""}))}
    run("--fault", "floor=values", status=1, env=env)
    write(tmp_path, {"lib/torch_acme/__init__.py": "# rebuilt"})
    refusal = torchgraft("triage", "out", cwd=tmp_path, env=env, status=2).stderr
    assert "the vendor's package changed after that run" in refusal


def test_sync_runs_again_when_the_vendors_code_has_changed(tmp_path, python):
    config = f'backend = "cpu"\n[releases.ours]\nsource = "src"\npython = "{python}"'
    test = "import acme\ndef test_a(): assert acme.WORKS"
    write(
        tmp_path,
        {"torchgraft.toml": config, "src/test/test_a.py": test, "lib/acme.py": "WORKS = 1"},
    )
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "lib")}}
    assert [as_json("sync", **options)["reused"] for _ in range(2)] == [False, True]
    write(tmp_path, {"lib/acme.py": "WORKS = False"})
    assert outcomes(as_json("sync", status=1, **options)) == {"test_a": "failed"}


def test_the_results_of_a_tree_outlive_the_cache(tmp_path, python):
    options = {"cwd": write(tmp_path, TESTS), "env": {"TORCHGRAFT_CACHE": str(tmp_path / "cache")}}
    run = as_json("run", "--tree", "tree", "--python", python, "--backend", "cpu", **options)
    shutil.rmtree(tmp_path / "cache")
    assert as_json("report", "--tree", "tree", **options)["tests"] == run["tests"]


def test_in_random_histories_no_shortcut_gives_a_wrong_verdict(python):
    steps = list(play(python, range(3)))
    assert steps
    assert not [step for step in steps if step[-1] == WRONG]


def test_a_recorded_import_error_does_not_excuse_the_files_tests(run, tmp_path):
    flags = ("--backend", "cpu", "--expectations", "known.toml")
    write(tmp_path, {"tree/test_b.py": "import extra\ndef test_b(): assert 0", "known.toml": ""})
    run(*flags, "--update-expectations")
    assert run(*flags)["counts"]["xfailed"] == 1
    write(tmp_path, {"tree/extra.py": ""})
    report = run(*flags, status=1)
    assert outcomes(report)["test_b"] == "failed"
    assert report["stale_expectations"] == ["known.toml: test_b.py"]


def test_a_red_night_of_device_tests_is_not_hidden_by_the_full_run_before(run, tmp_path):
    run()
    run("--device-only", "--fault", "floor=values", status=1)
    relay = torchgraft("report", "out", "--format", "relay", cwd=tmp_path, status=1).stdout
    assert json.loads(relay)["failed"] == 1


def test_a_file_that_a_shells_pattern_no_longer_names_has_vanished(run, tmp_path):
    run("--backend", "cpu", "test_a.py", "test_b.py")
    (tmp_path / "tree/test_b.py").unlink()
    assert "vanished" in run("--backend", "cpu", "test_a.py", status=1)["doubts"][0]


@pytest.mark.parametrize(
    "nights",
    [
        ["def test_b(): pass\ndef test_c(): pass", "import missing", "def test_b(): pass"],
        ["def test_b(): pass", "import pytest\ndef test_b(): pytest.xfail()"],
    ],
)
def test_no_error_or_xfail_hides_that_less_is_tested(run, tmp_path, nights):
    for number, text in enumerate(nights):
        write(tmp_path, {"tree/test_b.py": text})
        report = run("--backend", "cpu", status=min(number, 1))
    assert report["doubts"][0].endswith(": 1.")


def test_ops_selects_the_tests_that_share_a_set_up(run, tmp_path):
    shared = """
        import torch, unittest
        class TestB(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.y = torch.tensor([1.5], device="npu").ceil().cpu()
            def test_1(self): pass
            def test_2(self): assert self.y == 2
    """
    write(tmp_path, {"tree/test_b.py": shared})
    run()
    assert outcomes(run("--ops", "ceil", "--fault", "ceil=values", status=1))["test_2"] == "failed"


def test_a_retry_alone_does_not_erase_a_failure(run, tmp_path):
    shared = """
        import unittest
        class TestB(unittest.TestCase):
            seen = []
            @classmethod
            def tearDownClass(cls): assert not cls.seen
            def test_1(self): self.seen.append(1)
            def test_2(self): self.fail() if self.seen else self.skipTest("needs the first")
            def test_3(self): pass
    """
    write(tmp_path, {"tree/test_b.py": shared})
    found = outcomes(run("--backend", "cpu", "--retries", "1", status=1))
    assert (found["test_2"], found["test_3"]) == ("failed", "error")


def test_a_refusal_in_a_finally_block_does_not_excuse_the_failure_before_it(run, tmp_path):
    test = """
        import torch
        def test_b():
            try: assert False
            finally: torch.ones(1, device="npu").ceil()
        def test_c(): torch.ones(1, device="npu").ceil()
    """
    limit = 'version = 1\n[[limit]]\nname = "a"\nreason = "b"\nkind = "unsupported"\nop = "ceil"'
    write(tmp_path, {"tree/test_b.py": test, "limits.toml": limit})
    found = outcomes(run("--fault", "ceil=unsupported", "--limits", "limits.toml", status=1))
    assert (found["test_b"], found["test_c"]) == ("failed", "xfailed")


def test_old_shards_are_not_taken_for_tonights(tmp_path, python):
    def make_old(file):
        began = {"began": "2020-01-01T00:00:00+00:00"}
        file.write_text(json.dumps(json.loads(file.read_text()) | began))

    config = f'backend = "cpu"\n[releases.ours]\nsource = "src"\npython = "{python}"'
    tests = {f"src/test/test_{name}.py": f"def test_{name}(): pass" for name in "ab"}
    write(tmp_path, {"torchgraft.toml": config, **tests})
    (tmp_path / "parts").mkdir()
    for shard in ("1/2", "2/2"):
        torchgraft("sync", "--shard", shard, cwd=tmp_path)
    files = [e.rename(tmp_path / "parts" / e.name) for e in tmp_path.glob("build/*/results-*.json")]
    torchgraft("sync", "--join", "parts", cwd=tmp_path)
    make_old(files[0])
    assert "long before" in as_json("report", "parts", cwd=tmp_path, status=1)["doubts"][0]
    make_old(files[1])
    assert "older than" in torchgraft("sync", "--join", "parts", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    "config",
    [
        {"pytest.ini": "[pytest]\npython_files = check_*.py\npythonpath = lib"},
        {
            "pyproject.toml": '[tool.pytest.ini_options]\npython_files = "c*.py"\npythonpath = ["lib"]'
        },
    ],
)
def test_a_projects_config_says_which_files_are_tests_and_what_they_import(tmp_path, config):
    write(tmp_path, config | {"test/check_a.py": "import ours", "lib/ours.py": ""})
    assert selection.test_files(tmp_path) == ["test/check_a.py"]
    assert "lib/ours.py" in Dependencies(tmp_path).closure(["test/check_a.py"])


def test_device_only_keeps_a_test_that_is_only_named_like_a_cpu_variant(run, tmp_path):
    test = "import torch\nclass TestToCPU:\n    def test_to_cpu(self): torch.ones(1).npu().cpu()"
    write(tmp_path, {"tree/test_b.py": test})
    assert "test_to_cpu" in outcomes(run("--device-only"))
    assert "simulated" in torchgraft("history", "out", cwd=tmp_path).stdout
