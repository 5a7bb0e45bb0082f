"""Copies tensors from the device with their layout, as far as the device has one, and writes back."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..device import Device
from .judge.inputs import are_identical, is_dense

# The memory around a view is left out if it has more elements than this, and far more than the view.
_LARGE_MEMORY, _FAR_MORE = 1 << 22, 16
_PAGE = 4096  # such a view keeps its offset within this many elements


@contextlib.contextmanager
def only_kernels() -> Iterator[None]:
    with torch.no_grad(), torch._C._DisableFuncTorch(), _disable_current_modes():
        yield


@functools.cache
def _has_storage(device_type: str) -> bool:
    with only_kernels():
        return device_type == "cpu" or Device.named(device_type).has_storage


def has_storage(tensor: torch.Tensor) -> bool:
    """Returns whether the tensor is a view of memory that can be read and shared."""
    return is_dense(tensor) and _has_storage(tensor.device.type)


def span(tensor: torch.Tensor) -> int:
    """Returns the distance in memory from its first element to beyond its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * step for size, step in steps) if tensor.numel() else 0


def memory_length(tensor: torch.Tensor) -> int:
    if has_storage(tensor):
        return int(tensor.untyped_storage().nbytes() // tensor.element_size())
    return int(tensor.storage_offset() + span(tensor))


def fills_memory(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and memory_length(tensor) == tensor.numel())


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """Returns all of its memory, as a tensor of one dimension."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def view_like(
    tensor: torch.Tensor, memory: torch.Tensor, offset: int | None = None
) -> torch.Tensor:
    offset = tensor.storage_offset() if offset is None else offset
    view = memory.as_strided(tensor.shape, tensor.stride(), offset)
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def write_values(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Does what `copy_` does, also to an expanded tensor, which takes no writes as a whole."""
    if 0 not in tensor.stride():
        return tensor.copy_(values)
    distinct = tuple(slice(0, 1) if step == 0 else slice(None) for step in tensor.stride())
    tensor[distinct].copy_(values[distinct])
    return tensor


def blank_on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a CPU tensor with the same strides and offset, but no values."""
    return view_like(tensor, torch.empty(memory_length(tensor), dtype=tensor.dtype, device="cpu"))


def _values_of(tensor: torch.Tensor) -> torch.Tensor:
    if not has_storage(tensor):
        return tensor.detach().to("cpu", copy=True)
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)


def copy_to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Copies with the same strides and offset. It asks nothing of the device but one plain copy."""
    values = _values_of(tensor)
    if not is_dense(tensor) or (fills_memory(tensor) and values.stride() == tensor.stride()):
        return values
    return write_values(blank_on_cpu(tensor), values)


class Download:
    """Copies the tensors of one call, with the memory around them. They share what they shared."""

    def __init__(self) -> None:
        self._memories: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def _key(self, tensor: torch.Tensor) -> tuple[int, torch.dtype]:
        return tensor.untyped_storage()._cdata, tensor.dtype

    def memory(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Returns the copy of the tensor's memory, if one was made."""
        return self._memories.get(self._key(tensor)) if has_storage(tensor) else None

    def _alone(self, tensor: torch.Tensor) -> torch.Tensor:
        offset = tensor.storage_offset() % _PAGE
        memory = torch.zeros(offset + span(tensor), dtype=tensor.dtype, device="cpu")
        return write_values(view_like(tensor, memory, offset), _values_of(tensor))

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if not is_dense(tensor):
            return _values_of(tensor)
        length = memory_length(tensor)
        if not has_storage(tensor) or length > max(_LARGE_MEMORY, _FAR_MORE * tensor.numel()):
            return _values_of(tensor).contiguous() if fills_memory(tensor) else self._alone(tensor)
        if (memory := self.memory(tensor)) is None:
            is_plain = fills_memory(tensor) and not (tensor.is_conj() or tensor.is_neg())
            memory = _values_of(tensor if is_plain else memory_of(tensor)).view(-1)
            # A vendor's own format, such as Ascend's NZ, pads the memory and has another order.
            if tensor.is_contiguous() and not (is_plain or tensor.storage_offset()):
                alone = self._alone(tensor)
                if not are_identical(alone, view_like(tensor, memory)):
                    return alone
            self._memories[self._key(tensor)] = memory
        return view_like(tensor, memory)
