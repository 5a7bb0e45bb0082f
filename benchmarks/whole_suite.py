"""Runs every file of an adapted release on the simulator, triages the failures, and sums up by area.

python benchmarks/whole_suite.py UPSTREAM PYTHON OUT --release 2.8.0

It takes an hour or two. With the same OUT it goes on from where it stopped.
Some of upstream's tests download files. To prevent that, run it in a network namespace.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from timing import answer
from torchgraft.report.account import Account
from torchgraft.report.results import FAILURES, Run, read_results
from torchgraft.report.shards import load_run, results_name
from torchgraft.report.triage import CauseKind, RootCause, read_triage


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("--release", required=True)
    parser.add_argument("--shards", type=int, default=6)
    parser.add_argument("--sample", default="1", help="seconds of tests for each file")
    parser.add_argument("--seed", default="1")
    return parser.parse_args()


def run_shard(options: argparse.Namespace, number: int) -> list[RootCause]:
    shard, out = f"{number}/{options.shards}", options.out
    results, triage = out / "results" / results_name(shard), out / f"triage-{number}"
    if not results.exists() or read_results(results).incomplete:
        answer(
            *("run", "--tree", out / "tree", "--python", options.python, "--out", results.parent),
            *("--backend", "sim", "--devices", 2, "--timeout", 60, "--shard", shard, "--resume"),
            *("--sample", options.sample, "--seed", options.seed),
        )
    if stopped := read_results(results).incomplete:
        sys.exit(f"shard {shard} stopped: {stopped}")
    return read_triage(Path(answer("triage", results, "--out", triage)["stored"])).causes


def print_areas(run: Run) -> None:
    for folder, share in Account(run).by_folder().items():
        print(f"{folder:>25}: {share.passed:>5,} of {share.tests:>5,} pass ({share})")


def print_causes(run: Run, causes: list[RootCause]) -> None:
    found = {test: (cause.kind, cause.reason) for cause in causes for test in cause.tests}
    failures = [test.id for test in run.tests if test.outcome in FAILURES]
    for (kind, reason), count in Counter(map(found.__getitem__, failures)).most_common():
        print(f"{count:>6,} {kind} {reason or ''}")
    known = [test for test in failures if found[test][0] != CauseKind.UNKNOWN]
    print(f"{len(known):,} of {len(failures):,} failures have a known cause")


def main() -> int:
    options = parse_options()
    places = ("--upstream", options.upstream, "--patches", options.out / "patches")
    if not (options.out / "results").exists():
        answer("adapt", *places, "--release", options.release)
        answer("apply", *places, "--out", options.out / "tree")
    causes = [each for n in range(1, options.shards + 1) for each in run_shard(options, n)]
    run = load_run([options.out / "results"])
    silent = sorted(run.sources.keys() - {test.path for test in run.tests})
    left_out = sum(test.left_out for test in run.tests)
    print(f"{len(run.sources):,} files, {left_out:,} tests not in the sample, {run.counts()}")
    print(f"files with no outcome: {', '.join(silent) or 'none'}")
    print_areas(run)
    print_causes(run, causes)
    return bool(silent)


if __name__ == "__main__":
    sys.exit(main())
