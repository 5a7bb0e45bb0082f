"""Puts random faults into the simulator, runs upstream's tests, and asks triage for the causes.

python benchmarks/triage_faults.py UPSTREAM PYTHON OUT [--seed N] [--count N] [single] [five] [sound]

single  one fault at a time: is its op and kind named, and does its script show it?
five    five faults at once: is each failed test put under the right cause?
sound   no fault: is an op blamed for a failure, though its script shows no difference?
"""

import random
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from torchgraft.diagnose.triage.triaging import TriageOptions, triage_run
from torchgraft.errors import TorchgraftError
from torchgraft.ids import file_of
from torchgraft.report.results import FAILURES, RAISED
from torchgraft.report.triage import RootCause, Triage
from torchgraft.run.runner import run_tests
from triage_pool import (
    CAUSE_KINDS,
    ON_THE_DEVICE,
    DrawnFault,
    Pool,
    argument_parser,
    draw_faults,
    exec_status,
    request_for,
    some_of_one_file,
)

TESTS_FOR_ONE_FAULT, TESTS_FOR_EACH_OF_FIVE = 6, 40
# With those of the pool, these hold the failures of a sound simulator that the manual lists.
KNOWN_TO_FAIL = tuple(
    f"test/test_torch.py::TestTorchDeviceType::test_{name}*"
    for name in (
        "*storage",
        "index_fill",
        "broadcast_fn_map",
        "grad_scaling_state",
        "grad_scaler",
        "item",
    )
)
PARTS = ("single", "five", "sound")


def names(cause: RootCause, fault: DrawnFault) -> bool:
    return (cause.op, cause.kind) == (fault.op, CAUSE_KINDS[fault.kind])


def share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


