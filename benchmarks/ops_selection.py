"""For random faults: does `run --ops` select each test that fails, and how much of the run is that?

python benchmarks/ops_selection.py UPSTREAM PYTHON OUT --seed 1

Many faults fail no test. `--kinds unsupported` is the stricter check: it fails all that reach the op.
"""

import random
import statistics
import sys
from dataclasses import replace
from itertools import islice

from torchgraft.report.results import FAILURES
from torchgraft.run.op_selection import select_by_ops
from torchgraft.run.runner import run_tests
from triage_pool import CAUSE_KINDS, Pool, argument_parser, draw_faults, request_for


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=10)
    kinds = [kind for kind, cause in CAUSE_KINDS.items() if cause]
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    options = parser.parse_args()
    full = options.out / "pool"
    pool = Pool.record(options.upstream, options.python, full)
    ran = [test for test in pool.run.tests if test.outcome != "skipped"]
    # The median of ten faults moves much with the seed. That of all ops does not.
    ops = [op for op in pool.tests_by_op() if "::" not in op]
    every = [len(select_by_ops([op], full, pool.run).tests) / len(ran) for op in ops]
    print(f"median selection of all {len(ops)} ops: {statistics.median(every):.1%}")
    print(f"ops that select a fifth or more: {sum(share >= 0.2 for share in every)}")
    drawn = draw_faults(pool, random.Random(options.seed))
    shares, missed = [], []
    for fault in islice((each for each in drawn if each.kind in options.kinds), options.faults):
        selection = select_by_ops([fault.op], full, pool.run)
        request = request_for(options.upstream, options.python, options.out / "run", (str(fault),))
        run = run_tests(replace(request, selectors=tuple(pool.calls), jobs=None))
        failed = {test.id for test in run.tests if test.outcome in FAILURES}
        own = sorted(failed.difference(selection.tests, selection.unseen))
        shares.append(len(selection.tests) / len(ran))
        missed += own
        print(f"{fault}: {len(failed)} fail, {shares[-1]:.1%} selected, missed: {own}", flush=True)
    print(f"{len(pool.calls):,} quick tests of {len(ran):,} were run with each fault")
    print(f"median selection: {statistics.median(shares):.1%}; missed failures: {len(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
