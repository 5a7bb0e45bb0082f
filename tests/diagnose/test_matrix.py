"""One small matrix with a fault of each kind."""

import csv
import json
import os
import shutil
import subprocess

import pytest

from support import COMMAND, as_json, outcomes, posing_as_hardware, torchgraft, write

DTYPES = ("int32", "float16", "float32", "complex128")
FAULTS = (
    *("floor=values", "tanh=gradient", "exp:float16=dtype", "ceil=cpu", "erf=unsupported"),
    *("neg:float16=fallback", "tril:int32=crash", "trunc=strided", "sqrt_:float32=values"),
    "complex128=unsupported",
)
# A letter for each dtype: ok, wrong, unsupported, fallback, crash, and a dot for untested.
ROWS = {
    "floor": "www.",
    "tanh": "owwu",
    "exp": "owou",
    "ceil": "www.",
    "erf": "uuu.",
    "neg": "ofou",
    "tril": "coou",
    "trunc": "www.",
    "sqrt": "oowu",
    "sort": "ooo.",  # ties
    "bernoulli": ".oo.",  # random
    "empty_like": "ooou",  # uninitialised
    "tensor_split": "ooou",  # it wants an argument on the CPU
}
SMALL = ("floor", "neg", "sort", "exp", "--dtype", "float32", "--effort=0")


def rows(matrix):
    found = {}
    for cell in matrix["cells"]:
        letter = "." if cell["status"] == "untested" else cell["status"][0]
        found[cell["op"]] = found.get(cell["op"], "") + letter
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("matrix")


@pytest.fixture(scope="module")
def matrix(folder, python):
    flags = (*(f"--fault={fault}" for fault in FAULTS), "--dtype", ",".join(DTYPES))
    return as_json("matrix", *ROWS, *flags, "--python", python, "--out", "m", cwd=folder, status=1)


def test_each_cell_has_its_status(matrix):
    assert rows(matrix) == ROWS
    assert [cell["dtype"] for cell in matrix["cells"][:4]] == list(DTYPES)
    backward = {cell["op"] for cell in matrix["cells"] if cell.get("in_backward")}
    assert backward == {"tanh"}


def test_each_bad_cell_has_a_script_that_shows_it(folder, matrix, python):
    bad = [cell for cell in matrix["cells"] if cell["status"] in ("wrong", "unsupported", "crash")]
    scripts = {cell["repro"] for cell in bad if cell["status"] != "crash"}
    (crash,) = (cell["repro"] for cell in bad if cell["status"] == "crash")
    each = "import runpy, sys\nfor s in sys.argv[1:]:\n try: runpy.run_path(s)\n except Exception: print(s)"
    execute, command = ("exec", "--python", python), ("--", "-uc", each, *scripts, crash)
    assert not torchgraft(*execute, *command, cwd=folder).stdout
    faults = (f"--fault={fault}" for fault in FAULTS)
    done = torchgraft(*execute, *faults, *command, cwd=folder, status=-11)
    assert set(done.stdout.splitlines()) == scripts


NARROW = {
    "mm=values@out@strided": ("mm", "out is not contiguous"),
    "neg=values@size:4096": ("neg", "self has a size above 4096"),
    "abs=values@nan": ("abs", "self has NaN"),
    "flip=unsupported@0-dim": ("flip", "self is 0-dim"),
    "roll=crash@empty": ("roll", "self is empty"),
    "clamp.default=values": ("clamp", "overload is 'default'"),
    "embedding=silent": ("nn.functional.embedding", "call is refused by the CPU"),
}
USES_FLIP = """
    import torch

    def test_corner():
        torch.ones(()).to("npu").flip(0)

    def test_whole():
        assert torch.arange(3).to("npu").float().flip(0).tolist() == [2, 1, 0]
"""


def test_a_narrow_fault_gets_its_trigger_and_a_limit_as_narrow(python, tmp_path):
    flags = (*(f"--fault={fault}" for fault in NARROW), "--python", python)
    triggers = dict(NARROW.values())
    made = as_json(
        "matrix", *triggers, "--dtype=float32", *flags, "--out=m", cwd=tmp_path, status=1
    )
    for cell in made["cells"]:
        assert cell["trigger"].startswith(triggers[cell["op"]]), cell
        assert 0 < cell["failed"] < cell["tried"] / 2
        assert cell["repro"]
    assert "mm.out" in next(cell for cell in made["cells"] if cell["op"] == "mm")["overloads"]
    limits = as_json("limits", "infer", "m", "--out", "limits.toml", cwd=tmp_path)["limits"]
    assert all("when" in each for each in limits), limits
    write(tmp_path, {"tree/test_flip.py": USES_FLIP})
    run = ("run", "--tree=tree", "--limits=limits.toml", "--python", python)
    ends = outcomes(as_json(*run, "--fault=flip=unsupported", cwd=tmp_path, status=1))
    assert list(ends.values()) == ["xfailed", "failed"]


