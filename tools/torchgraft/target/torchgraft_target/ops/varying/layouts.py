"""Lays the same values out in memory in other ways."""

from collections.abc import Callable, Sequence

import torch

from ...phrases import Phrase
from ..calls import write_values

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_TAIL = 8  # elements after a view, where a kernel that writes whole blocks would show

Layout = Callable[[torch.Tensor], torch.Tensor | None]


def placed(values: torch.Tensor, strides: Sequence[int], offset: int = 0) -> torch.Tensor:
    """Returns a view with these values. The rest of its memory holds others, so a stray read shows."""
    span = 1 + sum(
        max(size - 1, 0) * step for size, step in zip(values.shape, strides, strict=True)
    )
    tail = _TAIL if offset or span > values.numel() else 0
    if span < values.numel():  # the CPU's `median` takes a stride of 0 for 1, and reads on
        tail = values.numel()
    elif values.dim() > 3 and list(strides) != sorted(strides, reverse=True):
        tail = min(span, 2048)  # some CPU kernels take all batches for one, and write past the end
    filler = 3 if values.is_floating_point() or values.is_complex() else 1
    memory = torch.full([offset + span + tail], filler, dtype=values.dtype)
    return write_values(memory.as_strided(values.shape, strides, offset), values)


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a contiguous copy with memory of its own."""
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def _strides(shape: Sequence[int], order: Sequence[int], pads: dict[int, int]) -> list[int]:
    """Returns the strides for dimensions in that order, innermost first, with room before some."""
    strides, step = [0] * len(shape), 1
    for dim in order:
        strides[dim] = step + pads.get(dim, 0)
        step = strides[dim] * max(shape[dim], 1)
    return strides


def laid_like(values: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    """Returns the values in the model's kind of layout. Their shape may be another."""
    if model.is_conj():
        return laid_like(values.conj(), model.conj()).conj()
    if model.is_contiguous() or model.dim() != values.dim():
        odd = odd_unit_strides(values) if has_odd_unit_strides(model) else None
        values = packed(values) if odd is None else odd
        offset = model.storage_offset()
        return placed(values, values.stride(), offset) if offset else values
    order = sorted(
        (dim for dim in range(model.dim()) if model.stride(dim)),
        key=lambda dim: (model.stride(dim), model.size(dim)),
    )
    ends = [1, *(model.stride(dim) * model.size(dim) for dim in order)]
    pads = {dim: max(model.stride(dim) - end, 0) for dim, end in zip(order, ends, strict=False)}
    return placed(values, _strides(values.shape, order, pads), model.storage_offset())


def _spread(
    tensor: torch.Tensor, order: Sequence[int], pads: dict[int, int]
) -> torch.Tensor | None:
    if tensor.numel() < 2 or len(order) != tensor.dim():
        return None
    view = placed(tensor, _strides(tensor.shape, order, pads))
    return None if view.is_contiguous() else view


def _usual_order(tensor: torch.Tensor) -> list[int]:
    return list(reversed(range(tensor.dim())))


def every_other(tensor: torch.Tensor) -> torch.Tensor | None:
    return _spread(tensor, _usual_order(tensor), {tensor.dim() - 1: 1})


def cut_rows(tensor: torch.Tensor) -> torch.Tensor | None:
    return _spread(tensor, _usual_order(tensor), {tensor.dim() - 2: 3})


def cut_batches(tensor: torch.Tensor) -> torch.Tensor | None:
    return _spread(tensor, _usual_order(tensor), {0: 5}) if tensor.dim() > 2 else None


def transposed(tensor: torch.Tensor) -> torch.Tensor | None:
    order = _usual_order(tensor)
    return _spread(tensor, [*order[1:2], *order[:1], *order[2:]], {})


def permuted(tensor: torch.Tensor) -> torch.Tensor | None:
    return _spread(tensor, range(tensor.dim()), {}) if tensor.dim() > 2 else None


def channels_last(tensor: torch.Tensor) -> torch.Tensor | None:
    if tensor.dim() not in _FORMATS:
        return None
    return _spread(tensor, [1, *_usual_order(tensor)[:-2], 0], {})


def with_offset(tensor: torch.Tensor) -> torch.Tensor | None:
    """Starts at an odd element, so that the address is aligned to nothing larger than one."""
    return placed(tensor, tensor.stride(), 3) if tensor.numel() else None


def _expanded(tensor: torch.Tensor, dims: Sequence[int]) -> torch.Tensor | None:
    order = [dim for dim in _usual_order(tensor) if dim not in dims]
    if tensor.numel() < 2 or all(tensor.size(dim) == 1 for dim in dims):
        return None
    return placed(tensor, _strides(tensor.shape, order, {}))


def expanded(tensor: torch.Tensor) -> torch.Tensor | None:
    return _expanded(tensor, [0])


def expanded_number(tensor: torch.Tensor) -> torch.Tensor | None:
    return _expanded(tensor, range(tensor.dim())) if tensor.dim() > 1 else None


def odd_unit_strides(tensor: torch.Tensor) -> torch.Tensor | None:
    """Gives each size of 1 the stride 1, as a permutation may. The tensor still counts as contiguous."""
    plain = packed(tensor)
    strides = [
        1 if size == 1 else step for size, step in zip(plain.shape, plain.stride(), strict=True)
    ]
    return plain.as_strided(plain.shape, strides) if strides != list(plain.stride()) else None


def has_odd_unit_strides(tensor: torch.Tensor) -> bool:
    usual = _strides(tensor.shape, _usual_order(tensor), {})
    return bool(tensor.numel() and tensor.is_contiguous() and list(tensor.stride()) != usual)


def conjugate_view(tensor: torch.Tensor) -> torch.Tensor | None:
    return packed(tensor.conj()).conj() if tensor.is_complex() else None


def layout_of(tensor: torch.Tensor) -> Phrase | None:
    """Returns in which way the tensor is not contiguous, if it is not."""
    if tensor.is_contiguous():
        return None
    if any(
        step == 0 and size > 1 for step, size in zip(tensor.stride(), tensor.shape, strict=True)
    ):
        return Phrase.EXPANDED
    if tensor.dim() in _FORMATS and tensor.is_contiguous(memory_format=_FORMATS[tensor.dim()]):
        return Phrase.CHANNELS_LAST
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return Phrase.TRANSPOSED if tensor.permute(by_stride).is_contiguous() else Phrase.SLICE
