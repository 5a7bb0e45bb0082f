"""What recording ops and triage cost. Times are those of the CPU, over all processes.

python benchmarks/triage_costs.py UPSTREAM PYTHON OUT [recording] [triage] [storage]
"""

import os
import random
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from torchgraft.diagnose.triage.triaging import TriageOptions, triage_run
from torchgraft.report.recorded_ops import OpsWriter, ops_file, read_ops
from torchgraft.report.results import FAILURES
from torchgraft.run.native import build_interceptor
from torchgraft.run.runner import run_tests
from triage_pool import ON_THE_DEVICE, Pool, argument_parser, request_for

Value = TypeVar("Value")
# Their tests send many small ops, which is where recording costs the most.
RECORDED_FILES = ("test/test_view_ops.py", "test/test_shape_ops.py", "test/test_indexing.py")
# Over a thousand of these tests fail under the five faults. Few pass, so the run is a short one.
FIVE_FAULTS = (
    "stack=values",
    "numpy_T=unsupported",
    "expand=unsupported",
    "sin=values",
    "exp=dtype",
)
FAILING_FILE = "test/test_unary_ufuncs.py"
FAILING_TESTS = (
    "_npu_ and (float32 or float64 or int64) and (batch_vs_slicing or contig_vs_transposed"
    " or non_contig_expand or numerics_small_sin_ or numerics_small_exp_)"
)


def timed(work: Callable[[], Value]) -> tuple[Value, float]:
    start = sum(os.times()[:4])
    value = work()
    return value, sum(os.times()[:4]) - start


def recording(upstream: Path, python: str, out: Path, pool: Pool) -> bool:
    request = request_for(upstream, python, out / "recording")
    request = replace(request, selectors=RECORDED_FILES, keyword=ON_THE_DEVICE, timeout=300)
    seconds, outcomes = {True: 0.0, False: 0.0}, []
    for records in (False, True, True, False):
        run, cost = timed(lambda on=records: run_tests(replace(request, records_ops=on)))
        seconds[records] += cost
        outcomes.append({test.id: test.outcome for test in run.tests})
    same = all(each == outcomes[0] for each in outcomes)
    ratio = seconds[True] / seconds[False]
    print(
        f"{len(outcomes[0])} tests, twice: {seconds[True]:.1f} s, and {seconds[False]:.1f} s unrecorded"
    )
    print(f"recording: {ratio:.2f} x, target 1.15; outcomes are {'the same' if same else 'OTHERS'}")
    return same and ratio <= 1.15


def triage(upstream: Path, python: str, out: Path, pool: Pool) -> bool:
    request = request_for(upstream, python, out / "five-causes", FIVE_FAULTS)
    build_interceptor(request.target)
    request = replace(request, selectors=(FAILING_FILE,), keyword=FAILING_TESTS, timeout=300)
    run, run_cost = timed(lambda: run_tests(request))
    found, cost = timed(lambda: triage_run(request.out, TriageOptions(again=True)))
    failures = [test for test in run.tests if test.outcome in FAILURES]
    print(*(f"  {len(cause.tests)} x {cause.summary}" for cause in found.causes), sep="\n")
    print(f"{len(failures)} failures of {len(run.tests)} tests, {found.examined} compared")
    print(f"triage: {cost:.1f} s against {run_cost:.1f} s, {cost / run_cost:.2f} x, target 1")
    return cost <= run_cost


def storage(upstream: Path, python: str, out: Path, pool: Pool) -> bool:
    """The pool's tests again and again, each with a name of its own, in the worst order."""
    recorded = [
        (test, list(map(str, calls))) for test, calls in read_ops(ops_file(out / "pool/results"))
    ]
    generator, path = random.Random(1), out / "300000.ops"
    writer = OpsWriter(path)
    for number in range(300_000):
        test, calls = generator.choice(recorded)
        writer.add(f"{test}_{number}", calls)
    writer.close()
    megabytes = path.stat().st_size / 1e6
    calls_each = sum(len(calls) for _, calls in recorded) / len(recorded)
    print(
        f"storage: {megabytes:.1f} MB for 300,000 tests of {calls_each:.0f} calls each, target 100"
    )
    return megabytes < 100


PARTS = {part.__name__: part for part in (recording, triage, storage)}


def main(upstream: Path, python: str, out: Path, parts: list[str]) -> int:
    pool = Pool.record(upstream, python, out / "pool")
    met = [PARTS[part](upstream, python, out, pool) for part in parts or PARTS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    sys.exit(main(**vars(parser.parse_args())))
