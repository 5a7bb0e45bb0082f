import json

import pytest

from support import write
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.expectations import Expectations, listed_files

TEST = "test/nn/test_a.py::TestThingPRIVATEUSE1::test_sum_npu_float64"
KEY = "test_sum_npu_float64 (__main__.TestThingNPU)"


def found(tmp_path, name, text, chip="Ascend910B1"):
    lists = read_lists([write(tmp_path, {name: text}) / name])
    return Expectations(lists, load_profile("npu"), chip).find(TEST)


def own(tests, more=""):
    return f"[[expect]]\ntests = ['{tests}']\nreason = 'why'\n{more}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps({KEY: ["why", [""]]})),
        ("a.json", json.dumps({"test_sum (__main__.TestThing)": ["why", ["A2"]]})),
        ("a.json", json.dumps({TEST: {"category": "DTYPE", "reason": "why", "issue": ""}})),
        ("a.json", json.dumps({KEY: {"DTYPE": "why"}})),
        ("a.jsonl", f'{{"_meta": {{}}}}\r\n\r\n{{"nodeid": "{TEST[5:]}", "reason": "why"}}'),
        ("a.toml", own(TEST.replace("PRIVATEUSE1", "NPU"), "chip = 'a2'\nbackend = 'npu'")),
        ("a.toml", own("test/nn/test_a.py::TestThing::test_sum")),
        ("a.toml", own("test/nn/*.py::*::*_float64")),
        ("a.toml", own("test/nn")),
    ],
)
def test_each_format_finds_the_test(tmp_path, name, text):
    assert "why" in found(tmp_path, name, text).reason


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps({KEY: ["why", ["910A"]]})),
        ("a.json", json.dumps({"test_su (__main__.TestThing)": ["why", []]})),
        ("a.toml", own(TEST, "backend = 'sim'")),
        ("a.toml", own("test/nn/test_a.py::TestOther")),
    ],
)
def test_entries_for_something_else_do_not(tmp_path, name, text):
    assert found(tmp_path, name, text) is None


def test_path_lists(tmp_path):
    files = ["test/nn/test_a.py", "test/nn/test_b.py", "test/test_c.py"]
    write(
        tmp_path,
        {
            "a.yml": "whitelist:\n  - nn\nblacklist:\n  - test/*/test_b.py\n",
            "b.yml": "whitelist: []\n",
        },
    )
    assert listed_files(read_lists([tmp_path / "a.yml"]), files) == files[:1]
    assert listed_files(read_lists([tmp_path / "b.yml"]), files) == files


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"_meta": 1}\n{"nodeid": 3}', "line 2"),
        ("a.json", '{"a": 1}', "expected"),
        ("a.yml", "whitlist: []", "Did you mean whitelist"),
        ("a.toml", "[[expect]]\ntests = ['a']", "reason is missing"),
    ],
)
def test_a_bad_list_is_named(tmp_path, name, text, cause):
    with pytest.raises(TorchgraftError, match=f"{name}.*{cause}"):
        found(tmp_path, name, text)
