"""Runs a seeded random sample of adapted tests, without --verify, and counts what holds.

python benchmarks/adapt_sample.py UPSTREAM PYTHON --release 2.8.0 --seed 1
"""

import argparse
import random
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from torchgraft.adapt.patches import AdaptResult, FileOutcome, adapt_patches
from torchgraft.adapt.sites.reasons import ReasonKind, kind_of
from torchgraft.adapt.verify import Key, changed_results, with_their_helpers
from torchgraft.backends.profile import load_profile
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, PASSES, Result
from torchgraft.run.trials import ScratchTree, TrialRunner
from torchgraft.simulator.launch import Simulation
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import last_name
from torchgraft.upstream.target import find_python, inspect_target
from torchgraft.workspace.places import find_places

DISTRIBUTED = "test/distributed/"
# One of their functions is thousands of tests, which takes hours on two cores.
SLOW = (
    *("test/test_ops", "test/test_decomp.py", "test/test_meta.py", "test/test_modules.py"),
    *("test/test_foreach.py", "test/test_proxy_tensor.py", "test/functorch/test_ops.py"),
    *("test/functorch/test_vmap.py", "test/functorch/test_aotdispatch.py"),
)
FEWEST_TESTS = 10  # of a file that is drawn for --move


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("python")
    parser.add_argument("selectors", nargs="*")
    parser.add_argument("--release", required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--freed", type=int, default=110, help="tests on one device")
    parser.add_argument("--distributed", type=int, default=45, help="freed tests on eight")
    parser.add_argument("--moved-files", type=int, default=10)
    parser.add_argument("--moved", type=int, default=30, help="tests from each of those files")
    parser.add_argument("--skip", nargs="*", default=SLOW, help="how paths to leave out begin")
    parser.add_argument("--timeout", type=float, default=240)
    return parser.parse_args()


def some(keys: list[Key], count: int, chance: random.Random) -> list[Key]:
    return chance.sample(keys, min(count, len(keys)))


@cache
def parametrized(path: Path) -> set[str]:
    """Each of their cases starts eight ranks, so one such function can take an hour."""
    tests = SourceFile(path.name, path.read_bytes()).definitions.tests
    return {t.name for t in tests if "parametrize" in map(last_name, t.node.decorator_list)}


def draw_freed(files: list[FileOutcome], options: argparse.Namespace) -> dict[Key, str]:
    """Of the tests that are freed outright, or that ask for collectives alone."""
    chance = random.Random(options.seed)
    keys = [
        (file.path, test)
        for file in files
        for test in file.output.freed
        if file.output.capabilities.get(test) in (None, "collectives")
    ]
    single = [key for key in keys if not key[0].startswith(DISTRIBUTED)]
    ranked = [key for key in keys if key[0].startswith(DISTRIBUTED)]
    ranked = [key for key in ranked if key[1] not in parametrized(options.upstream / key[0])]
    drawn = dict.fromkeys(some(single, options.freed, chance), "freed")
    return drawn | dict.fromkeys(some(ranked, options.distributed, chance), "distributed")


def making_tensors(file: FileOutcome) -> int:
    """Its CPU tests that make tensors, moved or not."""
    staying = {test for _, test, why in file.output.left if kind_of(why) == ReasonKind.NOT_MOVED}
    return len(staying | set(file.output.moved))


def draw_moved(files: list[FileOutcome], options: argparse.Namespace) -> dict[Key, str]:
    chance, drawn = random.Random(options.seed), {}
    candidates = [file for file in files if making_tensors(file) >= FEWEST_TESTS]
    chosen = chance.sample(candidates, min(options.moved_files, len(candidates)))
    for file in chosen:
        print(f"{file.path}: {len(file.output.moved)} of {making_tensors(file)} moved")
        keys = [(file.path, test) for test in file.output.moved]
        drawn |= dict.fromkeys(some(keys, options.moved, chance), "moved")
    return drawn


def print_share_moved(files: list[FileOutcome]) -> None:
    """Every CPU test in which a rule sees a tensor made counts, also one that is about the CPU."""
    moved, making = sum(len(file.output.moved) for file in files), sum(map(making_tensors, files))
    print(f"--move moves {moved:,} of {making:,} CPU tests that make tensors: {moved / making:.1%}")


def narrowed(result: AdaptResult, drawn: dict[Key, str]) -> list[FileOutcome]:
    files = []
    for file in result.files:
        tests = {t: ids[:1] for t, ids in file.output.changed.items() if (file.path, t) in drawn}
        if tests:
            files.append(replace(file, output=replace(file.output, changed=tests)))
    return with_their_helpers(files, result)


def verdict(results: list[Result]) -> str:
    if failures := [result for result in results if result.outcome in FAILURES]:
        return "limit" if all(result.simulator_limit for result in failures) else "failed"
    passes = [result for result in results if result.outcome in PASSES]
    if not passes:
        return "did not run"
    return "idle" if all(result.used_device is False for result in passes) else "passed"


def judged(kind: str, before: list[Result], after: list[Result], device: list[Result]) -> str:
    if any(each.test_id.is_whole_file and each.outcome in FAILURES for each in before):
        return "cannot be imported here"
    now = {result.id: result.outcome for result in after}
    if lost := [r for r in before if r.outcome == "passed" and now.get(r.id) != "passed"]:
        print(f"CPU {lost[0].id}: {now.get(lost[0].id, 'gone')}")
        return "stopped passing on the CPU"
    if kind == "moved" and verdict(before) == "failed":
        return "failed on the CPU before"
    return verdict(device)


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        places = find_places(options.release, options.upstream, Path(scratch, "patches"))
        moves = options.moved_files > 0
        result = adapt_patches(places, options.selectors, move=moves, write=False)
        if moves:
            print_share_moved(result.files)
        usable = [f for f in result.files if not f.path.startswith(tuple(options.skip))]
        drawn = draw_freed(usable, options) | draw_moved(usable, options)
        files = narrowed(result, drawn)
        target, sim = inspect_target(find_python(options.python)), load_profile("sim")
        bench = TrialRunner(target, sim, options.timeout, simulation=Simulation(devices=8))
        tree = ScratchTree(places, Path(scratch, "tree"))
        device = changed_results(tree, files, bench, adapted=True)
        before, after = (changed_results(tree, files, bench.on_cpu(), on) for on in (False, True))

    counts: dict[str, Counter[str]] = {}
    for key, kind in drawn.items():
        found = judged(kind, *(each.get(key, []) for each in (before, after, device)))
        counts.setdefault(kind, Counter())[found] += 1
        if found != "passed":
            telling = sorted(device[key], key=lambda result: result.outcome not in FAILURES)
            said = first_line(telling[0].message) if telling else "not collected"
            print(f"{kind}, {found}: {'::'.join(key)}: {said}")
    for kind, count in counts.items():
        wrong = ("failed", "idle", "stopped passing on the CPU")
        share = count["passed"] / max(count["passed"] + sum(count[each] for each in wrong), 1)
        print(f"{kind}: {share:.1%} pass and use the device; {dict(count)}")


if __name__ == "__main__":
    main()
