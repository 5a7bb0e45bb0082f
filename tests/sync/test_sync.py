import json

from support import ROOT, as_json, git, outcomes, torchgraft, write
from torchgraft.upstream.target import inspect_target


def test_the_sample_from_start_to_report(sample):
    report = as_json("sync", cwd=sample)
    tests = {test["id"].rpartition("::")[2]: test for test in report["tests"]}
    assert report["simulated"]
    for name in ("test_doubling", "test_floor_equals_cpu_npu", "test_input_gradient"):
        assert (tests[name]["outcome"], tests[name]["used_device"]) == ("passed", True)
    assert tests["test_doubling_on_cpu"]["used_device"] is False
    assert tests["test_without_cudnn"]["outcome"] == "skipped"
    assert (
        json.loads((sample / "build/sample-1/results.json").read_text())["tests"] == report["tests"]
    )
    again = torchgraft("sync", cwd=sample).stdout
    assert "(0 written)" in again
    assert "Nothing changed" in again
    assert "The device is simulated" in again
    write(sample, {"upstream_tests/sample-1/test/test_new.py": "def test_new(): assert False"})
    last = as_json("sync", "--timeout", 123, cwd=sample, status=1)
    assert (outcomes(last)["test_new"], last["recipe"]["timeout"]) == ("failed", 123)


def test_without_a_compiler_the_cpu_still_works(sample, tmp_path):
    env = {"CXX": "no-such-compiler", "TORCHGRAFT_CACHE": str(tmp_path / "cache")}
    assert "--backend cpu" in torchgraft("sync", cwd=sample, env=env, status=2).stderr
    found = outcomes(as_json("sync", "--backend", "cpu", cwd=sample, env=env))
    assert (found["test_forward"], found["test_doubling"]) == ("passed", "skipped")


def test_a_patch_to_torch_reaches_tests_and_their_subprocesses(tmp_path, python):
    test = """
        import subprocess, sys, torch

        def test_here():
            assert torch.nn.functional.PATCHED and torch.compile(torch.sin, backend="eager")(torch.zeros(1)) == 0

        def test_in_a_child():
            subprocess.run([sys.executable, "-c", "import torch; torch.nn.functional.PATCHED"], check=True)
    """
    config = f'[releases.mine]\nsource = "source"\npython = "{python}"'
    write(tmp_path, {"torchgraft.toml": config, "source/test/test_a.py": test})
    installed = inspect_target(python).torch_folder / "nn/functional.py"
    before = installed.read_bytes()
    torchgraft("fetch", cwd=tmp_path)
    torchgraft("edit", "torch/nn/functional.py", cwd=tmp_path)
    (tmp_path / "build/mine/torch/nn/functional.py").write_bytes(before + b"PATCHED = True\n")
    torchgraft("refresh", cwd=tmp_path)
    assert set(outcomes(as_json("sync", cwd=tmp_path)).values()) == {"passed"}
    assert installed.read_bytes() == before


def test_the_real_job():
    report = as_json("sync", cwd=ROOT)
    upstream = [test for test in report["tests"] if test["id"].startswith("test/")]
    on_device = [
        test["id"] for test in upstream if test["outcome"] == "passed" and test["used_device"]
    ]
    assert len(on_device) >= 500
    freed = {(each["path"], each["test"].rpartition(".")[2]) for each in report["adapt"]["freed"]}
    assert (
        sum(any(i.startswith(path) and f"::{name}" in i for i in on_device) for path, name in freed)
        >= 8
    )
    assert report["stale_expectations"] == []
    for patch in (ROOT / "patches/2.8.0").rglob("*.patch"):
        # Away from this repository, where git would pass over paths outside the current folder.
        git(ROOT / "upstream_tests/2.8.0", "--git-dir=/dev/null", "apply", "--check", patch)
