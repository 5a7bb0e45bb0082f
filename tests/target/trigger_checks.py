"""Checks of triggers and variants. They need torch, so `test_judge.py` runs them in the target."""

import pytest
import torch
from torchgraft_target.ops.calls import Call, Operand, find_op
from torchgraft_target.ops.python_calls import call_of
from torchgraft_target.ops.traits import has_traits
from torchgraft_target.ops.triggers.finding import after_call, find_trigger
from torchgraft_target.ops.variants.bases import bases_among
from torchgraft_target.ops.variants.families import families
from torchgraft_target.ops.variants.streams import in_turn
from torchgraft_target.ops.varying.editing import is_valid

torch.manual_seed(0)
r = torch.randn


def aten(name, *arguments):
    op, _, overload = name.partition(".")
    given = [Operand(each, True) if torch.is_tensor(each) else each for each in arguments]
    return Call(find_op(f"aten::{op}", overload), given)


def of(call, name="self"):
    return call.argument(name).values


WITH_NAN = r(5, 6, 7).index_fill_(2, torch.tensor([6]), torch.nan)
TRIGGERS = [
    (
        aten("index_select", r(3), 0, torch.tensor([2, 0], dtype=torch.int32)),
        lambda c: of(c, "index").dtype == torch.int32,
        ["index has the dtype torch.int32"],
    ),
    (
        aten("argmax", r(3, 4), None, True),
        lambda c: c.argument("dim") is None and c.argument("keepdim"),
        ["dim is None", "keepdim is True"],
    ),
    (
        aten("div.Tensor_mode", r(4), r(4), "trunc"),
        lambda c: c.argument("rounding_mode") == "trunc",
        ["rounding_mode is 'trunc'"],
    ),
    (
        aten("exp", r(2, 6, 1).mT),
        lambda c: of(c).dim() == 3 and of(c).size(1) == 1 and of(c).stride(1) == 1,
        ["self has an unusual stride where its size is 1"],
    ),
    (aten("exp", r(3, 5).t()), lambda c: True, []),
    (
        aten("baddbmm", WITH_NAN, r(5, 9, 6).mT, r(5, 9, 7), 0, 2),
        lambda c: c.argument("beta") == 0 and of(c).isnan().any(),
        ["self has NaN", "beta is 0"],
    ),
    (
        aten("mm.out", r(5, 6), r(6, 7), r(5, 20)[:, 3:10]),
        lambda c: c.op.overload == "out" and not of(c, "out").is_contiguous(),
        ["out is not contiguous"],
    ),
    (
        aten("convolution", r(2, 3, 5), r(700, 3, 2), r(700), [1], [0], [1], False, [0], 1),
        lambda c: len(of(c, "weight")) > 300,
        ["weight has a size above 300"],
    ),
    (
        aten("abs", torch.tensor([1, -5, 2**33 + 1, 0, 7])),
        lambda c: not torch.equal(of(c).float().long(), of(c)),
        ["self has magnitudes above 16777216"],
    ),
    (
        aten("exp", r(300, 400)),
        lambda c: of(c).numel() > 2**15,
        ["self has more than 32768 elements"],
    ),
    (
        aten("exp", r(3, 5)),
        lambda c: of(c).size(-1) % 8,
        ["self has a size that is no multiple of 8"],
    ),
    (
        aten("sum.dim_IntList", r(()), [0], False, None),
        lambda c: not of(c).dim() and c.argument("dim"),
        ["self is 0-dim", "dim is given"],
    ),
    (
        aten("amax.out", r(3, 4), [1], True, r(3, 1)),
        lambda c: c.argument("keepdim"),
        ["keepdim is True"],
    ),
    (
        aten("amax.out", r(3), [0], False, r(())),
        lambda c: c.op.overload == "out" and not of(c, "out").dim(),
        ["out is 0-dim"],
    ),
    (
        aten("add.Tensor", torch.arange(4), r(4), 3),
        lambda c: not of(c).is_floating_point() and c.argument("alpha") != 1,
        ["self has another dtype than the other inputs", "alpha is not 1"],
    ),
    (
        aten("logsumexp", r(3, 3), [0, 1], False),
        lambda c: len(c.argument("dim")) > 1,
        ["dim has unequal items"],
    ),
    (aten("roll", r(0, 3), [1], [0]), lambda c: not of(c).numel(), ["self is empty"]),
    (aten("topk", r(3, 50), 40, -1, True, True), lambda c: c.argument("k") > 16, ["k is above 16"]),
    (
        aten("clamp", r(5), 0.5, None),
        lambda c: c.op.overload == "default",
        ["overload is 'default'"],
    ),
    (
        aten("mul.Tensor", r(3, 5), Operand(r(5)[3], on_device=False)),
        lambda c: not c.argument("other").on_device and of(c, "other").storage_offset(),
        ["other is on the CPU", "other has a storage offset"],
    ),
    (
        aten("add_.Tensor", r(6, 10)[:, ::2], r(5), 1),
        lambda c: c.op.name == "add_" and of(c).stride(-1) == 2,
        ["self is a strided slice", "call works in place"],
    ),
    (
        aten("index_select", r(3), 0, torch.tensor([3])),
        lambda c: True,
        ["call is refused by the CPU"],
    ),
]


@pytest.mark.parametrize(("call", "fails", "traits"), TRIGGERS)
def test_a_trigger_names_only_what_the_fault_needs(call, fails, traits):
    trigger = find_trigger(call, lambda other: bool(fails(other)))
    assert list(trigger.traits) == traits
    assert fails(trigger.call)
    assert has_traits(call, traits)
    assert has_traits(aten("mul.Scalar", r(8), 2), traits) == (not traits)


def test_a_fault_that_hides_another_is_not_in_its_trigger():
    def fails(call):
        return None if call.argument("keepdim") else bool(of(call).isnan().any())

    assert find_trigger(aten("amax", WITH_NAN, [2], False), fails).traits == ("self has NaN",)


def test_an_earlier_call_is_told_by_what_differs():
    earlier, call = (aten("clamp", r(5), bound, None) for bound in (1e-8, 4e-7))
    assert "min was 1e-08, and now is 4e-07" in after_call(earlier, call).words


@pytest.mark.parametrize(
    "traits",
    [
        ["self has NaN", "beta is 0"],
        ["out is a strided slice"],
        ["mat1 has a size above 65536"],
        ["mat2 is transposed"],
        ["mat1 is empty"],
        ["call works in place", "self is not contiguous"],
        ["any has a storage offset"],
    ],
)
def test_variants_of_a_python_function_reach(traits):
    call = call_of(torch.addmm, "addmm", (r(5, 7), r(5, 6), r(6, 7)), {})
    variants = in_turn(families(bases_among([call], effort=1)).values())
    assert any(has_traits(each.call, traits) and is_valid(each.call) for each in variants)
