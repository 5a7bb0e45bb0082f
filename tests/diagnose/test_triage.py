"""One run with many faults, triaged once."""

import json
import shutil
from pathlib import Path

import pytest

from support import as_json, torchgraft, write
from torchgraft.report.recorded_ops import OpCall, read_ops
from torchgraft.simulator.build import build_simulator
from torchgraft.upstream.target import inspect_target

# The fault, the kind of cause that it is, and the tests that it fails.
FAULTS = {
    "flip=values": ("values", {"two_faults", *(f"many[{rows}]" for rows in range(2, 82))}),
    "cumsum:float16=values": ("values", {"half"}),
    "tanh=gradient": ("gradient", {"gradient", "gradient_under_a_transform"}),
    "sigmoid_backward=values": ("values", {"backward_kernel"}),
    "avg_pool2d_backward=gradient": ("gradient", {"second_gradient"}),
    "bernoulli_=strided": ("values", {"random_with_gaps"}),
    "exp=dtype": ("dtype", {"two_faults"}),
    "cos=cpu": ("device", {"result_on_the_cpu"}),
    "erf=unsupported": ("unsupported", {"refused"}),
    "tril=crash": ("crash", {"crash"}),
    "sin=strided": ("values", {"strided"}),
    "clamp_=values": ("values", {"view_and_in_place"}),
    "adaptive_max_pool2d=values": ("values", {"output_changed_in_place"}),
    "rsqrt=input": ("values", {"damaged_input"}),
    "take=silent": ("values", {"missing_error"}),
    "linear=values": ("values", {"composite"}),
    "bmm=values": ("values", {"inside_a_composite"}),
    "exponential_=values": ("values", {"random"}),
}
FLAGS = [f"--fault={fault}" for fault in (*FAULTS, "complex128=unsupported")]
RUN_EACH = """
import runpy, sys
for script in sys.argv[1:]:
    try:
        runpy.run_path(script)
    except Exception:
        print(script)
"""


def names(cause):
    return {test.rpartition("::test_")[2] for test in cause["tests"]}


def cause_of(triage, op):
    (found,) = (cause for cause in triage["causes"] if cause["op"] == op)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    checks = Path(__file__).with_name("triage_checks.py").read_bytes()
    return write(tmp_path_factory.mktemp("triage"), {"tree/test_checks.py": checks})


@pytest.fixture(scope="module")
def run(folder, python):
    arguments = ("run", "--tree", "tree", "--python", python, "--out", "out", *FLAGS)
    return as_json(*arguments, cwd=folder, status=1)


@pytest.fixture(scope="module")
def triage(folder, run):
    return as_json("triage", "out", cwd=folder, status=1)


@pytest.fixture
def copy(folder, triage, tmp_path):
    """Of the results and their triage."""
    shutil.copytree(folder / "out", tmp_path / "out")
    return tmp_path


def test_a_run_records_ops_and_the_one_that_failed(folder, run):
    tests = {test["id"].rpartition("::test_")[2]: test for test in run["tests"]}
    assert {test["outcome"] for name, test in tests.items() if "sound" in name} == {"passed"}
    assert (tests["crash"]["outcome"], tests["crash"]["op"]) == ("crashed", "tril")
    assert (tests["refused"]["op"], tests["refused"]["dtype"]) == ("erf", "float32")
    assert "op" not in tests["half"]
    assert "op" not in tests["own_mistake"]  # it expected the error that an op raised
    calls = dict(read_ops(folder / "out/results.ops"))
    assert OpCall("cumsum", ("float16",)) in calls[tests["half"]["id"]]
    assert OpCall("tanh_backward", ("float32",)) in calls[tests["gradient"]["id"]]
    assert OpCall("tril", ("float32",)) in calls[tests["crash"]["id"]]
    assert not any(call.op in ("randn", "cumsum") for call in calls[tests["refused"]["id"]])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_with_its_tests(triage, fault):
    op, _, dtype = fault.partition("=")[0].partition(":")
    cause = cause_of(triage, op)
    assert (cause["kind"], names(cause)) == FAULTS[fault]
    assert cause["dtypes"] == [dtype or "float32"]


def test_no_other_op_is_blamed(triage):
    others = {
        (cause["kind"], *cause["dtypes"], *names(cause))
        for cause in triage["causes"]
        if not cause["op"]
    }
    assert others == {
        ("unsupported", "complex128", "missing_dtype"),
        ("test", "mixed"),
        ("test", "own_mistake"),
        ("test", "fails_once_on_the_host"),
        ("unknown", "fails_once"),
    }
    assert len(triage["causes"]) == len(FAULTS) + len(others)


