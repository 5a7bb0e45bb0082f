"""Knows which arguments may be on the CPU beside tensors on a device. CUDA is the standard."""

import functools
from pathlib import Path

import torch

from .calls import Call, Operand, leaves

_TABLE = Path(__file__).parents[2] / "stand_in/torchgraft_sim/cpu_arguments.txt"


@functools.cache
def _placements() -> dict[tuple[str, str], str]:
    lines = _TABLE.read_text(encoding="utf-8").splitlines()
    rows = (line.split() for line in lines if line and not line.startswith("#"))
    return {(op, argument): placement for op, argument, placement in rows}


def _is_elementwise_of_two(call: Call, name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = (getattr(packet, each, None) for each in ("default", "Tensor", "Tensor_Tensor"))
    is_pointwise = any(each and torch.Tag.pointwise in each.tags for each in overloads)
    inputs = [each for each in call.op.parameters if not (each.is_keyword and each.is_written)]
    return is_pointwise and sum(each.type_kind == "TensorType" for each in inputs) == 2


def may_mix(call: Call) -> bool:
    """Returns whether a device must take all of the call's CPU tensors."""
    name = call.op.name if call.op.name.endswith("__") else call.op.name.removesuffix("_")
    usual = _placements().get((name, "*"), "cpu_scalar" * _is_elementwise_of_two(call, name))
    for parameter, argument in call.op.paired(call.arguments):
        placement = _placements().get((name, parameter.name), usual)
        for _, each in leaves(argument):
            if isinstance(each, Operand) and not each.on_device:
                is_scalar = not (each.values.dim() or parameter.is_written)
                if not placement or (placement == "cpu_scalar" and not is_scalar):
                    return False
    return True
