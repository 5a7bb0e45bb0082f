"""Which files that a vendor's patches touch can be collected under the simulator.

python benchmarks/vendor_collection.py UPSTREAM PATCHES PYTHON [SAMPLE_SIZE]
"""

import random
import sys
import tempfile
from pathlib import Path

from torchgraft.backends.profile import load_profile
from torchgraft.patching.apply import apply_patches
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.run.selection import is_test_file
from torchgraft.upstream.target import Target, find_python, inspect_target


def uncollectable(
    tree: Path, paths: list[str], target: Target, out: Path, backend: str = "sim"
) -> dict[str, str]:
    # A selector that no test matches has each file imported and collected, and nothing run.
    selectors = tuple(f"{path}::no test*" for path in paths)
    run = run_tests(
        RunRequest(
            tree=tree,
            target=target,
            profile=load_profile(backend),
            out=out,
            selectors=selectors,
            timeout=120,
        )
    )
    return {test.id: first_line(test.message) for test in run.tests if test.outcome in FAILURES}


def main(upstream: Path, patches: Path, python: str, size: int = 10**6) -> None:
    target = inspect_target(find_python(python))
    with tempfile.TemporaryDirectory() as name:
        tree, out = Path(name, "tree"), Path(name, "results")
        applied = apply_patches(upstream, patches, tree).patches
        paths = sorted(
            {p for each in applied for p in each.paths if p.startswith("test/") and is_test_file(p)}
        )
        paths = random.Random(1).sample(paths, min(size, len(paths)))
        patched = uncollectable(tree, paths, target, out)
        before = uncollectable(upstream, paths, target, out)
    lost = {path: cause for path, cause in patched.items() if path not in before}
    print(*(f"{path}: {cause}" for path, cause in lost.items()), sep="\n")
    usable = len(paths) - len(before)
    print(
        f"{len(paths)} files, {usable} collected unpatched, {1 - len(lost) / usable:.1%} of those patched"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]), sys.argv[3], *map(int, sys.argv[4:]))
