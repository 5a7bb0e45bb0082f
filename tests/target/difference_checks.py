"""Run by `test_differences.py`, on the simulator."""

import pytest
import torch
from torchgraft_target.ops.calls import Call, find_op
from torchgraft_target.ops.differences import find_difference


def difference(op, overload, arguments, got):
    call = Call.capture(find_op(op, overload), arguments)
    return find_difference(call, call.run_on_cpu(), [each.npu() for each in got])


def test_ties_may_fall_either_way():
    values = torch.tensor([1.0, 1.0, 2.0])

    def sort(stable, order):
        arguments = [values.npu(), stable, 0, False]
        return difference("sort", "stable", arguments, [values, torch.tensor(order)])

    assert not sort(False, [1, 0, 2])
    assert sort(True, [1, 0, 2])
    assert sort(False, [0, 0, 2])
    assert sort(False, [2, 1, 0])


@pytest.mark.parametrize(("dtype", "differs"), [(torch.float16, False), (torch.float32, True)])
def test_tolerance_follows_the_dtype(dtype, differs):
    values = torch.tensor([1.0, 2.0, float("nan")], dtype=dtype)
    got = [values * 1.002, torch.arange(3)]
    assert bool(difference("sort", "stable", [values.npu(), True, 0, False], got)) == differs
