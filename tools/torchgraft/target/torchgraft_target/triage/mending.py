"""Puts the CPU's values in place of those that a call has just got wrong on the device.

Autograd notices nothing, so the op's backward still runs on the device, and is compared.
"""

from typing import Any

import torch

from ..ops.calls import Call, Operand, leaves, mapped, tensors_in
from ..ops.differences import Difference
from ..ops.judge import Flaw
from ..ops.judge.inputs import are_identical, fetched, is_dense
from ..ops.memory import Download, memory_length, memory_of, write_values

_MENDED_IN_PLACE = (Flaw.VALUES, Flaw.INPUT, Flaw.MEMORY)


def _overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    if tensor.shape == values.shape and not are_identical(fetched(tensor), fetched(values)):
        write_values(tensor, values.to(tensor.device))


def _set_inputs(arguments: list[Any], download: Download, wanted: list[Any]) -> None:
    """Gives the call's tensors, and the memory around them, the values of the `wanted` ones."""
    for tensor, own in zip(tensors_in(arguments), tensors_in(wanted), strict=False):
        if download.memory(tensor) is not None and memory_length(tensor) == memory_length(own):
            _overwrite(memory_of(tensor), memory_of(own))
        elif is_dense(tensor):
            _overwrite(tensor, own)


def undo(call: Call, arguments: list[Any]) -> None:
    """Gives the tensors that the call has written to their earlier values."""
    before = call.written(mapped(call.arguments, Operand, lambda each: each.values))
    for tensor, values in zip(call.written(arguments), before, strict=True):
        _overwrite(tensor, values)


def mend(
    call: Call, found: Difference, arguments: list[Any], download: Download, result: Any
) -> bool:
    """Returns whether the call must be made again on the CPU, as only values can be overwritten."""
    if found.flaw is Flaw.NOT_RAISED:  # the CPU has no result to go on with
        return False
    results = {path: each for path, each in leaves(result) if each is not None}
    are_arrays = all(isinstance(each, torch.Tensor) and is_dense(each) for each in results.values())
    if found.flaw not in _MENDED_IN_PLACE or call.op.gives_views or not are_arrays:
        _set_inputs(arguments, download, mapped(call.arguments, Operand, lambda each: each.values))
        return True
    expected, written = call.run_on_cpu()
    _set_inputs(arguments, download, written)
    for path, values in leaves(expected):
        if values is not None and path in results:
            _overwrite(results[path], values)
    return False
