"""Has the judge compare one input of a cell, forward and backward."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..device import Device
from ..errors import described
from ..ops.calls import Call, Operand, dtype_name
from ..ops.judge import Answer, Flaw, Reference, Verdict
from ..ops.judge.inputs import Copies, is_dense, leaves, rebuilt, tensors_in, uneven_weights
from ..ops.judge.roughness import Watching
from ..ops.judge.verdict import unknown
from ..ops.varying.editing import outputs_of, with_tensors
from ..ops.varying.layouts import packed
from ..ops.varying.overloads import is_in_place
from .inputs import Input


def _weights(root: torch.Tensor, each: Input) -> torch.Tensor:
    weights = uneven_weights(root)
    if each.gradient_layout and (laid_out := each.gradient_layout(weights)) is not None:
        return Device.named(root.device.type).put(laid_out)
    return weights.to(root.device)


def _gradients(each: Input, arguments: Any, results: Any) -> Any:
    inputs = {id(tensor): tensor for tensor in tensors_in(arguments) if tensor.requires_grad}
    if each.settle:  # on the CPU, so that the cell needs no further op of the device
        results = each.settle(rebuilt(results, lambda v: v.cpu() if torch.is_tensor(v) else v))
    roots = [root if is_dense(root) else root.to_dense() for root in tensors_in(results)]
    if not (roots := [root for root in roots if root.requires_grad]):
        return ()
    weights = [_weights(root, each) for root in roots]
    return torch.autograd.grad(roots, list(inputs.values()), weights, allow_unused=True)


@contextlib.contextmanager
def _plain_attention(arguments: Any) -> Iterator[None]:
    """Has the CPU use the formula, as its fused kernel departs from that for NaN and odd scales."""
    was_on = torch.backends.cuda.flash_sdp_enabled()  # the CPU heeds that switch too
    is_on_cpu = all(each.is_cpu for each in tensors_in(arguments))
    torch.backends.cuda.enable_flash_sdp(was_on and not is_on_cpu)
    try:
        yield
    finally:
        torch.backends.cuda.enable_flash_sdp(was_on)


def _function(each: Input, backward: bool) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        if each.earlier:  # its result is looked at last, as the second call may reuse its memory
            with _plain_attention(arguments):
                earlier = each.earlier.op(arguments[-1])
                return each.call.op(arguments[:-1]), earlier
        with _plain_attention(arguments):
            results = each.call.op(arguments)
        return (results, _gradients(each, arguments, results)) if backward else results

    return function


def _is_at_a_pole(verdict: Verdict) -> bool:
    """Returns whether it is about a gradient that is not defined, as that of a singular matrix."""
    if verdict.flaw is not Flaw.VALUES or verdict.is_random or verdict.path[:1] != (1,):
        return False
    pair = (verdict.expected, verdict.got)
    return not (verdict.in_inputs or any(each.flatten()[verdict.index].isfinite() for each in pair))


@dataclass(frozen=True)
class Check:
    """An input, and what the CPU makes of it."""

    input: Input
    arguments: list[Any]
    reference: Reference
    on_cpu: list[torch.Tensor]
    backward: bool
    gap: str = ""  # why the CPU gave no gradients

    @classmethod
    def of(cls, each: Input, backward: bool = True) -> "Check":
        call, tensors = each.call, dict[Operand, torch.Tensor]()
        backward = backward and any(operand.requires_grad for operand in call.operands)
        backward = backward and not (each.earlier or each.must_raise)
        backward = backward and not (is_in_place(call.op) or outputs_of(call))
        # Some of torch's formulas, as that of `pow`, fail on any device for a number on the CPU.
        backward = backward and all(each.on_device for each in call.operands)

        def given(value: Any) -> Any:
            if not isinstance(value, Operand):
                return value
            if value not in tensors:
                tensors[value] = value.values.detach().requires_grad_(
                    backward and value.requires_grad
                )
            return tensors[value]

        arguments = rebuilt(
            [*call.arguments, *([each.earlier.arguments] if each.earlier else ())], given
        )
        reference = Reference(_function(each, backward), arguments)
        if backward and reference.error:
            return replace(cls.of(each, backward=False), gap=described(reference.error))
        on_cpu = [tensor for operand, tensor in tensors.items() if not operand.on_device]
        return cls(each, arguments, reference, on_cpu, backward)

    @property
    def is_valid(self) -> bool:
        return bool(self.reference.error) == self.input.must_raise

    def is_undone_by_layout(self) -> bool:
        """Returns whether the CPU itself gives another result for plain copies of the views."""
        if (plain := without_views(self.input.call)) is self.input.call or self.reference.error:
            return False
        other = Check.of(replace(self.input, call=plain), self.backward)
        verdict = other.reference.judge(self.reference.results)
        return verdict.flaw is Flaw.VALUES or verdict.answer is Answer.UNKNOWN

    def _trace(self) -> "_Trace":
        copies, trace = Copies(self.arguments).inputs, _Trace()
        with contextlib.suppress(Exception), trace:  # the CPU may refuse it
            _function(self.input, self.backward)(*copies)
        return trace

    def ops(self) -> list[str]:
        """Returns the ATen ops that it reaches on the CPU."""
        return list(self._trace().ops)

    def on(self, device: Device, draws: bool = False) -> Verdict:
        verdict = self.reference.check(device.type, self.on_cpu, draws)
        if verdict.is_wrong and (lacking := _narrowed_dtypes(device)):
            for dtype in lacking & self._trace().casts:
                return unknown(f"a cast to {dtype_name(dtype)} gives less on this device")
        if self.backward and _is_at_a_pole(verdict):
            return unknown("neither gradient is finite")
        return replace(verdict, left_on_cpu=False) if self.on_cpu else verdict


@functools.cache
def _holds(device: Device, dtype: torch.dtype) -> bool:
    try:
        return bool(torch.empty(1, dtype=dtype).to(device.type).dtype == dtype)
    except Exception:  # a backend that is written in Python may raise any
        return False


@functools.cache
def _narrowed_dtypes(device: Device) -> set[torch.dtype]:
    """Returns the double dtypes in whose place a cast gives single precision, as on an NPU."""
    held = (each for each in (torch.float64, torch.complex128) if _holds(device, each))
    return {each for each in held if torch.empty(1).to(device.type).to(each).dtype != each}


def has_dtypes(device: Device, call: Call, own: torch.dtype) -> bool:
    """Returns whether the device has the dtypes that the call uses beside the cell's `own`."""
    found = {each.values.dtype for each in call.operands if each.on_device}
    found.update(value for _, value in leaves(call.arguments) if isinstance(value, torch.dtype))
    return all(_holds(device, each) for each in found - {own})


class _Trace(Watching):
    def __init__(self) -> None:
        super().__init__()
        self.ops: dict[str, None] = {}
        self.casts: set[torch.dtype] = set()  # the dtypes that they ask for

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ops[op.name().partition(".")[0].removeprefix("aten::")] = None
        result = op(*args, **kwargs or {})
        if op is torch.ops.aten._to_copy.default and result.dtype != args[0].dtype:
            self.casts.add(result.dtype)
        return result


def without_views(call: Call) -> Call:
    """Returns the call with plain copies of its views, or the same call if it has none."""
    views = [
        each
        for each in call.operands
        if each.on_device
        and is_dense(tensor := each.values)
        and (
            not tensor.is_contiguous()
            or tensor.is_conj()
            or tensor.nbytes != tensor.untyped_storage().nbytes()
        )
    ]
    return with_tensors(call, {each: packed(each.values) for each in views}) if views else call