@dataclass(frozen=True)
class TriageBenchmark:
    upstream: Path
    python: str
    out: Path
    pool: Pool
    generator: random.Random

    def failures(self, name: str, faults: Iterable[DrawnFault], tests: Iterable[str]) -> set[str]:
        request = request_for(self.upstream, self.python, self.out / name, tuple(map(str, faults)))
        run = run_tests(replace(request, selectors=tuple(tests)))
        return {test.id for test in run.tests if test.outcome in FAILURES}

    def triage(self, name: str) -> Triage:
        return triage_run(self.out / name, TriageOptions(again=True))

    def shows(self, cause: RootCause, fault: DrawnFault) -> bool:
        if not cause.repro or len(cause.repro.read_text().splitlines()) >= 40:
            return False
        fails = exec_status(cause.repro, self.python, [str(fault)]) != 0
        return fails and exec_status(cause.repro, self.python) == 0

    def one_fault(self, name: str, fault: DrawnFault) -> list[str]:
        """What is to be counted."""
        tests = some_of_one_file(fault.tests, TESTS_FOR_ONE_FAULT, self.generator)
        if not self.failures(name, [fault], tests):
            return ["drawn"]
        causes, counts = self.triage(name).causes, ["drawn", "failing"]
        if any(names(cause, fault) for cause in causes):
            counts.append("named")
        counts += [f"narrow {each}" for each in counts[1:] if fault.trigger]
        for cause in (cause for cause in causes if not cause.reason):
            counts += ["blames", "right op" if cause.op == fault.op else "sound op"]
            counts.append("good scripts" if self.shows(cause, fault) else "bad scripts")
        found = "; ".join(f"{len(cause.tests)} x {cause.summary}" for cause in causes)
        print(f"{name} {fault}: {found} {counts[2:]}", flush=True)
        return counts

    def single(self, count: int) -> bool:
        total, faults = Counter[str](), draw_faults(self.pool, self.generator)
        while total["drawn"] < count:
            try:
                total.update(self.one_fault(f"single-{total['drawn']}", fault := next(faults)))
            except TorchgraftError as error:  # the op has no kernel that could take this fault
                print(f"drawn again, in place of {fault}: {error}", flush=True)
        print(f"faults that fail a test: {share(total['failing'], count)}")
        print(f"op and kind named: {share(total['named'], total['failing'])}; target 90%")
        print(f"the same of narrow faults: {share(total['narrow named'], total['narrow failing'])}")
        print(f"blames on a sound op: {share(total['sound op'], total['blames'])}; target 2%")
        print(f"scripts that show it: {share(total['good scripts'], total['blames'])}; target 95%")
        return (
            total["named"] >= 0.9 * total["failing"]
            and total["sound op"] <= 0.02 * total["blames"]
            and total["good scripts"] >= 0.95 * total["blames"]
        )

    def _five_that_bite(self) -> dict[str, tuple[DrawnFault, list[str]]]:
        """By op. Each fails a test of its own, alone."""
        chosen: dict[str, tuple[DrawnFault, list[str]]] = {}
        for fault in draw_faults(self.pool, self.generator):
            if fault.op in chosen or len(fault.tests) < 15 or not CAUSE_KINDS[fault.kind]:
                continue
            count = 8 if fault.kind == "crash" else TESTS_FOR_EACH_OF_FIVE  # each costs an import
            tests = some_of_one_file(fault.tests, count, self.generator)
            try:
                if self.failures("alone", [fault], islice(tests, TESTS_FOR_ONE_FAULT)):
                    chosen[fault.op] = fault, tests
            except TorchgraftError:
                continue
            if len(chosen) == 5:
                break
        return chosen

    def five(self) -> bool:
        chosen = self._five_that_bite().values()
        faults = [fault for fault, _ in chosen]
        failed = self.failures("five", faults, sorted({t for _, tests in chosen for t in tests}))
        triage = self.triage("five")
        # A test that reaches several of the ops is run with each fault alone.
        truth = {test: [fault for fault in faults if test in fault.tests] for test in failed}
        shared = {test for test in failed if len(truth[test]) > 1}
        for fault in faults:
            if tests := shared.intersection(fault.tests):
                for test in tests - self.failures("alone", [fault], sorted(tests)):
                    truth[test].remove(fault)
        right = 0
        for test in failed:
            causes = [cause for cause in triage.causes if test in cause.tests]
            if all(any(names(cause, fault) for fault in truth[test]) for cause in causes):
                right += 1
        print(f"faults: {', '.join(map(str, faults))}")
        print(*(f"  {len(cause.tests)} x {cause.summary}" for cause in triage.causes), sep="\n")
        files = len({file_of(test) for test in failed})
        print(f"failures in {files} files, of which {triage.examined} were run again")
        print(f"under the right cause: {share(right, len(failed))}; target 90%")
        return right >= 0.9 * len(failed)

    def sound(self) -> bool:
        request = request_for(self.upstream, self.python, self.out / "known")
        failed = [test.id for test in self.pool.run.tests if test.outcome in RAISED]
        run_tests(replace(request, selectors=(*failed, *KNOWN_TO_FAIL), keyword=ON_THE_DEVICE))
        triage = self.triage("known")
        print(*(f"  {len(cause.tests)} x {cause.summary}" for cause in triage.causes), sep="\n")
        blames = [cause for cause in triage.causes if not cause.reason]
        false = [c for c in blames if not c.repro or exec_status(c.repro, self.python) == 0]
        print(f"{triage.failures} failures, {len(blames)} ops blamed, {len(false)} of them falsely")
        return not false


def main(upstream: Path, python: str, out: Path, seed: int, count: int, parts: list[str]) -> int:
    pool = Pool.record(upstream, python, out / "pool")
    print(f"{len(pool.calls)} quick tests, which reach {len(pool.tests_by_op())} ops", flush=True)
    met = []
    for part in parts or PARTS:
        benchmark = TriageBenchmark(upstream, python, out, pool, random.Random(f"{part} {seed}"))
        runs = {"five": benchmark.five, "sound": benchmark.sound}
        met.append(benchmark.single(count) if part == "single" else runs[part]())
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=120)
    sys.exit(main(**vars(parser.parse_intermixed_args())))
