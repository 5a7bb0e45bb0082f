"""Adapts the tests of a project other than PyTorch, and holds the result against plain pytest.

python benchmarks/other_project.py PROJECT PYTHON [--files 8] [--seed 1] [--keep DIR]

PROJECT is a checkout, and PYTHON has what its tests import. It counts three things:

- Broken files: `adapt` fails on one, or pytest could collect it before and cannot afterwards.
- Tests whose outcome on the CPU is not plain pytest's, in a seeded sample of the files.
- Freed test functions that pass on the simulator, in all files or in `--device-files` of them.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from adapt_sample import verdict
from torchgraft.adapt.patches import AdaptResult, adapt_patches
from torchgraft.backends.profile import load_profile
from torchgraft.ids import TestId, file_of
from torchgraft.patching.apply import apply_patches
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES
from torchgraft.run.trials import TrialRunner, by_function, selectors_of
from torchgraft.upstream.target import find_python, inspect_target
from torchgraft.workspace.places import find_places
from torchgraft.workspace.upstream_layout import test_folders

Outcomes = dict[str, str]
# A plugin that notes what pytest's own summary would say of each test.
NOTING = """
import json, os
noted = {}
def pytest_itemcollected(item):
    noted[item.nodeid] = "collected"
def pytest_collectreport(report):
    if not report.passed:
        noted[report.nodeid] = "error" if report.failed else "skipped"
def pytest_runtest_logreport(report):
    if noted.get(report.nodeid) in ("failed", "error") or (report.passed and report.when != "call"):
        return
    outcome = "error" if report.failed and report.when != "call" else report.outcome
    if hasattr(report, "wasxfail"):
        outcome = "xpassed" if report.passed else "xfailed"
    noted[report.nodeid] = outcome
def pytest_unconfigure():
    with open(os.environ["NOTED"], "w") as file:
        json.dump(noted, file)
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=lambda name: Path(name).absolute())
    parser.add_argument("python", type=find_python)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--files", type=int, default=8, help="half of them have a patch")
    parser.add_argument("--most-tests", type=int, default=300, help="in one of those files")
    parser.add_argument("--device-files", type=int, default=sys.maxsize)
    parser.add_argument("--timeout", type=float, default=120)
    parser.add_argument("--keep", type=Path, help="a new folder for the trees and the results")
    return parser.parse_args()


def plain_pytest(python: Path, tree: Path, *arguments: str) -> Outcomes:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "noting.py").write_text(NOTING)
        noted = Path(scratch, "noted.json")
        subprocess.run(
            [python, "-m", "pytest", "-p", "noting", f"--rootdir={tree}", *arguments],
            cwd=tree,
            env=os.environ | {"PYTHONPATH": scratch, "NOTED": str(noted), "PYTHONHASHSEED": "0"},
            stdout=subprocess.DEVNULL,
            check=False,
        )
        return json.loads(noted.read_text()) if noted.exists() else {}


def tests_by_file(python: Path, tree: Path) -> Counter[str]:
    found = plain_pytest(python, tree, "--collect-only", "-qq", *test_folders(tree))
    return Counter(file_of(name) for name, outcome in found.items() if outcome == "collected")


def some(paths: Iterable[str], count: int, seed: int) -> list[str]:
    ordered = sorted(paths)
    return sorted(random.Random(seed).sample(ordered, min(count, len(ordered))))


def differences(title: str, wanted: Outcomes, found: Outcomes) -> int:
    names = sorted(name for name in wanted | found if wanted.get(name) != found.get(name))
    # A list of devices loses CUDA's case, which was skipped, on a machine that has no accelerator.
    dropped = [n for n in names if n not in found and wanted[n] == "skipped" and "cuda" in n]
    others = [name for name in names if name not in dropped]
    print(f"{title}: {len(others)} of {len(wanted)} differ, {len(dropped)} cases for CUDA are gone")
    for name in others[:20]:
        print(f"  {name}: {wanted.get(name)}, and then {found.get(name)}")
    return len(others)


def differences_on_cpu(runner: TrialRunner, trees: Sequence[Path], files: Sequence[str]) -> int:
    plain, count = [], 0
    for tree in trees:
        each_file = (plain_pytest(runner.target.python, tree, path) for path in files)
        plain.append({name: outcome for found in each_file for name, outcome in found.items()})
        run = runner.on_cpu().run(tree, tree.with_name(f"{tree.name}-cpu"), files)
        ours = {test.id: str(test.outcome) for test in run.tests}
        count += differences(f"{tree.name}, pytest and run", plain[-1], ours)
    print(f"pytest before: {dict(Counter(plain[0].values()))}")
    return count + differences("pytest, before and after", *plain)


def share_on_device(
    runner: TrialRunner, tree: Path, adapted: AdaptResult, files: list[str]
) -> float:
    """Returns the share of the freed functions that pass, among those that can run here."""
    ids = {
        (file.path, test): [str(TestId.of(file.path, name)) for name in file.output.changed[test]]
        for file in adapted.files
        if file.path in files
        for test in file.output.freed
    }
    every = [each for names in ids.values() for each in names]
    selectors = [selector for each in every for selector in selectors_of(each)]
    found = by_function(runner.run(tree, tree.with_name("sim"), selectors), tree, every)
    counts: Counter[str] = Counter()
    for key, names in ids.items():
        results = [result for name in names for result in found[name]]
        said = (each.message for each in results if each.outcome in FAILURES)
        errors = {message.partition(":")[0] for message in said}
        judged = "lacks a package" if errors == {"ModuleNotFoundError"} else verdict(results)
        counts[judged] += 1
        if judged != "passed":
            telling = sorted(results, key=lambda result: result.outcome not in FAILURES)
            why = first_line(telling[0].message) if telling else "not collected"
            print(f"  {judged}: {'::'.join(key)}: {why}")
    share = counts["passed"] / max(counts["passed"] + counts["failed"] + counts["idle"], 1)
    print(f"{len(files)} files on the simulator: {share:.1%} pass and use it; {dict(counts)}")
    return share


def main(options: argparse.Namespace, scratch: Path) -> int:
    before, patches, after = (scratch / name for name in ("before", "patches", "after"))
    shutil.copytree(options.project, before, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    adapted = adapt_patches(find_places(None, before, patches))
    applied = apply_patches(before, patches, after)
    patched = {file.path for file in adapted.files if file.patch}
    freed = adapted.tests("freed")
    print(
        f"{len(patched)} of {len(adapted.files)} files have a patch; {len(freed)} tests are freed"
    )

    sizes, sizes_after = (tests_by_file(options.python, tree) for tree in (before, after))
    broken = [file.path for file in adapted.files if file.status == "failed"]
    broken += [patch.patch for patch in applied.patches if patch.error]
    broken += [path for path in sizes if path not in sizes_after]
    print(f"pytest collects {len(sizes)} files here, and {len(broken)} are broken", *broken)

    runner = TrialRunner(inspect_target(options.python), load_profile("sim"), options.timeout, 1)
    small = {path for path, size in sizes.items() if size <= options.most_tests}
    files = some(small & patched, options.files // 2, options.seed)
    files += some(small - patched, options.files - len(files), options.seed)
    differing = differences_on_cpu(runner, (before, after), files) if files else 0

    freeing = {test["path"] for test in freed} & sizes.keys()
    files = some(freeing, options.device_files, options.seed)
    share = share_on_device(runner, after, adapted, files) if files else 1
    return int(bool(broken or differing or share < 0.9))


if __name__ == "__main__":
    given = parse_options()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(given, (given.keep or Path(temporary)).absolute()))
