"""The product as a user gets it: installed from a wheel or from git, and run far from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from support import copy_checkout, git, snapshot


def run(*command, cwd, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def wheel(checkout):
    # The wheel is built from the sdist, so this shows that the sdist is whole too.
    run(sys.executable, "-m", "build", cwd=checkout)
    (built,) = (checkout / "dist").glob("*.whl")
    return built


def git_url(checkout):
    git(checkout, "init")
    git(checkout, "add", ".")
    git(checkout, "commit", "-m", "all")
    return f"git+{checkout.as_uri()}"


def shorten_the_job(folder):
    for spec in (folder / "adapters/apis").iterdir():
        if spec.stem != "npu_pad_fallback":
            spec.unlink()
    config = folder / "torchgraft.toml"
    config.write_text(config.read_text().replace("_ops.py", "_ops.py::*::test_gather_bool*"))


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installation_does_the_main_job_in_an_empty_folder(tmp_path, package):
    checkout, folder = copy_checkout(tmp_path / "checkout"), tmp_path / "an empty 文件夹"
    python, command = (tmp_path / "venv/bin" / name for name in ("python", "torchgraft"))
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--quiet", "--no-compile", package(checkout), cwd=tmp_path)
    checkout = checkout.rename(tmp_path / "gone")
    (installed,) = (tmp_path / "venv").glob("lib/*/site-packages/torchgraft")
    assert snapshot(checkout / "tools/torchgraft").items() <= snapshot(installed).items()
    folder.mkdir()

    run(command, "init", "--release", "2.8.0", "--source", "conda-forge", cwd=folder)
    assert snapshot(folder / "adapters/apis") == snapshot(checkout / "adapters/apis")
    if package is wheel:  # the slow variant runs all that `init` has chosen
        shorten_the_job(folder)
    synced = json.loads(run(command, "sync", "--format", "json", cwd=folder))
    on_device = {test["id"].partition("/")[0] for test in synced["tests"] if test["used_device"]}
    assert on_device == {"test", "api_suites"}
    assert "test_scatter_gather_ops.py" in (folder / "build/2.8.0/report.html").read_text()
    assert run(python, "-m", "torchgraft", "--version", cwd=folder).startswith("torchgraft ")
    assert (installed / "py.typed").is_file()