def test_what_torch_does_on_every_device_makes_no_cell_bad(python, tmp_path):
    entries = (
        "pow",  # its gradient fails for a number on the CPU
        "masked_fill",  # it wants its mask on the device
        "randint_like",  # it wants its bound on the CPU
        "nanquantile",  # it checks its argument only on the CPU
        "float_power",  # it casts to float64, which an NPU does not
        "gradient",  # one of its error inputs has no values
        "median",  # on the CPU it reads past an expanded input
        "linalg.ldl_solve",  # it does not check its pivots
        *("nanmean", "floor_divide", "_refs.sum"),
    )
    made = as_json("matrix", *entries, "--dtype=float32", "--python", python, cwd=tmp_path)
    assert rows(made) == dict.fromkeys(entries, "o")
    assert not [cell for cell in made["cells"] if "gave_up" in cell]


def test_no_op_is_blamed_for_one_that_only_its_backward_reaches(python, tmp_path):
    # Dropout makes the forward pass differ, so the cell's own backward never runs.
    entry = ("nn.functional.multi_head_attention_forward", "--dtype", "float32", "--samples", "1")
    faults = ("--fault", "fill_=unsupported", "--fault", "sum=values", "--effort=0")
    (cell,) = as_json("matrix", *entry, *faults, "--python", python, cwd=tmp_path, status=1)[
        "cells"
    ]
    assert {blame["op"] for blame in cell["blames"]} - {"sum"} == {"fill_"}


def test_csv_and_markdown(folder, matrix):
    with (folder / "m/matrix.csv").open(newline="") as file:
        table = {row["op"]: row for row in csv.DictReader(file)}
    assert (len(table), table["neg"]["float16"]) == (len(ROWS), "fallback")
    markdown = (folder / "m/matrix.md").read_text()
    assert "| `erf` | unsupported | unsupported | unsupported |  |" in markdown
    assert "simulated" in markdown


def test_limits_go_no_further_than_the_bad_cells(folder, matrix, tmp_path):
    found = as_json("limits", "infer", "m", "--out", tmp_path / "limits.toml", cwd=folder)
    assert {(each["kind"], each["op"], each["dtype"]) for each in found["limits"]} == {
        ("unsupported", None, "complex128"),
        ("unsupported", "erf", "int32, float16, float32"),
        ("wrong", "floor", "int32, float16, float32"),
        ("wrong", "ceil", "int32, float16, float32"),
        ("wrong", "trunc", "int32, float16, float32"),
        ("wrong", "tanh", "float16, float32"),
        ("wrong", "exp", "float16"),
        ("wrong", "sqrt_", "float32"),
        ("crash", "tril", "int32"),
        ("fallback", "neg", None),
    }
    assert [each["op"] for each in found["limits"] if "contiguous" in each] == ["trunc"]
    assert (found["limits"][0]["tests"], found["unexplained"]) == (7, [])


def test_what_a_person_wrote_stays(folder, matrix, tmp_path):
    mine = """
        # Ask the kernel team before you delete one.
        [[limit]]  # since May
        name   = 'erf-unsupported'
        kind   = 'wrong'
        op     = 'floor'
        reason = "我们的理由"

        [[limit]]
        name = 'fixed'
        kind = 'unsupported'
        op = 'sort'
        reason = 'old'
    """
    file = write(tmp_path, {"limits.toml": mine}) / "limits.toml"
    before = file.read_text()
    found = as_json("limits", "infer", "m", "--out", file, cwd=folder)
    after = file.read_text()
    assert after.startswith(before)
    assert (after.count("floor"), after.count("erf-unsupported-2")) == (1, 1)
    assert found["stale"] == ["fixed"]
    assert "Added 0 limits" in torchgraft("limits", "infer", "m", "--out", file, cwd=folder).stdout
    assert file.read_text() == after


def test_it_resumes_after_a_kill(folder, matrix, python, tmp_path):
    shutil.copytree(folder / "m", tmp_path / "m")
    journal = tmp_path / "m/cells.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    kept = "".join(line for line in lines if '"op": "sort", "dtype": "int32"' not in line)
    journal.write_text(kept + '{"cell": {"op": "cut')
    resume = ("matrix", "--resume", "-j", "1", "--python", python, "--out", "m")
    assert "Give the same flags" in torchgraft(*resume, cwd=tmp_path, status=2).stderr
    resumed = as_json(*resume, *(f"--fault={fault}" for fault in FAULTS), cwd=tmp_path, status=1)
    assert rows(resumed) == ROWS
    assert len(journal.read_text().splitlines()) == len(lines)


