"""Limits from made-up evidence and skip lists."""

import ast
import json
import runpy
import sys
import types

import pytest

from support import as_json, torchgraft, write
from torchgraft.backends.profile import load_profile
from torchgraft.diagnose.limits.evidence import Sighting
from torchgraft.diagnose.limits.guessing import ListedTest, ListGuesser
from torchgraft.diagnose.limits.proposing import propose_limits
from torchgraft.run.limits.model import LimitKind
from torchgraft.run.limits.reading import read_limits

OPS = [f"op{number}" for number in range(12)]
REFUSED = [Sighting(LimitKind.UNSUPPORTED, op, "float64") for op in OPS]
KNOWN_OPS = ("add", "masked_fill", "masked_fill_", "batch_norm", "_softmax", "softmax", "log1p")


def test_a_limit_names_only_the_ops_and_dtypes_that_were_seen():
    (listed,) = propose_limits(REFUSED)
    assert (set(listed.ops), listed.dtypes) == (set(OPS), ("float64",))
    assert [limit.ops for limit in propose_limits(REFUSED[:6])] == [(op,) for op in OPS[:6]]
    (wrong,) = propose_limits([Sighting(LimitKind.WRONG, "add", d) for d in ("int8", "int16")])
    assert wrong.dtypes == ("int8", "int16")


def test_limits_go_to_the_backend_on_which_they_were_seen(sample):
    def results(backend, simulated=False):
        test = {"id": "test_a.py::test_a", "outcome": "passed", "fell_back": ["cos"]}
        return json.dumps(
            {"version": 1, "backend": backend, "simulated": simulated, "tests": [test]}
        )

    made = {"x": results("xpu"), "c": results("cuda"), "s": results("npu", simulated=True)}
    write(sample, {f"{name}/results.json": text for name, text in made.items()})
    assert as_json("limits", "infer", "x", cwd=sample)["file"].endswith("limits/xpu.toml")
    for arguments, said in (
        ("x --backend sim", "made on xpu, not on sim"),
        ("x c", "made on cuda and on xpu"),
        ("s", "made on the simulator"),
    ):
        assert (
            said in torchgraft("limits", "infer", *arguments.split(), cwd=sample, status=2).stderr
        )
    assert [path.name for path in (sample / "limits").glob("*.toml")] == ["xpu.toml"]


@pytest.mark.parametrize("backend", ["xpu", "mps", "cuda"])
def test_an_exported_file_gives_a_device_no_test_that_it_did_not_have(
    tmp_path, backend, monkeypatch
):
    write(tmp_path, {"l.toml": '[[limit]]\nname = "x"\nkind = "wrong"\nop = "add"\nreason = "y"'})
    torchgraft("limits", "export", "l.toml", "--backend", backend, "--out", "d.py", cwd=tmp_path)
    names = (f"{each}TestBase" for each in ("CPU", "CUDA", "XPU", "MPS"))
    helpers = {name: type(name, (), {"op_overrides": None}) for name in names}
    usual = [helpers["CPUTestBase"], helpers["CUDATestBase"]]
    bases = list(usual)
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    found = runpy.run_path(tmp_path / "d.py", helpers | {"device_type_test_bases": bases})
    assert [*bases, found["TEST_CLASS"]] == usual  # as torch appends it
    assert helpers[f"{backend.upper()}TestBase"].test_exclusions == {}


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("not implemented for DT_DOUBLE, should be in [DT_FLOAT]", {"dtype": "float64"}),
        ("no DT_COMPLEX", {"dtype": ["complex32", "complex64", "complex128"]}),
        ("rank cannot be larger than 8 dimensions", {"rank_above": 8}),
        ("Only contiguous_format", {"memory_format": ["channels_last", "channels_last_3d"]}),
        ("aclnnInplaceMaskedFillScalar failed", {"op": "masked_fill_", "dtype": "int8"}),
        ("aclnnSoftmax failed", {"op": "softmax", "dtype": "int8"}),
        ("no kernel: log1p", {"op": "log1p", "dtype": "int8"}),
        ("\"add\" not implemented for 'Half'", {"op": "add", "dtype": "float16"}),
        ("aten::add crashes", {"op": "add", "dtype": "int8", "kind": "crash"}),
        ("aclnnNoSuchKernel failed", None),
        ("a precision problem in float16", None),
        ("fewer than 2 devices detected", None),
    ],
)
def test_what_a_reason_means(reason, expected):
    test = ListedTest("a", reason, "test_a", "int8")
    guesses = ListGuesser(load_profile("npu"), KNOWN_OPS).guesses([test])
    shown = [limit.as_toml() | {"name": ""} for limit, _ in guesses]
    usual = {"name": "", "kind": "unsupported", "reason": reason, "guess": True}
    assert shown == ([usual | expected] if expected else [])


