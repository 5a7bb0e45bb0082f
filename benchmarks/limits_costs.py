"""What limits cost. Times are those of the CPU, over all processes.

python benchmarks/limits_costs.py UPSTREAM PYTHON OUT
"""

import sys
from dataclasses import replace
from pathlib import Path

from torchgraft.run.runner import run_tests
from triage_costs import RECORDED_FILES, timed
from triage_pool import ON_THE_DEVICE, argument_parser, request_for

# Of each kind, on ops that these tests use. None of the ops is at fault, so no test fails.
LIMITS = {
    "crash": ("tril", "cumsum", "flip"),
    "wrong": ("add", "view", "index", "sum", "mul"),
    "unsupported": ("erf", "clamp"),
    "fallback": ("nonzero",),
}


def limits(upstream: Path, python: str, out: Path) -> bool:
    file = out / "limits.toml"
    file.write_text(
        "".join(
            f'[[limit]]\nname = "{op}"\nkind = "{kind}"\nop = "{op}"\nreason = "none"\n'
            for kind, ops in LIMITS.items()
            for op in ops
        )
    )
    request = request_for(upstream, python, out / "limits")
    request = replace(request, selectors=RECORDED_FILES, keyword=ON_THE_DEVICE, timeout=300)
    first = run_tests(replace(request, limits=(file,)))
    passing = tuple(test.id for test in first.tests if test.outcome == "passed")
    request, seconds = replace(request, selectors=passing), {(): 0.0, (file,): 0.0}
    for files in ((), (file,), (file,), ()) * 2:
        run, cost = timed(lambda files=files: run_tests(replace(request, limits=files)))
        seconds[files] += cost
        assert run.ok
    ratio = seconds[file,] / seconds[()]
    print(
        f"{len(passing)} tests, four times: {seconds[file,]:.1f} s, and {seconds[()]:.1f} s without limits"
    )
    print(f"limits: {ratio:.2f} x, target 1.05")
    return ratio <= 1.05


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    sys.exit(not limits(arguments.upstream, arguments.python, arguments.out))
