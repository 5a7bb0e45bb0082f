"""Adapts a folder of small test files, runs them, and counts the files that a rewrite made wrong.

python benchmarks/adapt_outcomes.py FOLDER PYTHON [--release 2.8.0] [--keep DIR] [SELECTOR...]

FOLDER holds `test/`. After `adapt`, and after `adapt --move`, a file is wrong if a test has another
outcome on the CPU, or if a test fails on the simulator that is freed or moved, or did not fail there
before. A test that needed CUDA and failed on the CPU may now pass there.
"""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchgraft.adapt.patches import AdaptResult, adapt_patches
from torchgraft.backends.profile import load_profile
from torchgraft.patching.apply import apply_patches
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, Outcome, Result
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.upstream.target import Target, find_python, inspect_target
from torchgraft.workspace.places import find_places

Results = dict[str, Result]


def load_conftests(tree: Path) -> None:
    """`run` loads no `conftest.py`, so the tests beside one ask for it themselves."""
    for conftest in tree.rglob("conftest.py"):
        for path in conftest.parent.glob("test_*.py"):
            path.write_bytes(path.read_bytes() + b'\npytest_plugins = ["conftest"]\n')


def outcomes(tree: Path, target: Target, backend: str, selectors: tuple[str, ...]) -> Results:
    out = tree.with_name(f"{tree.name}-{backend}")
    request = RunRequest(
        tree=tree,
        target=target,
        profile=load_profile(backend),
        out=out,
        selectors=selectors,
        timeout=120,
        jobs=1,
    )
    return {test.id: test for test in run_tests(request).tests}


def changed_on_cpu(before: Results, after: Results) -> Iterator[tuple[str, str]]:
    for name, old in before.items():
        new = after.get(name)
        # A list of devices loses CUDA's case on a machine that has no accelerator.
        if old.outcome in FAILURES or (
            not new and old.outcome == Outcome.SKIPPED and "cuda" in name
        ):
            continue
        if not new or new.outcome != old.outcome:
            said = f"{new.outcome}: {first_line(new.message)}" if new else "gone"
            yield name, f"on the CPU it was {old.outcome}, and is {said}"
    if not any(old.outcome in FAILURES for old in before.values()):
        for name in (n for n in after.keys() - before.keys() if after[n].outcome in FAILURES):
            yield name, f"on the CPU it is new, and fails: {first_line(after[name].message)}"


def broken_on_device(
    before: Results, after: Results, adapted: AdaptResult
) -> Iterator[tuple[str, str]]:
    changed = [*adapted.tests("freed"), *adapted.tests("moved")]
    for name, new in after.items():
        if new.outcome not in FAILURES or new.simulator_limit:
            continue
        own = (each["test"].rpartition(".")[2] for each in changed if each["path"] == new.path)
        is_changed = any(re.search(rf"::{test}(\b|_)", name) for test in own)
        if is_changed or name not in before or before[name].outcome not in FAILURES:
            yield name, f"on the simulator it fails: {first_line(new.message)}"


def main(folder: Path, python: str, release: str, selectors: list[str], scratch: Path) -> int:
    target, chosen, wrong = inspect_target(find_python(python)), tuple(selectors), set()
    plain = Path(shutil.copytree(folder, scratch / "plain"))
    load_conftests(plain)
    cpu, sim = (outcomes(plain, target, backend, chosen) for backend in ("cpu", "sim"))
    for name, move in (("freed", False), ("moved", True)):
        patches, tree = scratch / f"{name}-patches", scratch / name
        adapted = adapt_patches(find_places(release, folder, patches), move=move)
        apply_patches(folder, patches, tree)
        load_conftests(tree)
        found = [(file.path, file.reason) for file in adapted.files if file.status == "failed"]
        found += changed_on_cpu(cpu, outcomes(tree, target, "cpu", chosen))
        found += broken_on_device(sim, outcomes(tree, target, "sim", chosen), adapted)
        print(
            f"adapt{' --move' * move}: {len(adapted.tests('freed'))} freed, {len(adapted.tests('moved'))} moved"
        )
        print(*(f"  {test}: {problem}\n" for test, problem in found), sep="", end="")
        wrong |= {test.partition("::")[0] for test, _ in found}
    print(f"{len(wrong)} of {len({test.path for test in cpu.values()})} files are wrong")
    return int(bool(wrong))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("python")
    parser.add_argument("selectors", nargs="*")
    parser.add_argument("--release", default="2.8.0")
    parser.add_argument("--keep", type=Path, help="a new folder for the trees and the results")
    given = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(scratch=(given.pop("keep") or Path(temporary)).absolute(), **given))
