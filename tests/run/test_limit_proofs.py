"""A limit excuses a failure only with proof. A name says what must become of the test."""

import pytest

from support import as_json, write

LIMITS = {
    "double": 'kind = "unsupported"\ndtype = "float64"',
    "half": 'kind = "unsupported"\ndtype = "bfloat16"',
    "erf": 'kind = "unsupported"\nop = "erf"',
    "neg": 'kind = "unsupported"\nop = "neg"',
    "floor": 'kind = "unsupported"\nop = "floor"\nguess = true',
    "cosh": 'kind = "wrong"\nop = "cosh"',
    "flip": 'kind = "wrong"\nop = "flip"',
    "sound": 'kind = "wrong"\nop = ["sqrt", "uniform_"]',
    "log": 'kind = "tolerance"\nop = ["log", "exp"]\natol = 0.1',
    "crash": 'kind = "crash"\nop = ["tril", "triu"]',
    "atan": 'kind = "fallback"\nop = "atan"',
}
FAULTS = (
    *("asin=unsupported", "erf=unsupported", "cosh=unsupported", "floor=values", "flip=values"),
    *("log=cpu", "tril=crash", "triu=values", "atan=fallback"),
)
CHECKS = """
    import collections, pytest, torch, torch_npu
    from torchgraft_sim import faults

    X = torch.tensor([[0.25, 0.5], [0.75, 1.0]])
    runs = collections.Counter()

    def run_number(name):
        runs[name] += 1
        return runs[name]

    def same(function):
        torch.testing.assert_close(function(X.npu()).cpu(), function(X))

    def test_failed_op_is_missing_in_every_dtype():
        X.double().npu().asin()

    def test_failed_own_error_after_a_caught_refusal():
        with pytest.raises(RuntimeError):
            X.npu().erf()
        None + 1

    def test_failed_the_cpu_refuses_the_call_too():
        X.bool().npu().neg()

    def test_failed_the_cpu_refuses_the_dtype():
        ~X.double().npu().cpu()

    def test_failed_wrong_values_of_an_op_said_to_be_missing():
        same(torch.floor)

    def test_failed_refusal_of_an_op_said_to_be_wrong():
        same(torch.cosh)

    def test_failed_result_is_left_on_the_cpu():
        assert not X.npu().log().is_cpu

    @pytest.mark.parametrize("op", ["sqrt", "exp", "uniform_", "flipud"])
    def test_failed_every_other_time(op):
        getattr(X.npu(), op)()
        assert run_number(op) % 2 == 0

    def test_failed_once_beside_a_fallback():
        X.npu().atan()
        assert run_number("atan") > 1

    def test_excused_crash():
        same(torch.tril)

    def test_failed_other_op_of_the_crash_limit_is_wrong():
        same(torch.triu)

    def test_excused_cast_gives_another_dtype():
        same(lambda x: x.double() / 3)

    def test_failed_after_such_a_cast():
        assert X.npu().double().sum() < 0

    def test_excused_vendors_op_refuses_the_dtype():
        faults.set_dtype_supported(torch.bfloat16, False)
        torch_npu.npu_dtype_cast(X.npu(), torch.bfloat16)

    def test_failed_and_so_did_the_device():
        try:
            X.npu().erf()
        finally:
            faults.break_device(0, "values")
"""
FALLBACKS = """
    import pytest, torch

    @pytest.mark.parametrize("dtype", ["float16", "float32", "float16", "int32", "float32"])
    def test_one_dtype(dtype):
        torch.ones(2, dtype=getattr(torch, dtype)).npu().neg()

    @pytest.mark.parametrize("dtype", ["float16", "float32"])
    def test_every_dtype(dtype):
        torch.ones(2, dtype=getattr(torch, dtype)).npu().cos()
"""


@pytest.fixture(scope="module")
def tests(tmp_path_factory, python):
    limits = "".join(f'[[limit]]\nname = "{n}"\nreason = "y"\n{it}\n' for n, it in LIMITS.items())
    files = {"tree/test_a.py": CHECKS, "limits.toml": limits}
    flags = (*(f"--fault={fault}" for fault in FAULTS), "--limits", "limits.toml", "-j", "1")
    folder = write(tmp_path_factory.mktemp("proofs"), files)
    run = as_json("run", "--tree", "tree", "--python", python, *flags, cwd=folder, status=1)
    return {test["id"].rpartition("::test_")[2]: test for test in run["tests"]}


def test_a_limit_excuses_only_its_own_kind_of_failure(tests):
    outcomes = {"excused": "xfailed", "failed": "failed"}
    assert len(tests) == 18
    assert {name: test["outcome"] for name, test in tests.items()} == {
        name: outcomes[name.partition("_")[0]] for name in tests
    }
    assert tests["excused_cast_gives_another_dtype"]["limit"] == "double"


def test_it_says_when_a_failed_device_kept_a_limit_from_being_proven(tests):
    details = tests["failed_and_so_did_the_device"]["details"]
    assert "No limit was proven: the device failed" in details


def test_a_fallback_is_listed_only_in_the_dtypes_that_have_it(tmp_path, python):
    write(tmp_path, {"tree/test_a.py": FALLBACKS})
    flags = ("--fault=neg:float16=fallback", "--fault=cos=fallback", "--no-fallback", "-j", "1")
    run = as_json("run", "--tree", "tree", "--python", python, *flags, cwd=tmp_path, status=1)
    assert len(run["tests"]) == 7
    for test in run["tests"]:
        op = "cos" if "every" in test["id"] else "neg" if "float16" in test["id"] else None
        assert (test["outcome"], test["fell_back"]) == (("failed", [op]) if op else ("passed", []))
