"""Asks whether one `adapt` command does the job of each of a vendor's commits.

python benchmarks/adapt_commits.py REPOSITORY UPSTREAM RELEASE PYTHON COMMIT...

Each COMMIT of REPOSITORY changes patches for the tests in UPSTREAM. The command names the tests to
which the commit adds a mention of a device. It does the job if it moves or frees them all.
Whether a commit is about moving tests at all, and which tests a changed helper serves, needs a
reader: COMMIT=SELECTOR,SELECTOR names the tests instead.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import answer
from torchgraft.ids import TestId
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.hunks import patched_by
from torchgraft.source.file import SourceFile

DEVICE = re.compile(r"(?i)(?<![a-z])npu\b|device")
TARGET = re.compile(rb"(?m)^\+\+\+ b/(test/\S+)")


def git(repository: Path, *words: str) -> bytes:
    """Returns git's output, or nothing for a file that a commit lacks."""
    return subprocess.run(
        ["git", "-C", repository, *words], capture_output=True, check=False
    ).stdout


def mentions(path: str, original: bytes, patch: bytes) -> dict[str, int]:
    file = SourceFile(path, patched_by(original, patch))
    return {t.name: len(DEVICE.findall(file.text(t.node))) for t in file.definitions.tests}


def changed_tests(repository: Path, upstream: Path, commit: str) -> Iterator[str]:
    names = git(repository, "diff", "--name-only", "--no-renames", f"{commit}^", commit).decode()
    for name in (each for each in names.splitlines() if each.endswith((".patch", ".diff"))):
        patches = [git(repository, "show", f"{each}:{name}") for each in (f"{commit}^", commit)]
        if not (target := TARGET.search(patches[1])):
            continue
        path = target[1].decode()
        try:
            original = (upstream / path).read_bytes()
            own, old, new = (mentions(path, original, each) for each in (b"", *patches))
        except (OSError, PatchError) as error:
            print(f"{commit}: {name} is left out: {error}")
            continue
        more = (test for test in own if new.get(test, 0) > old.get(test, 0))
        yield from (str(TestId.of_dotted(path, test)) for test in more)


def does_the_job(options: argparse.Namespace, given: str) -> bool:
    commit, _, named = given.partition("=")
    tests = (
        named.split(",")
        if named
        else [*changed_tests(options.repository, options.upstream, commit)]
    )
    if not tests:
        print(f"{commit}: it gives no test a device")
        return False
    with tempfile.TemporaryDirectory() as patches:
        places = (
            "--upstream",
            options.upstream,
            "--patches",
            patches,
            "--release",
            options.release,
        )
        report = answer("adapt", *tests, "--move", *places, "--python", options.python, "-j", 1)
    done, left = (
        {str(TestId.of_dotted(row["path"], row["test"])): row for row in rows if row["test"]}
        for rows in (report["moved"] + report["freed"], report["left"])
    )
    missed = [test for test in tests if test not in done]
    print(f"{commit}: {len(tests) - len(missed)} of {len(tests)} tests", flush=True)
    for test in missed:
        print(f"    {test}: {left[test]['reason'] if test in left else 'it needs no change'}")
    for each in (each for each in report.get("decisions", ()) if each["decision"] == "unverified"):
        print(f"    {each['test']}: not checked: {each['reason']}")
    return not missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("release")
    parser.add_argument("python")
    parser.add_argument("commits", nargs="+")
    given = parser.parse_args()
    jobs = [does_the_job(given, commit) for commit in given.commits]
    print(f"one command does the job of {sum(jobs)} of {len(jobs)} commits")