def test_names_alone_give_guesses(tmp_path, python):
    names = [f"test_{n}_npu_float64" for n in range(30)] + [
        f"test_{n}_npu_float32" for n in range(9)
    ]
    names += [f"test_{each}_cumsum_npu_int8" for each in ("out", "dtypes", "errors")]
    write(tmp_path, {"l.json": json.dumps({f"{n} (__main__.TestANPU)": ["", []] for n in names})})
    found = as_json(
        "limits", "infer", "l.json", "--out", "l.toml", "--python", python, cwd=tmp_path
    )
    assert [(each["op"], each["dtype"], each["tests"]) for each in found["limits"]] == [
        (None, "float64", 30),
        ("cumsum", "int8", 3),
    ]
    assert len(found["unexplained"]) == 9
    assert all(limit.guess for limit in read_limits([tmp_path / "l.toml"]).limits)


def test_a_reason_stays_text(tmp_path):
    reason = 'DT_DOUBLE """\n[[limit]]\\ \x1b 中文 \'); import os; ("'
    write(tmp_path, {"l.json": json.dumps({"test/a.py::A::test_a": {"reason": reason}})})
    torchgraft("limits", "infer", "l.json", "--out", "l.toml", cwd=tmp_path)
    assert [limit.reason for limit in read_limits([tmp_path / "l.toml"]).limits] == [reason]
    torchgraft("limits", "export", "l.toml", "--out", "devices.py", cwd=tmp_path)
    tree = ast.parse((tmp_path / "devices.py").read_bytes())
    assert f"no-float64: {reason}" in [getattr(node, "value", "") for node in ast.walk(tree)]


@pytest.mark.parametrize(
    ("given", "said"), [("nothing", "no such file"), ("folder", "holds no matrix.json")]
)
def test_an_input_that_is_none(tmp_path, given, said):
    (tmp_path / "folder").mkdir()
    done = torchgraft("limits", "infer", given, "--out", "l.toml", cwd=tmp_path, status=2)
    assert said in done.stderr
    assert not (tmp_path / "l.toml").exists()


def test_a_fault_whose_trigger_is_not_known_gets_no_limit(tmp_path):
    def cell(op, blamed, is_rare):
        blame = {"op": blamed, "kind": "values", "dtypes": ["float32"], "is_rare": is_rare}
        return {"op": op, "dtype": "float32", "status": "wrong", "blames": [blame]}

    cells = [cell("neg", "neg", True), cell("cos", "sin", True), cell("sin", "sin", False)]
    write(tmp_path, {"m/matrix.json": json.dumps({"version": 1, "backend": "xpu", "cells": cells})})
    found = as_json("limits", "infer", "m", "--out", "limits.toml", cwd=tmp_path)
    assert [(each["op"], each["tests"]) for each in found["limits"]] == [("sin", 2)]
    assert found["unexplained"] == ["neg:float32"]


def test_a_limit_may_name_one_of_torchs_prims(python, tmp_path):
    limit = '[[limit]]\nname = "x"\nkind = "wrong"\nop = "prims::{}"\nreason = "y"'
    write(tmp_path, {"tree/test_a.py": "import torch\ndef test_a(): torch.ones(1).to('npu')"})
    for op, status in (("broadcast_in_dim", 0), ("broadcast_in_dime", 2)):
        write(tmp_path, {"l.toml": limit.format(op)})
        flags = ("--tree=tree", "--limits=l.toml", "--python", python)
        torchgraft("run", *flags, cwd=tmp_path, status=status)
