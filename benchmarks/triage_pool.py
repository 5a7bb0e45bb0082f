"""For the benchmarks of triage: quick upstream tests, and the ops that each reaches."""

import argparse
import random
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from timing import TORCHGRAFT
from torchgraft.ids import file_of
from torchgraft.report.recorded_ops import OpCall, ops_file, read_ops
from torchgraft.report.results import Outcome, Run, read_results
from torchgraft.run.options import RunOptions
from torchgraft.run.preparing import run_request
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests

# They are quick to import, since none needs the whole table of OpInfos.
FILES = (
    "test/nn/test_dropout.py",
    "test/nn/test_embedding.py",
    "test/nn/test_pooling.py",
    "test/test_complex.py",
    "test/test_indexing.py",
    "test/test_scatter_gather_ops.py",
    "test/test_shape_ops.py",
    "test/test_sort_and_select.py",
    "test/test_type_promotion.py",
    "test/test_view_ops.py",
)
ON_THE_DEVICE = "NPU or PRIVATEUSE1"
_QUICK_SECONDS = 0.3


def request_for(tree: Path, python: str, out: Path, faults: tuple[str, ...] = ()) -> RunRequest:
    request = run_request(None, RunOptions(tree=tree, python=python, faults=faults))
    return replace(request, out=out, jobs=1, timeout=20, always_replaces=True)


@dataclass(frozen=True)
class Pool:
    run: Run  # with no fault
    calls: dict[str, list[OpCall]]  # of the tests that pass quickly

    @classmethod
    def record(cls, tree: Path, python: str, out: Path) -> "Pool":
        """It is kept in `out`, so only the first benchmark pays for it."""
        request = replace(request_for(tree, python, out), selectors=FILES, keyword=ON_THE_DEVICE)
        run = read_results(request.results) if request.results.exists() else run_tests(request)
        quick = {
            t.id for t in run.tests if t.outcome == Outcome.PASSED and t.seconds < _QUICK_SECONDS
        }
        recorded = read_ops(ops_file(request.results))
        return cls(run, {test: calls for test, calls in recorded if test in quick and calls})

    def tests_by_op(self) -> dict[str, dict[str, list[str]]]:
        """By op, and then by dtype."""
        found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, calls in self.calls.items():
            for op, dtype in sorted({(call.op, call.dtype) for call in calls}):
                found[op][dtype].append(test)
        return found


# The kind of cause that each kind of fault is. A fallback is right, and fails no test by itself.
CAUSE_KINDS = {
    "values": "values",
    "precision": "values",
    "tail": "values",
    "gradient": "gradient",
    "dtype": "dtype",
    "cpu": "device",
    "unsupported": "unsupported",
    "crash": "crash",
    "fallback": None,
}
# Nearly any op that takes a tensor can meet these.
TRIGGERS = (
    "strided",
    "transposed",
    "offset",
    "size:16",
    "elements:1000",
    "value:50",
    "inf",
    "0-dim",
)


@dataclass(frozen=True)
class DrawnFault:
    op: str
    dtype: str  # or nothing, for all
    kind: str
    tests: list[str]  # those of the pool that call its op
    trigger: str = ""

    def __str__(self) -> str:
        subject = f"{self.op}:{self.dtype}" if self.dtype else self.op
        return f"{subject}={self.kind}@{self.trigger}" if self.trigger else f"{subject}={self.kind}"


def draw_faults(pool: Pool, generator: random.Random) -> Iterator[DrawnFault]:
    """Every op and kind is as likely as another. A third are for one dtype, and two thirds narrow."""
    by_op = pool.tests_by_op()
    ops = sorted(op for op in by_op if "::" not in op)
    while True:
        op, kind = generator.choice(ops), generator.choice(list(CAUSE_KINDS))
        dtype = generator.choice(sorted(by_op[op])) if generator.random() < 1 / 3 else ""
        reaching = [by_op[op][dtype]] if dtype else by_op[op].values()
        trigger = generator.choice(TRIGGERS) if generator.random() < 2 / 3 else ""
        tests = sorted({test for tests in reaching for test in tests})
        yield DrawnFault(op, dtype, kind, tests, trigger)


def some_of_one_file(tests: list[str], count: int, generator: random.Random) -> list[str]:
    """Importing a file costs more than its tests do."""
    file = file_of(generator.choice(tests))
    within = [test for test in tests if file_of(test) == file]
    return generator.sample(within, min(count, len(within)))


def exec_status(script: Path, python: str, faults: Iterable[str] = ()) -> int:
    flags = [f"--fault={fault}" for fault in faults]
    command = [*TORCHGRAFT, "exec", "--backend=sim", "--python", python, *flags, "--", str(script)]
    return subprocess.run(command, capture_output=True, check=False).returncode


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help="by default, all")
    return parser
