"""Runs in the target, under the faults of test_triage.py. Tests named `sound` must pass."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close


def agree(function, *inputs, gradient=False):
    inputs = [each.requires_grad_(gradient) for each in inputs]
    moved = [each.detach().npu().requires_grad_(gradient) for each in inputs]
    expected, got = function(*inputs), function(*moved)
    assert got.device.type == "npu"
    assert_close(got.cpu(), expected)
    if gradient:
        (slope,) = torch.autograd.grad(got.sum(), moved)
        assert_close(slope.cpu(), *torch.autograd.grad(expected.sum(), inputs))


@pytest.mark.parametrize("rows", range(2, 82))
def test_many(rows):
    agree(lambda x: (x.flip(0) * 2).sum(1), torch.randn(rows, 20))


def test_half():
    agree(lambda x: x.cumsum(0), torch.ones(8, 8).half())


def test_sound_in_another_dtype():
    agree(lambda x: x.cumsum(0), torch.ones(8, 8))


def test_gradient():
    agree(lambda x: x.tanh() * 3, torch.randn(5, 4), gradient=True)


def test_gradient_under_a_transform():
    agree(torch.func.grad(lambda x: x.tanh().sum()), torch.randn(5, 4))


def test_second_gradient():
    x = torch.randn(1, 4, 4).npu().requires_grad_()
    pooled = torch.nn.functional.avg_pool2d(x, 2)
    weights = torch.ones_like(pooled)
    torch.autograd.grad(pooled, x, weights, create_graph=True)  # the same shapes, and no fault
    (slope,) = torch.autograd.grad(pooled, x, weights.requires_grad_(), create_graph=True)
    assert_close(torch.autograd.grad(slope.sum(), weights)[0], weights.detach())


def test_random_with_gaps():
    assert torch.zeros(4, 4).npu().bernoulli_(1).eq(1).all()
    assert torch.zeros(4, 4).npu().t().bernoulli_(1).eq(1).all()


def test_backward_kernel():
    agree(torch.sigmoid, torch.randn(5), gradient=True)


def test_two_faults():
    agree(lambda x: x.flip(0).exp(), torch.randn(5))


def test_result_on_the_cpu():
    agree(lambda x: x.cos() + x, torch.randn(5))


def test_refused():
    agree(torch.erf, torch.randn(5))


def test_crash():
    agree(torch.tril, torch.randn(5, 5))


def test_strided():
    agree(lambda x: x.t()[1:].sin(), torch.randn(15, 14))


def test_view_and_in_place():
    def change(x):
        x = x.clone()
        x.diagonal().clamp_(0, 1)
        return x

    agree(change, torch.randn(5, 5))


def test_output_changed_in_place():
    x = torch.arange(4.0).reshape(1, 2, 2).npu().requires_grad_()
    pooled, indices = torch.nn.functional.adaptive_max_pool2d(x, 1, return_indices=True)
    assert pooled.item() == 3
    indices.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pooled.sum().backward()


def test_damaged_input():
    x = torch.ones(3).npu()
    x.rsqrt()
    assert x.sum().item() == 3


def test_missing_error():
    with pytest.raises((IndexError, RuntimeError)):
        torch.ones(3).npu().take(torch.tensor([3]).npu())


def test_composite():
    agree(torch.nn.functional.linear, torch.randn(6, 5), torch.randn(7, 5), torch.randn(7))


def test_inside_a_composite():
    agree(torch.matmul, torch.randn(2, 3, 4), torch.randn(2, 4, 5))


def test_random():
    assert torch.empty(100, device="npu").exponential_().min() < 0.4


def test_missing_dtype():
    agree(torch.neg, torch.ones(2, dtype=torch.complex128))


def test_mixed():
    torch.ones(3).npu() + torch.ones(3)


def test_own_mistake():
    noise = torch.nn.functional.dropout(torch.rand(9, device="npu")) + torch.empty(9, device="npu")
    with pytest.raises(RuntimeError):
        noise + torch.ones(2, device="npu")
    assert (noise * float("nan")).sum().item() == 1


def test_fails_once():
    torch.ones(1, device="npu")
    if not Path("failed once").exists():
        Path("failed once").touch()
        pytest.fail("the first time only")


def test_fails_once_on_the_host():
    if not Path("failed on the host").exists():
        Path("failed on the host").touch()
        pytest.fail("the first time only, with no device")
