"""Triage on a small backend whose tensors are wrappers with no storage."""

import pytest

from support import ROOT, as_json, write
from torchgraft.simulator.launch import with_python_path

PROFILE = 'device_type = "toy"\nimport = "torch_toy"\n[calls]\nstart = "torch_toy.register_toy()"'
JOB = """
import torch

def test_it():
    x = torch.arange(6.0).reshape(2, 3).to("toy")
    assert (x.t() + 1).cumsum(0).sum().item() == 38

if __name__ == "__main__":
    test_it()
"""


def summary(found):
    return [(each["op"], each["kind"], bool(each["repro"])) for each in found["causes"]]


@pytest.fixture
def flags(tmp_path, newest_python):
    write(tmp_path, {"tree/test_it.py": JOB, "toy.toml": PROFILE})
    return "--out", "out", "--python", newest_python, "--backend", "toy.toml"


def lacking(what):
    return with_python_path({"TOY_LACKS": what}, [ROOT / "tests/backends/small"])


def test_a_failed_test_gets_its_op(tmp_path, flags):
    options = {"cwd": tmp_path, "env": lacking("cumsum,synchronize"), "status": 1}
    as_json("run", "--tree", "tree", *flags, **options)
    assert summary(as_json("triage", "out", **options)) == [("cumsum", "unsupported", True)]


@pytest.mark.parametrize("what", ["cumsum", "cumsum,dispatch"])
def test_a_script_goes_on_past_a_missing_op(tmp_path, flags, what):
    found = as_json("triage", "tree/test_it.py", *flags, cwd=tmp_path, env=lacking(what), status=1)
    assert summary(found) == [("cumsum", "unsupported", True)]
    assert (found["causes"][0]["line"], found["script"]["ending"]) == (5, "")


@pytest.mark.parametrize("what", ["cumsum", "cumsum,dispatch"])
@pytest.mark.parametrize(("op", "outcome"), [("cumsum", "xfailed"), ("cumprod", "failed")])
def test_a_limit_excuses_its_own_op(tmp_path, flags, what, op, outcome):
    limit = f'[[limit]]\nname = "it"\nkind = "unsupported"\nop = "{op}"\nreason = "It is missing."'
    write(tmp_path, {"limits.toml": f"version = 1\n{limit}"})
    options = {"cwd": tmp_path, "env": lacking(what), "status": int(outcome == "failed")}
    run = as_json("run", "--tree", "tree", "--limits", "limits.toml", *flags, **options)
    assert [test["outcome"] for test in run["tests"]] == [outcome]
