"""Puts 30 random faults into the simulator, infers limits from its matrix, and runs tests with them.

python benchmarks/limits_faults.py UPSTREAM PYTHON OUT [--seed N] [cells] [tests]

cells  does the matrix mark the cells that the faults reach, and none without faults?
tests  do the limits excuse the failures of those faults, and none of 10 further faults?
"""

import os
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

from timing import TORCHGRAFT
from torchgraft import Project
from torchgraft.backends.dtypes import COMMON_DTYPES
from torchgraft.diagnose.matrix.model import CellStatus, Matrix, load_matrix
from torchgraft.report.results import FAILURES, Result
from torchgraft.run.runner import run_tests
from torchgraft.upstream.target import TARGET_CODE
from triage_faults import share
from triage_pool import CAUSE_KINDS, DrawnFault, Pool, argument_parser, draw_faults, request_for

# With a fault in one of these, no tensor gets to the device and back, and every cell is bad.
TRANSPORT = ("to", "_to_copy", "copy_", "empty", "empty_strided", "as_strided", "detach")
TESTS_FOR_EACH = 25
_CAN_TAKE = "import sys, torch, torchgraft_sim.faults as f\nfor line in sys.stdin:\n" + (
    "    try: f.Fault(*line.split()).withdraw(); print(line, end='')\n    except Exception: pass"
)