def test_shards_are_joined_and_compared(folder, matrix, python, tmp_path):
    for shard in "12":
        flags = (
            "--shard",
            f"{shard}/2",
            "--python",
            python,
            "--fault",
            "exp=values",
            "--out",
            shard,
        )
        subprocess.run([*COMMAND, "matrix", *SMALL, *map(str, flags)], cwd=tmp_path, check=False)
    half = as_json("matrix", "--join", "1", "--out", "half", cwd=tmp_path, status=1)
    assert "2/2 is missing" in half["incomplete"]
    whole = as_json("matrix", "--join", "1", "--join", "2", "--out", "all", cwd=tmp_path, status=1)
    assert 0 < len(half["cells"]) < len(whole["cells"])
    assert rows(whole) == {"floor": "o", "neg": "o", "sort": "o", "exp": "w"}
    assert not as_json("matrix", "--compare", "all", "half", cwd=tmp_path, status=1)["worse"]
    changes = as_json("matrix", "--compare", folder / "m", "all", cwd=tmp_path, status=1)
    assert [[each["op"] for each in changes[key]] for key in ("worse", "better")] == [
        ["exp"],
        ["floor"],
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("gelu -j1", "Did you mean nn.functional.gelu?"),
        ("add --dtype flaot16", "Did you mean float16"),
        ("add --backend cpu", "compares a device with the CPU"),
    ],
)
def test_bad_arguments(python, tmp_path, arguments, said):
    done = torchgraft("matrix", *arguments.split(), "--python", python, cwd=tmp_path, status=2)
    assert said in done.stderr


UPSTREAM_STYLE = """
    import sys, torch
    from torch.testing._internal.common_device_type import instantiate_device_type_tests, ops
    from torch.testing._internal.common_methods_invocations import op_db, python_ref_db
    from torch.testing._internal.common_utils import TestCase, run_tests

    assert not __import__("importlib.util").util.find_spec("torchgraft")
    NAMES = ("floor", "_refs.floor", "exp", "neg", "trunc")

    class TestOps(TestCase):
        @ops([op for op in op_db + python_ref_db if op.name in NAMES],
             allowed_dtypes=(torch.float16, torch.float32, torch.complex128))
        def test_op(self, device, dtype, op):
            x = torch.linspace(1, 2, 4).reshape(2, 2).to(dtype)
            self.assertEqual(op(x.to(device).t()).cpu(), op(x.t()))

        def test_by_name(self, device):
            self.assertEqual(torch.tensor(1.5, device=device).floor().item(), 1)

    instantiate_device_type_tests(TestOps, globals())
    if __name__ == "__main__":
        run_tests()
"""


def test_exported_limits_work_with_torch_alone(folder, matrix, newest_python, tmp_path):
    excused = {
        "id": "test_a.py::TestOpsNPU::test_by_name_npu",
        "outcome": "xfailed",
        "limit": "floor-wrong",
    }
    results = {"version": 1, "backend": "sim", "device_type": "npu", "tests": [excused]}
    write(tmp_path, {"test_a.py": UPSTREAM_STYLE, "run/results.json": json.dumps(results)})
    torchgraft("limits", "infer", folder / "m", "--out", "limits.toml", cwd=tmp_path)
    using = ("--using", folder / "m", "--using", "run")
    torchgraft("limits", "export", "limits.toml", *using, "--out", "devices.py", cwd=tmp_path)
    env = os.environ | posing_as_hardware(newest_python, 1, *FAULTS)
    env["PYTHONPATH"] = os.pathsep.join(
        p for p in env["PYTHONPATH"].split(os.pathsep) if not p.endswith("/tools")
    )
    done = subprocess.run(
        [newest_python, "test_a.py", "-v"],
        cwd=tmp_path,
        env=env | {"TORCH_TEST_DEVICES": "devices.py", "CI": ""},  # with CI, torch needs xmlrunner
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    lines = (line for line in done.stderr.splitlines() if "... skipped" not in line)
    ran = [line.split()[0] for line in lines if line.startswith("test_")]
    assert [name for name in ran if "_npu" in name] == [
        "test_op_exp_npu_float32",
        "test_op_neg_npu_float16",
        "test_op_neg_npu_float32",
    ]
    assert "test_by_name_cpu" in ran


def test_another_algorithm_is_not_wrong_for_its_rounding(newest_torch, tmp_path):
    # The CPU has a fused kernel for it, and other devices a composite.
    entry = ("nn.functional.scaled_dot_product_attention", "--dtype", "bfloat16,float32", "-j1")
    matrix = as_json(
        "matrix", *entry, "--samples", "4", "--effort=0", "--python", newest_torch, cwd=tmp_path
    )
    assert matrix["counts"]["ok"] == 2
