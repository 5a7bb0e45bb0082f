"""Migrates a real set of hand patches, and upgrades the workspace.

python benchmarks/migrate_set.py OLD PATCHES [NEW NEW_PYTHON] [--series FILE]
python benchmarks/migrate_set.py OLD PATCHES --prove OLD_PYTHON [--files N] [--seed N]

OLD and NEW hold the tests of two releases, and PATCHES is a set for OLD. The first form runs no test.
The second draws some patches of quick files, adds those of torch itself, and runs both trees on the
simulator.
"""

import argparse
import json
import os
import random
import re
import resource
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from timing import answer, parse_time
from torchgraft import Project
from torchgraft.patching.folder import PatchSet
from torchgraft.run.selection import test_files
from torchgraft.workspace.releases import spelled, version_in_folder

# A file that has none of these, and is small, runs in seconds.
SLOW = re.compile(
    rb"op_db|module_db|optim_db|compile|inductor|dynamo|export|distributed|onnx|hypothesis|subprocess|multiprocessing|cpp_extension"
)
LARGEST_QUICK_FILE = 40_000


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_counts(done: dict[str, Any]) -> None:
    before, after = (sum(file[key] for file in done["files"]) for key in ("lines", "lines_left"))
    print(f"patches: {done['counts']}")
    print(f"changed lines by hand: {before:,} before, {after:,} after")
    print(f"edits that weaken a test: {len(done['weakened'])}")


def whole_set(
    old: Path, patches: Path, later: list[Path], series: Path | None, scratch: Path
) -> None:
    out, flags = scratch / "workspace", ["--series", series] if series else []
    start = time.process_time()
    parsing, parsing_cpu = parse_time(old), time.process_time() - start
    start, cpu = time.perf_counter(), cpu_seconds()
    with mock.patch.dict(os.environ, TORCHGRAFT_CACHE=str(scratch / "cache")):
        done = answer("migrate", patches, "--upstream", old, "--out", out, "--move", *flags)
        seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu
    print_counts(done)
    print(f"migrate: {seconds:.1f} s, {seconds / parsing:.1f} times ast.parse of the tests")
    print(f"migrate: {cpu:.1f} s of CPU time, {cpu / parsing_cpu:.1f} times that of ast.parse")
    if later:
        new, python = later
        project, release = Project(out), spelled(version_in_folder(new) or ()) or new.name
        project.fetch(release, source=str(new), python=python)
        carried = project.upgrade(to=release).upgrades[0].patches
        print(f"upgrade: {json.dumps(Counter(patch.status for patch in carried))}")
        for patch in (each for each in carried if each.conflicts):
            print(f"  {patch.path}: {patch.conflicts[0]}")


def sample(old: Path, patches: Path, python: Path, files: int, seed: int, scratch: Path) -> None:
    hand, tests = PatchSet(patches), set(test_files(old))
    paths = {name: hand.paths(name)[0] for name in hand.names()}
    texts = {name: (old / path).read_bytes() for name, path in paths.items() if path in tests}
    quick = [
        n for n, text in texts.items() if len(text) < LARGEST_QUICK_FILE and not SLOW.search(text)
    ]
    drawn = random.Random(seed).sample(quick, files)
    for name in (*drawn, *(name for name, path in paths.items() if path.startswith("torch/"))):
        (scratch / "drawn" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hand.file(name), scratch / "drawn" / name)
    places = (scratch / "drawn", "--upstream", old, "--out", scratch / "workspace")
    done = answer(
        "migrate", *places, "--move", "--python", python, "--backend", "sim", "--timeout", 60
    )
    own = [file for file in done["files"] if file["patch"] in drawn]
    print(f"{files} of {len(quick)} quick files; proved: {sum(file['proved'] for file in own)}")
    print_counts(done)
    print(f"passed on the device: {done['runs']['before']} before, {done['runs']['after']} after")
    print(
        {
            key: sum(len(file[key]) for file in own)
            for key in ("lost", "kept_for", "gained", "failing")
        }
    )


def main(
    old: Path,
    patches: Path,
    later: list[Path],
    series: Path | None,
    prove: Path | None,
    files: int,
    seed: int,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if prove:
            sample(old, patches, prove, files, seed, Path(scratch))
        else:
            whole_set(old, patches, later, series, Path(scratch))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("patches", type=Path)
    parser.add_argument("later", nargs="*", type=lambda text: Path(text).absolute())
    parser.add_argument("--series", type=Path)
    parser.add_argument("--prove", type=Path, metavar="OLD_PYTHON")
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