@dataclass(frozen=True)
class LimitsBenchmark:
    upstream: Path
    python: str
    out: Path
    pool: Pool
    seed: int

    def matrix(self, name: str, faults: Iterable[DrawnFault] = ()) -> Matrix:
        """It is kept, so only the first part pays for it."""
        if (self.out / name / "matrix.json").exists():
            return load_matrix([self.out / name])
        flags = list(map(str, faults))
        return Project().matrix(
            python=self.python, out=self.out / name, faults=flags, timeout=60, effort=0
        )

    def simulated(self, *arguments: object, text: str = "") -> list[str]:
        command = [*TORCHGRAFT, "exec", "--python", self.python, "--", *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": str(TARGET_CODE)}
        done = subprocess.run(
            command, env=env, input=text, capture_output=True, text=True, check=True
        )
        return done.stdout.splitlines()

    def faults(self) -> Iterator[DrawnFault]:
        """Each kind in turn, on different ops that both the matrix and the tests reach."""
        works = self.matrix("clean").works
        pairs = "".join(f"{op} {kind}\n" for op in works if "::" not in op for kind in CAUSE_KINDS)
        possible = set(self.simulated("-c", _CAN_TAKE, text=pairs))
        drawn, taken = draw_faults(self.pool, random.Random(self.seed)), set(TRANSPORT)
        for kind in cycle(CAUSE_KINDS):
            fault = next(
                each
                for each in drawn
                if each.kind == kind
                and f"{each.op} {kind}" in possible
                and each.op not in taken
                and (not each.dtype or each.dtype in works[each.op])
            )
            taken.add(fault.op)
            yield fault

    def cells(self, faults: list[DrawnFault]) -> bool:
        clean, matrix = self.matrix("clean"), self.matrix(f"faulty-{self.seed}", faults)
        script = Path(__file__).with_name("matrix_reach.py")
        reached = set(self.simulated(script, ",".join(COMMON_DTYPES), *faults))
        marked = {
            c.id for c in matrix.cells if c.status not in (CellStatus.OK, CellStatus.UNTESTED)
        }
        print(f"with no fault: {clean.counts()}, in {clean.seconds:.0f} s")
        print(f"with the faults: {matrix.counts()}, in {matrix.seconds:.0f} s")
        print(
            f"missed: {Counter(cell.partition(':')[0] for cell in reached - marked).most_common(40)}"
        )
        # A cell counts as reached only if the matrix has an input with the trigger. This does not.
        blamed = {blame.op for cell in matrix.cells for blame in cell.blames}
        narrow = [fault for fault in faults if fault.trigger and CAUSE_KINDS[fault.kind]]
        unseen = [str(fault) for fault in narrow if fault.op not in blamed]
        print(f"narrow faults named: {share(len(narrow) - len(unseen), len(narrow))}; not {unseen}")
        print(f"marked though not reached: {sorted(marked - reached)[:20]}")
        print(
            f"reached cells that are marked: {share(len(reached & marked), len(reached))}; target 95%"
        )
        return len(reached & marked) >= 0.95 * len(reached) and not clean.counts()["wrong"]

    def run(
        self, name: str, tests: list[str], faults: list[DrawnFault], *limits: Path
    ) -> dict[str, Result]:
        request = request_for(self.upstream, self.python, self.out / name, tuple(map(str, faults)))
        run = run_tests(
            replace(request, selectors=tuple(tests), limits=limits, jobs=None, timeout=60)
        )
        print(f"{name}: {dict(Counter(t.outcome.value for t in run.tests))}, {run.seconds:.0f} s")
        return {test.id: test for test in run.tests}

    def tests(self, faults: list[DrawnFault], further: list[DrawnFault]) -> bool:
        name, generator = f"faulty-{self.seed}", random.Random(self.seed)
        self.matrix(name, faults)
        limits = self.out / name / "limits.toml"
        limits.unlink(missing_ok=True)
        found = Project().limits_infer(self.out / name, out=limits)
        sound = [e.limit.name for e in found.limits if not {f.op for f in faults} >= {*e.limit.ops}]
        print(f"{len(found.limits)} limits, {len(found.unexplained)} cells unexplained")
        print(f"limits on sound ops: {sound}")

        def some(chosen: list[DrawnFault]) -> list[str]:
            counts = (min(TESTS_FOR_EACH, len(fault.tests)) for fault in chosen)
            samples = map(generator.sample, (fault.tests for fault in chosen), counts)
            return sorted({test for sample in samples for test in sample})

        def failing(results: dict[str, Result]) -> set[str]:
            return {test.id for test in results.values() if test.outcome in FAILURES}

        others = some(further)
        tests = sorted({*some(faults), *others})
        known = failing(self.run("no-limits", tests, faults))
        with_limits = self.run("limits", tests, faults, limits)
        excused = {test for test in known if with_limits[test].limit}
        new = failing(self.run("further-alone", others, further))
        stale = self.run("further-alone-with-limits", others, further, limits)
        both = self.run("further", others, [*faults, *further], limits)
        hidden = sorted(test for test in new - known if both[test].limit)
        print(f"by limit: {dict(Counter(with_limits[test].limit for test in known))}")
        print(f"failures that are excused: {share(len(excused), len(known))}; target 90%")
        print(
            f"tests that pass without limits and not with them: {len(failing(with_limits) - known)}"
        )
        print(
            f"failures of the further faults alone that are excused: {share(len(hidden), len(new - known))}"
        )
        wrongly = [test for test in new if stale[test].limit]
        print(f"the same with only the further faults in: {share(len(wrongly), len(new))}")
        print(*hidden, *wrongly, sep="\n")
        shared = [test for test in new & known if both[test].limit]
        print(
            f"of {len(new & known)} tests that both kinds of fault fail, {len(shared)} are excused"
        )
        return len(excused) >= 0.9 * len(known) and not (hidden or wrongly)


def main(upstream: Path, python: str, out: Path, seed: int, parts: list[str]) -> int:
    benchmark = LimitsBenchmark(
        upstream, python, out, Pool.record(upstream, python, out / "pool"), seed
    )
    drawn = benchmark.faults()
    faults, further = ([next(drawn) for _ in range(count)] for count in (30, 10))
    print(
        f"faults: {' '.join(map(str, faults))}\nfurther: {' '.join(map(str, further))}", flush=True
    )
    runs = {
        "cells": lambda: benchmark.cells(faults),
        "tests": lambda: benchmark.tests(faults, further),
    }
    met = [runs[part]() for part in parts or runs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(main(**vars(parser.parse_intermixed_args())))
