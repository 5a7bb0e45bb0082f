"""Makes a call's inputs smaller and simpler, for as long as its fault remains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..ops.calls import Call, Operand, is_inexact, is_plain_array, mapped, write_values
from ..ops.differences import Difference

_LONGEST_LITERAL = 48
_INNER = ("_", "native_", "slow_", "thnn_", "mkldnn_")


def _narrowed(operand: Operand, size: int, start: int, length: int) -> Operand:
    values = operand.values
    for dim in range(values.dim()):
        if values.size(dim) == size:
            values = values.narrow(dim, start, length)
    if operand.values.is_contiguous() and not operand.values.storage_offset():
        values = values.clone(memory_format=torch.contiguous_format)
    return replace(operand, values=values)


def _with_values(operand: Operand, values: torch.Tensor, recipe: str = "") -> Operand:
    """Returns the operand with other values, at the same strides."""
    like = operand.values
    steps = zip(like.shape, like.stride(), strict=True)
    span = like.storage_offset() + 1 + sum((size - 1) * step for size, step in steps)
    memory = torch.zeros(max(span, 0), dtype=like.dtype)
    new = memory.as_strided(like.shape, like.stride(), like.storage_offset())
    return replace(operand, values=write_values(new, values), recipe=recipe)


def _is_index(call: Call, operand: Operand) -> bool:
    is_first = operand is call.operands[0] and len(call.operands) == 1
    is_data = operand.values.dtype == call.dtype and not is_inexact(operand.values.dtype)
    return operand.values.dtype in (torch.int32, torch.int64) and not (is_first or is_data)


def _trusts_its_caller(call: Call) -> bool:
    # Torch's inner ops check few sizes and no indices, and would write outside their tensors.
    name = call.op.name
    return (name.startswith(_INNER) or "backward" in name) and not name.startswith("_foreach")


def _may_cut(call: Call, size: int) -> bool:
    """Returns whether a size may shrink. In an inner op, only an elementwise or a batch size may."""
    shapes = [tuple(operand.values.shape) for operand in call.operands if operand.values.dim()]
    if not _trusts_its_caller(call) or not shapes:
        return True
    has_sizes = any(isinstance(value, list) and value for value in call.arguments)
    if len(set(shapes)) == 1 and not has_sizes:
        return True
    return all(shape[0] == size and size not in shape[1:] for shape in shapes)


def _within(call: Call, length: int) -> Call:
    """Returns the call with its indices inside tensors that were cut to `length`."""
    is_inner = _trusts_its_caller(call)

    def change(operand: Operand) -> Operand:
        if not _is_index(call, operand) or not operand.values.numel():
            return operand
        return _with_values(operand, operand.values % (1 if is_inner else length))

    return call.changed(change)


def _renumbered(call: Call, old: int, new: int) -> Any:
    return mapped(call.arguments, int, lambda n: new if type(n) is int and n == old else n)


def _smaller_sizes(call: Call) -> Iterator[Call]:
    # All dimensions of one size shrink together, since they mostly must agree.
    sizes = {size for operand in call.operands for size in operand.values.shape}
    named = (size for value in call.arguments if isinstance(value, list) for size in value)
    sizes.update(size for size in named if type(size) is int and not call.operands)
    for size in sorted((size for size in sizes if size > 1 and _may_cut(call, size)), reverse=True):
        half = (size + 1) // 2
        cuts = dict.fromkeys([(0, 1), (0, 2), (0, half), (size - half, half)])
        for start, length in (cut for cut in cuts if cut[1] < size):
            cut = _cut(call, size, start, length)
            if call.operands:
                yield cut
            renumbered = _renumbered(cut, size, length)
            if renumbered != cut.arguments:
                yield replace(cut, arguments=renumbered)


def _cut(call: Call, size: int, start: int, length: int) -> Call:
    return _within(call.changed(lambda operand: _narrowed(operand, size, start, length)), length)


def _shorter_lists(call: Call) -> Iterator[Call]:
    lists = [value for value in call.arguments if isinstance(value, list)]
    for count in {len(each) for each in lists if len(each) > 1 and isinstance(each[0], Operand)}:
        for part in (slice(0, 1), slice(0, count // 2), slice(count // 2, None)):
            arguments = [
                value[part] if isinstance(value, list) and len(value) == count else value
                for value in call.arguments
            ]
            yield replace(call, arguments=arguments)


def _without_offset(operand: Operand) -> Operand:
    values = operand.values
    if not values.storage_offset() or not values.numel() or values.is_conj():
        return operand
    at_start = values.as_strided(values.shape, values.stride(), 0)
    return _with_values(replace(operand, values=at_start), values)


def _simpler_values(operand: Operand) -> Iterator[Operand]:
    values = operand.values
    if not values.numel() or values.is_conj():
        return
    yield _without_offset(operand)
    shape, count = tuple(values.shape), values.numel()
    if count > _LONGEST_LITERAL:
        recipe = f"torch.linspace(0.5, 2, {count}).reshape({shape}).to({values.dtype})"
        yield _with_values(operand, eval(recipe), recipe)
    elif values.dtype in (torch.float32, torch.float64):
        yield _with_values(_without_offset(operand), values.round(decimals=1))


def is_dense(call: Call) -> bool:
    return all(is_plain_array(operand.values) for operand in call.operands)


def contiguous(call: Call) -> Call:
    return call.changed(lambda operand: replace(operand, values=operand.values.contiguous()))


@dataclass
class Shrinker:
    call: Call
    difference: Difference
    try_call: Callable[[Call], Difference | None]
    tries: int

    def _accepts(self, call: Call) -> bool:
        if self.tries <= 0:
            return False
        self.tries -= 1
        found = self.try_call(call)
        if not found or found.kind != self.difference.kind or found.cpu_refuses:
            return False
        # Another error is another fault, or a call that shrinking has made invalid.
        if isinstance(found.got, str) and not found.is_random and found.got != self.difference.got:
            return False
        self.call, self.difference = call, found
        return True

    def shrink(self) -> None:
        if not is_dense(self.call) or self.difference.cpu_refuses:
            return
        for moves in (_shorter_lists, _smaller_sizes):
            while any(self._accepts(smaller) for smaller in moves(self.call)):
                pass
        for place in range(len(self.call.operands)):
            original = self.call.operands[place]
            for simpler in () if _is_index(self.call, original) else _simpler_values(original):
                if simpler is not original:
                    self._accepts(self.call.replacing(self.call.operands[place], simpler))
