"""What the default matrix costs, against its samples alone and against upstream's own comparison.

python benchmarks/matrix_costs.py UPSTREAM PYTHON OUT [--entries N] [--earlier TOOLS]

Times are those of the CPU, over all processes, less that of a run which only starts. `--earlier`
is the folder `tools` of a checkout to compare with, in place of `--effort 0`.
"""

import argparse
import ast
import json
import os
import random
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from timing import TORCHGRAFT
from triage_costs import timed

DTYPES = ("float32", "float16", "int64")
NAMES = "from torch.testing._internal.common_methods_invocations import op_db as d; print(*(e.full_name for e in d))"
# Upstream's test goes in as it is. Its file would take longer to import.
PEER = """\
import atexit, os, torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests, ops
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import TestCase, suppress_warnings

calls = []
atexit.register(lambda: print(len(calls)))

class TestCommon(TestCase):
    def assertEqual(self, *arguments, **keywords):
        calls.append(None)
        super().assertEqual(*arguments, **keywords)

    @suppress_warnings
    @ops([e for e in op_db if e.full_name in os.environ["ENTRIES"].split()], allowed_dtypes=({dtypes}))
{test}

instantiate_device_type_tests(TestCommon, globals(), except_for="cpu")
"""


def output(command: list[Any], **variables: str) -> str:
    env = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True).stdout


def write_peer(upstream: Path, path: Path) -> None:
    tree = ast.parse((upstream / "test/test_ops.py").read_bytes())
    test = next(n for n in ast.walk(tree) if getattr(n, "name", "") == "test_compare_cpu")
    assert isinstance(test, ast.FunctionDef)
    test.decorator_list = []
    dtypes = ", ".join(f"torch.{name}" for name in DTYPES)
    path.write_text(PEER.format(dtypes=dtypes, test=textwrap.indent(ast.unparse(test), "    ")))


def main(upstream: Path, python: str, out: Path, entries: int, earlier: Path | None) -> int:
    out.mkdir(parents=True, exist_ok=True)
    write_peer(upstream, out / "test_peer.py")
    names = output([python, "-c", NAMES]).split()
    chosen = random.Random(0).sample(names, min(entries or len(names), len(names)))

    def matrix(names: list[str], *flags: str, **variables: str) -> int:
        flags += ("--dtype", ",".join(DTYPES), "--python", python, "-j1", "--format=json")
        # A name would also take in its variants, which a pattern does not.
        patterns = (f"[{name[0]}]{name[1:]}" for name in names)
        made = output([*TORCHGRAFT, "matrix", *patterns, *flags, "--out", out / "m"], **variables)
        return sum(cell.get("samples", 0) for cell in json.loads(made)["cells"])

    def peer(names: list[str]) -> int:
        pytest = ["-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider", out / "test_peer.py"]
        command = [*TORCHGRAFT, "exec", "--python", python, "--", *pytest]
        return int(output(command, ENTRIES=" ".join(names)).split()[-1])

    def before(names: list[str]) -> int:
        return matrix(names, PYTHONPATH=str(earlier)) if earlier else matrix(names, "--effort=0")

    costs = {}
    for run in (matrix, before, peer):
        run(["isreal"])  # so that nothing is compiled while the clock runs
        start = timed(lambda run=run: run(["isreal"]))[1]
        calls, seconds = timed(lambda run=run: run(chosen))
        costs[run] = calls, seconds - start
        print(
            f"{run.__name__}: {calls:,} calls in {seconds - start:.1f} s, and {start:.1f} s to start"
        )
    longer = costs[matrix][1] / costs[before][1]
    quicker = (costs[matrix][0] / costs[matrix][1]) / (costs[peer][0] / costs[peer][1])
    print(f"{len(chosen)} entries: {longer:.1f} x as long as before, target 20 at most")
    print(f"{quicker:.1f} x the peer's calls in a second, target 2")
    return int(longer > 20 or quicker < 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("--entries", type=int, default=0, help="a seeded sample; by default, all")
    parser.add_argument("--earlier", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
