import os
import shutil
import signal
import subprocess
import time

import pytest

from support import COMMAND, as_json, git, program, snapshot, torchgraft, write


def commit(remote, text):
    write(remote, {"test/test_a.py": text, "elsewhere/large.txt": "not wanted"})
    git(remote, "add", ".")
    git(remote, "commit", "-m", text)
    return git(remote, "rev-parse", "HEAD").decode().strip()


@pytest.fixture
def remote(tmp_path):
    folder = tmp_path / "remote"
    git(tmp_path, "init", "-b", "release/2.8", folder)
    git(folder, "config", "uploadpack.allowFilter", "true")
    commit(folder, "tagged")
    git(folder, "tag", "-a", "v2.8.0", "-m", "2.8.0")
    commit(folder, "tip")
    return folder


@pytest.fixture
def workspace(tmp_path, remote):
    torchgraft("init", "workspace", "--source", remote.as_uri(), cwd=tmp_path)
    return tmp_path / "workspace"


@pytest.fixture
def fetch(workspace, remote, python):
    return lambda *words, **options: as_json(
        "fetch", *words, "--source", remote.as_uri(), "--python", python, cwd=workspace, **options
    )


def fetched(workspace, name):
    return snapshot(workspace / "upstream_tests" / name)


def test_a_tag_brings_only_the_tests(fetch, workspace):
    assert fetch("v2.8.0")["warnings"] == []
    assert fetched(workspace, "2.8.0") == {"test/test_a.py": b"tagged"}


def test_the_lock_holds_a_branch_until_an_update(fetch, workspace, remote):
    locked = fetch("release/2.8")["commit"]
    moved = commit(remote, "moved")
    shutil.rmtree(workspace / "upstream_tests/release-2.8")
    assert fetch("release/2.8")["commit"] == locked
    assert fetched(workspace, "release-2.8") == {"test/test_a.py": b"tip"}
    assert fetch("release/2.8", "--update")["commit"] == moved
    assert fetched(workspace, "release-2.8") == {"test/test_a.py": b"moved"}


def test_a_cached_tree_needs_no_source(fetch, workspace, remote):
    fetch("2.8.0")
    for folder in (remote, workspace / "upstream_tests/2.8.0"):
        shutil.rmtree(folder)
    fetch("2.8.0")
    assert fetched(workspace, "2.8.0") == {"test/test_a.py": b"tagged"}


def test_a_missing_ref_lists_near_ones(fetch):
    assert "Did you mean release/2.8" in fetch("release/2.9", status=2)["error"]


def test_a_commit_needs_an_interpreter(fetch, workspace, remote):
    name = commit(remote, "pinned")
    assert (
        "--python"
        in torchgraft("fetch", name, "--source", remote.as_uri(), cwd=workspace, status=2).stderr
    )
    assert fetch(name)["commit"] == name


def test_tests_of_another_release_are_announced(fetch, remote):
    git(remote, "tag", "v2.9.0")
    assert "THE TESTS ARE OF PYTORCH 2.9.0" in fetch("2.9.0")["warnings"][0]


def test_a_killed_fetch_leaves_the_old_tree_whole(fetch, workspace, remote, tmp_path):
    fetch("release/2.8")
    before = snapshot(workspace / "upstream_tests")
    commit(remote, "moved")
    stalling = (
        f'#!/bin/sh\ncase " $* " in *" checkout "*) touch "{tmp_path}/stalled"; sleep 60;; esac\n'
    )
    stalling += f'exec {program("git")} "$@"\n'
    (write(tmp_path, {"bin/git": stalling}) / "bin/git").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    process = subprocess.Popen(
        [*COMMAND, "fetch", "release/2.8", "--update"],
        cwd=workspace,
        env=env,
        start_new_session=True,
    )
    while not (tmp_path / "stalled").exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    left = snapshot(workspace / "upstream_tests")
    assert left.pop(lock := ".release-2.8.lock/.gitignore")
    assert left == before
    assert fetch("release/2.8", "--update")["changed"]
    assert lock not in snapshot(workspace / "upstream_tests")


def test_changes_to_a_fetched_tree_are_set_aside(fetch, workspace):
    fetch("2.8.0")
    write(workspace, {"upstream_tests/2.8.0/test/test_a.py": "mine"})
    fetch("2.8.0")
    assert fetched(workspace, "2.8.0.changed-1") == {"test/test_a.py": b"mine"}


def test_tests_that_use_torchs_helpers_get_them_beside_them(fetch, workspace, remote):
    commit(remote, "from torch.testing._internal.common_fsdp import FSDPTest")
    fetch("release/2.8")
    assert "torch/testing/_internal/common_fsdp.py" in fetched(workspace, "release-2.8")
