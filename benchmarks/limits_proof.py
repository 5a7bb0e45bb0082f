"""Do limits excuse the failures that they cause, and no others? It takes a few minutes.

python benchmarks/limits_proof.py PYTHON OUT

There are limits of every kind, and two files of tests that all use the limits' ops. The tests of
one fail for other reasons, many of them at random. Those of the other fail of the limits' faults.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from torchgraft.report.results import FAILURES, Result
from torchgraft.run.runner import run_tests
from triage_faults import share
from triage_pool import request_for

# By its name, a limit and the fault that it stands for.
LIMITS = {
    "flip": ('kind = "wrong"\nop = "flip"', "flip=values"),
    "cumsum": ('kind = "wrong"\nop = "cumsum"\ndtype = "float32"', "cumsum:float32=values"),
    "tanh": ('kind = "wrong"\nop = "tanh"', "tanh=gradient"),
    "noise": ('kind = "wrong"\nop = "exponential_"', "exponential_=values"),
    "exp2": ('kind = "tolerance"\nop = "exp2"\natol = 3', "exp2=values"),
    "erf": ('kind = "unsupported"\nop = "erf"', "erf=unsupported"),
    "neg": ('kind = "unsupported"\nop = "neg"', "neg=unsupported"),
    "double": ('kind = "unsupported"\ndtype = "float64"', "float64=unsupported"),
    "tril": ('kind = "crash"\nop = "tril"', "tril=crash"),
    "atan": ('kind = "fallback"\nop = "atan"', "atan=fallback"),
}
SHARED = """\
import collections, os, warnings, pytest, torch

def ramp(rows=2):
    return torch.linspace(0.5, 2, 3 * rows).reshape(rows, 3)

def gradient(x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(x.tanh().sum(), x)[0]

USES = {
    "flip": lambda x: x.flip(0),
    "cumsum": lambda x: x.cumsum(0),
    "tanh": gradient,
    "noise": lambda x: x.repeat(99, 1).exponential_().min() < 0.4,
    "exp2": torch.exp2,
    "erf": torch.erf,
    "neg": torch.neg,
    "double": lambda x: x.to(x.device, torch.float64).sin(),
    "tril": torch.tril,
    "atan": torch.atan,
}
"""
OTHERS = f"""{SHARED}
runs = collections.Counter()

def at_random(chance):
    return lambda run, result: run == 1 or os.urandom(1)[0] < 256 * chance

def after_a_caught_error(run, result):
    with pytest.raises(RuntimeError):
        torch.ones(2, dtype=torch.bool, device="npu").neg()
    None + 1

# Each says whether this run of the test fails, or raises an error itself.
CAUSES = {{
    **{{f"random_{{n}}": at_random(n / 10) for n in range(1, 10)}},
    "device_random": lambda run, result: run == 1 or torch.empty((), device="npu").exponential_() < 0.7,
    "first_run": lambda run, result: run == 1,
    "odd_runs": lambda run, result: run % 2,
    "two_of_three_runs": lambda run, result: run % 3,
    "own_assertion": lambda run, result: result.numel() < 99,
    "cpu_refuses_float64": lambda run, result: ramp().double() & ramp().double(),
    "both_refuse": lambda run, result: torch.ones(2, dtype=torch.bool, device="npu").neg(),
    "both_refuse_float64": lambda run, result: ~torch.ones(2, dtype=torch.float64, device="npu"),
    "caught_error": after_a_caught_error,
    "mixes_devices": lambda run, result: ramp().npu() + ramp(),
    "other_dtype": lambda run, result: ramp().bfloat16().numpy(),
}}

@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("cause", CAUSES)
def test_other(cause, use):
    runs[cause, use] += 1
    assert not CAUSES[cause](runs[cause, use], USES[use](ramp().npu()))
"""
CAUSED = f"""{SHARED}
FORMS = {{
    "plain": lambda f: f,
    "transposed": lambda f: lambda x: f(x.t()),
    "then_more_ops": lambda f: lambda x: f(x) * 2 + 1,
    "many_calls": lambda f: lambda x: torch.stack([f(x) for _ in range(20)]),
    "and_another_limit": lambda f: lambda x: f(x) + x.flip(1),
}}

@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("rows", [2, 5, 40, 1000])
@pytest.mark.parametrize("form", FORMS)
def test_caused(form, rows, use):
    function = FORMS[form](USES[use])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "CAUTION")
        got = function(ramp(rows).npu())
    torch.testing.assert_close(got.cpu(), function(ramp(rows)))
"""
# Such a test ends at its refusal, so it never comes to its other cause.
REFUSED = ("erf]", "neg]", "double]", "both_refuse", "caught_error")


def main(python: str, out: Path) -> int:
    (out / "tree").mkdir(parents=True, exist_ok=True)
    (out / "tree/test_others.py").write_text(OTHERS)
    (out / "tree/test_caused.py").write_text(CAUSED)
    limits = out / "limits.toml"
    entries = (f'[[limit]]\nname = "{n}"\nreason = "-"\n{it}\n' for n, (it, _) in LIMITS.items())
    limits.write_text("".join(entries))
    faults = tuple(fault for _, fault in LIMITS.values())

    def failures(file: str, faults: tuple[str, ...]) -> list[Result]:
        request = request_for(out / "tree", python, out / "run", faults)
        run = run_tests(replace(request, selectors=(file,), limits=(limits,)))
        print(f"{file}, with {len(faults)} faults: {run.seconds:.0f} s")
        return [test for test in run.tests if test.limit or test.outcome in FAILURES]

    def excused(title: str, tests: list[Result]) -> int:
        by_limit = Counter(test.limit for test in tests if test.limit)
        print(f"{title}: {share(by_limit.total(), len(tests))} excused {dict(by_limit)}")
        return by_limit.total()

    sound = excused("other causes, on a sound device", failures("test_others.py", ()))
    others = failures("test_others.py", faults)
    others = [test for test in others if not any(word in test.id for word in REFUSED)]
    faulty = excused("other causes, with the faults in", others)
    caused = failures("test_caused.py", faults)
    enough = excused("caused by the faults; target 95%", caused) >= 0.95 * len(caused)
    print(*(f"not excused: {test.id}" for test in caused if not test.limit), sep="\n")
    return 0 if enough and not (sound or faulty) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
