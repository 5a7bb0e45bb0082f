import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from support import COMMAND, ROOT, as_json, git, outcomes, torchgraft, write
from torchgraft.project import Project
from torchgraft.upstream import fetch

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
    torch = replace(Project(team).fetch().target, torch_commit=built_from)
    monkeypatch.setattr(fetch, "release_target", lambda *arguments, **keywords: torch)
    assert Project(team).fetch(follow=True).lock.commit == built_from
    torch = replace(torch, torch_commit="1" * 40)
    fetched = Project(team).fetch(follow=True)
    assert fetched.lock.commit == tip
    assert fetched.warnings[-1].startswith("The source lacks torch's commit 1111111111, so")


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


class Workflow:
    """Runs the jobs of a workflow as GitHub would: each in a new checkout, with caches between."""

    def __init__(self, team, name):
        torchgraft("init", "--ci", cwd=team)
        text = (team / f".github/workflows/torchgraft-{name}.yml").read_text()
        self.jobs, self.team = yaml.safe_load(text)["jobs"], team
        self.folder, self.store = team.with_name("job"), team.with_name("store")

    def _transfer(self, action, settings):
        cache = self.store / re.sub(r"\W", "", settings.get("path", ""))
        source, target = (
            (self.folder, cache) if re.search("save|upload", action) else (cache, self.folder)
        )
        for pattern in [] if settings.get("lookup-only") else settings["path"].split():
            for found in source.glob(pattern):
                for file in found.glob("*") if found.is_dir() else [found]:
                    (copy := target / file.relative_to(source)).parent.mkdir(0o777, True, True)
                    shutil.copy(file, copy)

    def run(self, job, **variables):
        """Returns whether the job succeeded, and its outputs."""
        shutil.rmtree(self.folder, ignore_errors=True)
        write(self.folder, {"outputs": ""})
        variables |= {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "outputs"}
        tool, ok = f'torchgraft() {{ {shlex.join(COMMAND)} "$@"; }}\n', True
        for step in self.jobs[job]["steps"]:
            action = step.get("uses", "")
            if action.startswith("actions/checkout"):
                shutil.copytree(self.team, self.folder, dirs_exist_ok=True)
            elif action.startswith("actions/"):
                self._transfer(action, step["with"])
            elif "run" in step and (ok or "if" in step):
                command = ["bash", "-ec", tool + step["run"]]
                ok &= not subprocess.call(command, cwd=self.folder, env=os.environ | variables)
        lines = (self.folder / "outputs").read_text().splitlines()
        return ok, dict(line.split("=", 1) for line in lines)


def test_the_jobs_of_a_night_share_a_commit_and_what_the_last_night_found(upstream, team):
    workflow, build = Workflow(team, "nightly"), team.with_name("job") / "build/main"
    for tests_run in (2, 1):  # the second night leaves out the test that needs no device
        planned = commit(upstream, TESTS)
        assert workflow.run("plan") == (True, {"commit": planned})
        for shard in ("1/2", "2/2"):
            commit(upstream, f"{TESTS}    # after {shard}\n")
            assert workflow.run("test", SHARD=shard, COMMIT=planned)[0]
            assert (build / "durations.json").exists() == (tests_run == 1)
        assert workflow.run("report", COMMIT=planned)[0]
        results = json.loads((build / "results.json").read_text())
        assert (results["commit"], len(results["tests"])) == (planned, tests_run)
    assert "| passed on the device | 1 |" in (workflow.folder / "summary").read_text()
    assert len(as_json("history", cwd=workflow.folder)["runs"]) == 2


def test_a_failed_test_fails_a_job_that_the_relay_runs_again(upstream, team):
    tip, workflow = commit(upstream, TESTS.replace("SIZE = 3", "SIZE = 4")), Workflow(team, "relay")
    passed = [workflow.run("test", SHARD=shard, COMMIT=tip)[0] for shard in ("1/2", "2/2")]
    ok, outputs = workflow.run("report")
    assert sorted(passed) == [False, True] and not ok
    assert json.loads(outputs["json"]) == {"passed": 1, "failed": 1, "skipped": 0, "total": 2}


def test_the_relay_hears_of_one_check_before_the_tests_and_after(team):
    jobs = Workflow(team, "relay").jobs
    calls = [
        (name, step["with"]["status"], step["with"]["job-name"])
        for name, job in jobs.items()
        for step in job["steps"]
        if "relay-callback" in step.get("uses", "")
    ]
    assert calls[0] == (jobs["test"]["needs"], "in_progress", "tests")
    assert calls[-1] == ("report", "completed", "tests")
    assert "permissions" not in jobs["test"]  # a stranger's code gets no token for the relay


def test_the_workflows_fit_githubs_schema():
    files = sorted((ROOT / "tools/torchgraft/sync/ci").glob("*.yml"))
    lint = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.github-workflows"]
    assert len(files) == 2
    subprocess.run([*lint, *files], check=True)
