import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml

from support import COMMAND, ROOT, as_json, git, outcomes, torchgraft, write
from torchgraft.project import Project
from torchgraft.sync import following
from torchgraft.upstream.lock import read_lock

PATH = "test/test_sums.py"
TESTS = """
    import unittest
    import torch

    class TestSums(unittest.TestCase):
        @unittest.skipIf(not torch.cuda.is_available(), "no CUDA")
        def test_mul(self):
            self.assertEqual((torch.ones(3, device="cuda") * 2).tolist(), [2, 2, 2])

        def test_size(self):
            self.assertEqual(SIZE, 3)

    SIZE = 3
"""


def commit(repository, text):
    git(write(repository, {PATH: text, "version.txt": "2.8.0a0\n"}), "add", ".")
    git(repository, "commit", "--allow-empty", "-m", "change")
    return git(repository, "rev-parse", "HEAD").decode().strip()


@pytest.fixture
def upstream(tmp_path):
    git(tmp_path, "init", "--initial-branch=main", "pytorch")
    return tmp_path / "pytorch"


@pytest.fixture
def team(tmp_path, upstream, python):
    config = f'[releases.main]\nsource = "{upstream.as_uri()}"\npython = "{python}"\n'
    adapter = 'version = 1\n[[adapt]]\ntests = ["test"]\n'
    return write(tmp_path / "team", {"torchgraft.toml": config, "adapters/all.toml": adapter})


def test_three_nights_show_a_fault_come_and_go(upstream, team):
    first = commit(upstream, TESTS)
    assert as_json("sync", cwd=team)["commit"] == first

    commit(upstream, TESTS + "    # more\n")
    second = torchgraft("sync", "--fault", "mul=values", cwd=team, status=1).stdout
    assert "so the tests are the newest of main" in second
    report = second.partition("New failures since run 1 ")[2].splitlines()
    assert report[1].startswith("  1 x mul gives wrong values")
    assert report[1].endswith("(changed: the test, the backend)")

    (fixed,) = as_json("sync", cwd=team)["night"]["fixed"]
    assert (fixed["op"], fixed["changed"]) == ("mul", ["backend"])
    assert "Fixed since run 2" in (team / "build/main/report.html").read_text()


def test_hand_edits_go_along_and_a_conflict_does_not_stop_the_night(upstream, team):
    commit(upstream, TESTS)
    Project(team).fetch()
    torchgraft("adapt", cwd=team)
    torchgraft("apply", cwd=team)
    file = team / "build/main" / PATH
    file.write_text(file.read_text().replace("SIZE, 3", "SIZE, 1 + 2"))
    torchgraft("refresh", PATH, "-m", "why", cwd=team)
    moved = commit(upstream, TESTS.replace("import torch", "import torch\n    import os"))
    assert as_json("sync", cwd=team)["in_conflict"] == []
    assert "import os" in file.read_text() and "1 + 2" in file.read_text()

    commit(upstream, TESTS.replace("SIZE, 3", "SIZE + 1, 4"))
    night = as_json("sync", cwd=team, status=1)
    assert night["in_conflict"] == [PATH]
    assert outcomes(night) == {"test_mul": "passed", "test_size": "passed"}
    assert "1 + 2" in (team / f"patches/main/{PATH}.patch").read_text()

    bare = as_json("sync", "--commit", moved, "--no-patches", cwd=team, status=1)
    assert (bare["commit"], outcomes(bare)["test_mul"]) == (moved, "skipped")


def test_the_tests_are_those_of_torchs_own_commit(upstream, team, monkeypatch):
    built_from = commit(upstream, TESTS)
    tip = commit(upstream, TESTS + "    # later\n")
    torch = type("Target", (), {"torch_commit": built_from})
    monkeypatch.setattr(following, "release_target", lambda *arguments: torch)
    release = following.Release(Project(team)._required_workspace(), "main")
    following.fetch_following(release, None, None)
    assert read_lock(release.lock).commit == built_from
    torch.torch_commit = "1" * 40
    assert following.fetch_following(release, None, None).lock.commit == tip


def test_a_clone_is_followed_as_it_is_checked_out(upstream, team):
    config = team / "torchgraft.toml"
    config.write_text(config.read_text().replace(upstream.as_uri(), str(upstream)))
    commit(upstream, TESTS)
    torchgraft("sync", cwd=team)
    commit(upstream, TESTS.replace("SIZE = 3", "SIZE = 4"))
    assert "HAS CHANGED" in as_json("fetch", cwd=team)["warnings"][0]
    assert (
        outcomes(as_json("sync", "--triage-seconds", "0", cwd=team, status=1))["test_size"]
        == "failed"
    )


def test_a_shard_of_another_commit_is_not_joined(upstream, team):
    old, new = commit(upstream, TESTS), commit(upstream, TESTS + "    # later\n")
    for shard, at in (("1/2", new), ("2/2", old)):
        torchgraft("sync", "--commit", at, "--shard", shard, cwd=team)
    (team / "shards").mkdir()
    for file in (team / "build/main").glob("results-*.json"):
        file.rename(team / "shards" / file.name)
    refusal = torchgraft("sync", "--commit", new, "--join", "shards", cwd=team, status=2).stderr
    assert "the commit of the tests" in refusal


def run_steps(team, job, **variables):
    tool = f'torchgraft() {{ {shlex.join(COMMAND)} "$@"; }}\n'
    for step in job["steps"]:
        if "run" in step and step["run"] != "rm -rf shards":  # here nothing downloads them again
            command = ["bash", "-ec", tool + step["run"]]
            subprocess.run(command, cwd=team, env=os.environ | variables, check=True)


@pytest.mark.parametrize("name", ["nightly", pytest.param("relay", marks=pytest.mark.slow)])
def test_the_commands_of_a_workflow_give_a_summary(upstream, team, name):
    tip = commit(upstream, TESTS)
    torchgraft("init", "--ci", cwd=team)
    jobs = yaml.safe_load((team / f".github/workflows/torchgraft-{name}.yml").read_text())["jobs"]
    for shard in ("1/2", "2/2"):
        run_steps(team, jobs["test"], SHARD=shard, COMMIT=tip)
    run_steps(team, jobs["report"], GITHUB_STEP_SUMMARY="summary", GITHUB_OUTPUT="outputs")
    assert "| passed on the device | 1 |" in (team / "summary").read_text()
    if name == "relay":
        assert json.loads((team / "outputs").read_text().removeprefix("json="))["passed"] == 2
    else:
        assert len(as_json("history", cwd=team)["runs"]) == 1


def test_the_workflows_fit_githubs_schema():
    files = sorted((ROOT / "tools/torchgraft/workspace/ci").glob("*.yml"))
    lint = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.github-workflows"]
    assert len(files) == 2
    subprocess.run([*lint, *files], check=True)