def test_only_a_few_of_a_group_have_their_ops_compared(triage):
    assert triage["causes"][0]["op"] == "flip"
    assert triage["causes"][0]["examined"] < 10


def test_scripts_fail_with_their_fault_and_pass_without(folder, triage, python):
    scripts = {cause["repro"] for cause in triage["causes"] if cause["repro"]}
    assert len(scripts) == len(FAULTS) + 1
    assert all(len(Path(script).read_text().splitlines()) < 40 for script in scripts)
    assert "[[" in cause_of(triage, "flip")["reproduction"]["got"]
    assert "," not in cause_of(triage, "flip")["reproduction"]["got"]  # one element is left
    assert "as_strided" in Path(cause_of(triage, "sin")["repro"]).read_text()
    assert cause_of(triage, "sin")["summary"].endswith("when self is not contiguous")
    execute, crash = ("exec", "--python", python), cause_of(triage, "tril")["repro"]
    assert not torchgraft(*execute, "--", "-c", RUN_EACH, *scripts, cwd=folder).stdout
    # With status -11, the process was still sound when it came to the script that crashes.
    ordered = [*(scripts - {crash}), crash]
    done = torchgraft(*execute, *FLAGS, "--", "-uc", RUN_EACH, *ordered, cwd=folder, status=-11)
    assert done.stdout.splitlines() == ordered[:-1]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_reports_lead_with_the_causes(folder, triage, form):
    report = torchgraft("report", "out", "--format", form, cwd=folder, status=1).stdout
    assert report.index("flip gives wrong values") < report.index("Failures with no op to blame")


def test_a_bug_report_in_either_language(copy, triage):
    english = Path(cause_of(triage, "cumsum")["bug_report"]).read_text()
    again = as_json("triage", "out", "--lang", "zh", cwd=copy, status=1)
    chinese = Path(cause_of(again, "cumsum")["bug_report"]).read_text()
    assert "gives wrong values" in english
    assert "计算结果错误" in chinese
    for fact in ("2.8.0", "Ascend910B1", "float16", "test_half", "torch.ops.aten.cumsum"):
        assert fact in english
        assert fact in chinese


def test_an_edited_bug_report_is_never_lost(copy):
    report = write(copy, {"out/triage/flip-values.md": "my notes"}) / "out/triage/flip-values.md"
    torchgraft("triage", "out", cwd=copy, status=1)
    assert report.read_text() == "my notes"
    torchgraft("triage", "out", "--lang", "zh", cwd=copy, status=1)
    assert report.with_name("flip-values-edited.md").read_text() == "my notes"
    assert "计算结果错误" in report.read_text()


def test_it_goes_on_after_a_kill_or_when_its_time_was_up(copy, triage):
    journal = copy / "out/triage/verdicts.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    kept = "".join(line for line in lines if "test_refused" not in line)
    journal.write_text(kept + '{"test": "cut off')
    stopped = as_json("triage", "out", "--seconds", "0.001", cwd=copy, status=1)
    assert "time was up" in stopped["incomplete"]
    assert [names(c) for c in stopped["causes"] if c["reason"] == "not_examined"] == [{"refused"}]
    resumed = as_json("triage", "out", cwd=copy, status=1)
    assert [c["tests"] for c in resumed["causes"]] == [c["tests"] for c in triage["causes"]]
    assert resumed["examined"] == triage["examined"]


def test_shards_divide_the_failures(copy, triage):
    shards = [as_json("triage", "out", "--shard", f"{n}/2", cwd=copy, status=1) for n in (1, 2)]
    assert sum(shard["failures"] for shard in shards) == triage["failures"]
    assert all(shard["failures"] for shard in shards)


def test_a_triage_of_another_run_is_not_shown(copy):
    results = json.loads((copy / "out/results.json").read_text())
    results["tests"] = results["tests"][1:]
    (copy / "out/results.json").write_text(json.dumps(results))
    assert "gives wrong values" not in torchgraft("report", "out", cwd=copy, status=1).stdout


def test_with_no_compiler_a_run_goes_on_and_says_so(tmp_path, python):
    built = build_simulator(inspect_target(python))
    write(tmp_path, {"tree/test_a.py": "import torch\ndef test_a(): torch.ones(1).npu()"})
    (tmp_path / "cache").mkdir()
    for kind in ("simulators", "targets", "simulator-settings"):
        (tmp_path / "cache" / kind).symlink_to(built.parent.parent / kind)
    env = {"CXX": "no-such-compiler", "TORCHGRAFT_CACHE": str(tmp_path / "cache")}
    (warning,) = as_json("run", "--tree", "tree", "--python", python, cwd=tmp_path, env=env)[
        "warnings"
    ]
    assert "not recorded" in warning
    assert "no-such-compiler" in warning
