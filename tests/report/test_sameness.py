import pytest

from torchgraft.report.compare import compare
from torchgraft.report.history import store
from torchgraft.report.history.judging import with_night
from torchgraft.report.results import Result, Run, Setting
from torchgraft.report.sameness import common_id, distinct, paired


def run_of(outcomes, device_type="npu", began=""):
    tests = [Result(f"f.py::{name}", outcome, 0, True) for name, outcome in outcomes.items()]
    return Run(Setting("sim", device_type=device_type, began=began), tests)


@pytest.mark.parametrize(
    ("name", "common"),
    [
        ("TPRIVATEUSE1::test_a_npu", "TNPU::test_a_npu"),
        ("TCUDA::test_a_cuda", "TNPU::test_a_npu"),
        ("TCUDA::test_to_cuda_cuda_float32", "TNPU::test_to_cuda_npu_float32"),
        ("TCPU::test_a_cpu", "TCPU::test_a_cpu"),
        ("TestCUDA::test_streams", "TestCUDA::test_streams"),
        ("T::test_a_cuda", "T::test_a_cuda"),
    ],
)
def test_common_id(name, common):
    assert common_id(f"f.py::{name}", "npu") == f"f.py::{common}"


@pytest.mark.parametrize(
    ("as_cuda", "as_npu", "counts"),
    [("failed", "passed", "failed"), ("passed", "skipped", "passed"), ("passed", "error", "error")],
)
def test_a_failure_under_any_name_counts_and_then_a_pass(as_cuda, as_npu, counts):
    run = run_of({"TCUDA::test_a_cuda": as_cuda, "TPRIVATEUSE1::test_a_npu": as_npu})
    assert [test.outcome for test in distinct(run.tests, "npu").values()] == [counts]


TWICE = {
    f"T{suffix}::test_{name}_{device}": "passed"
    for name in "ab"
    for suffix, device in (("CUDA", "cuda"), ("PRIVATEUSE1", "npu"))
}
ONCE = {"TNPU::test_a_npu": "passed"}


def test_only_a_test_that_lost_all_its_names_has_vanished():
    changes = compare(run_of(TWICE), run_of(ONCE))
    assert [change.id for change in changes.vanished] == ["f.py::TPRIVATEUSE1::test_b_npu"]
    assert not changes.added


def test_a_test_is_followed_when_a_patch_renames_its_device():
    before = run_of({"TestNPUAssert::test_a_npu": "passed", "T::test_input": "passed"})
    after = run_of({"TestCUDAAssert::test_a_cuda": "failed", "T::test_icudat": "passed"})
    outcomes = [(old and old.outcome, new and new.outcome) for old, new in paired(before, after)]
    assert outcomes == [("passed", "failed"), (None, "passed"), ("passed", None)]


@pytest.mark.parametrize("is_of_an_earlier_version", [False, True])
def test_the_history_counts_a_test_once(tmp_path, monkeypatch, is_of_an_earlier_version):
    with monkeypatch.context() as earlier:
        if is_of_an_earlier_version:
            earlier.setattr(store, "distinct", lambda tests, _: {test.id: test for test in tests})
            earlier.setattr(store, "common_id", lambda name, _: name.replace("PRIVATEUSE1", "NPU"))
        with_night(run_of(TWICE, began="2026-01-01"), tmp_path, add=True)
    night = with_night(run_of(ONCE, began="2026-01-02"), tmp_path, add=True).night
    assert night.trend[-1].passes == "1 of 1 CUDA tests pass"
    assert night.vanished == ["f.py::TNPU::test_b_npu"]
