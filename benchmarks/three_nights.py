"""Plays three nights on a git repository that moves from one release to the next.

python benchmarks/three_nights.py OLD OLD_PYTHON NEW PYTHON OUT

A kernel has a fault on the second night only. Nothing is done by hand in between.
"""

import argparse
import contextlib
import subprocess
import sys
from pathlib import Path

import tomli_w

from timing import answer

TESTS = ["test/nn/test_dropout.py", "test/nn/test_embedding.py", "test/test_scatter_gather_ops.py"]


def commit(repository: Path, release: Path, version: str) -> None:
    git = ["git", f"--git-dir={repository}/.git", "-c", "user.name=x", "-c", "user.email=x@invalid"]
    (repository / "version.txt").write_text(f"{version}\n")
    subprocess.run([*git, "add", "--all", "test"], cwd=release, check=True)
    subprocess.run([*git, "add", "version.txt"], cwd=repository, check=True)
    subprocess.run([*git, "commit", "--quiet", "-m", version], cwd=repository, check=True)


def night(number: int, python: Path, *flags: str) -> dict:
    synced = answer("sync", "--python", python, *flags)
    print(f"night {number}: torch {synced['torch']}, {synced['counts']}")
    changes = synced["night"]
    for name in ("new_failures", "fixed"):
        for group in changes[name]:
            print(f"  {name}: {len(group['tests'])} x {group['cause']} {group['changed']}")
    return changes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("old", "old_python", "new", "python", "out"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--op", default="index_select")
    options = parser.parse_args()
    repository, team = options.out / "pytorch", options.out / "team"
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", repository], check=True)
    (team / "adapters").mkdir(parents=True)
    config = {"releases": {"main": {"source": repository.as_uri()}}, "run": {"tests": TESTS}}
    (team / "torchgraft.toml").write_text(tomli_w.dumps({"backend": "sim", **config}))
    (team / "adapters/all.toml").write_text(tomli_w.dumps({"adapt": [{"tests": TESTS}]}))
    with contextlib.chdir(team):
        commit(repository, options.old, "2.7.1")
        night(1, options.old_python)
        commit(repository, options.new, "2.8.0")
        second = night(2, options.python, "--fault", f"{options.op}=values")
        third = night(3, options.python)
    leading = [group["op"] for group in (*second["new_failures"][:1], *third["fixed"][:1])]
    return leading != [options.op] * 2


if __name__ == "__main__":
    sys.exit(main())
