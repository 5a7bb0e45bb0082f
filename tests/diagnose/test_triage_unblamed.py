"""Failures in which no op is at fault."""

from support import as_json, write

WAITS = """
import os, time

ON_DEVICE = "TORCHGRAFT_SIM_LIBRARY" in os.environ

def test_slow():
    time.sleep(4 if ON_DEVICE else 0)

def test_hangs():
    time.sleep(900 if ON_DEVICE else 0)
"""
CHECKS = """
import pytest, torch

on_device = pytest.mark.skipif(not torch.accelerator.is_available(), reason="no device")

@on_device
def test_compiled():
    def refuse(graph, inputs):
        raise ValueError("not for this device")
    torch.compile(torch.sin, backend=refuse)(torch.ones(2).npu())

@on_device
def test_missing_function():
    torch.npu.no_such_function(torch.ones(2).npu())

@on_device
def test_missing_attribute_of_a_result():
    torch.ones(2).npu().sum().item().no_such_attribute

@on_device
def test_cuda_in_a_helper():
    torch.ones(2).npu().to(torch.cuda.current_device())

@on_device
def test_dlpack():
    torch.ones(2).npu().__dlpack_device__()

def test_own_backend():
    torch.utils.rename_privateuse1_backend("mine")

@on_device
def test_wrong_with_no_op_and_no_cpu_run():
    assert torch.npu.device_count() == 0
"""


def reasons(folder, python, text, *flags):
    write(folder, {"tree/test_a.py": text})
    as_json(
        "run", "--tree", "tree", "--python", python, "--out", "out", *flags, cwd=folder, status=1
    )
    return {
        test.rpartition("::test_")[2]: (cause["kind"], cause["reason"])
        for cause in as_json("triage", "out", cwd=folder, status=1)["causes"]
        for test in cause["tests"]
    }


def test_a_slow_test_is_told_from_a_hang(tmp_path, python):
    assert reasons(tmp_path, python, WAITS, "--timeout", "3") == {
        "slow": ("test", "slow"),
        "hangs": ("unknown", "not_examinable"),
    }


def test_each_gets_its_reason_and_the_unproven_stay_unknown(tmp_path, python):
    assert reasons(tmp_path, python, CHECKS) == {
        "compiled": ("unsupported", "compiler"),
        "missing_function": ("unsupported", "missing_feature"),
        "missing_attribute_of_a_result": ("unknown", "no_difference"),
        "cuda_in_a_helper": ("test", "needs_cuda"),
        "dlpack": ("unsupported", "device_refused"),
        "own_backend": ("unsupported", "outside_kernels"),
        "wrong_with_no_op_and_no_cpu_run": ("unknown", "no_difference"),
    }
