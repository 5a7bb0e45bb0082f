"""Copies a call's inputs to a device with their layout, and brings tensors back."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

Place = tuple[Any, ...]  # the indices and keys that lead to a value
_Item = TypeVar("_Item")
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, torch.nn.Module)  # quicker than unions


def leaves(value: Any, path: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Yields what nested lists, tuples, dicts and modules hold, each with the way to it."""
    if isinstance(value, torch.nn.Module):
        value = dict(value.named_parameters()) | dict(value.named_buffers())
    if isinstance(value, (list, tuple, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def items_in(value: Any, kind: type[_Item]) -> list[_Item]:
    """Returns the `leaves` of one kind. It is far quicker, as it keeps no paths."""
    if isinstance(value, kind):
        return [value]
    if isinstance(value, _SEQUENCES):
        return [item for each in value for item in items_in(each, kind)]
    if isinstance(value, _MAPPINGS):
        return [item for _, item in leaves(value) if isinstance(item, kind)]
    return []


def tensors_in(value: Any) -> list[Tensor]:
    return items_in(value, Tensor)


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns nested lists, tuples and dicts with each leaf changed. A size stays a size."""
    if isinstance(value, dict):
        return {key: rebuilt(item, change) for key, item in value.items()}
    if not isinstance(value, _SEQUENCES) or isinstance(value, torch.Size):
        return change(value)
    items = [rebuilt(item, change) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def is_dense(tensor: Tensor) -> bool:
    return bool(tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested))


def is_dense_float(value: Any) -> bool:
    return isinstance(value, Tensor) and is_inexact(value.dtype) and is_dense(value)


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def fetched(value: Any) -> Tensor | None:
    """Returns a tensor or a number as a dense tensor on the CPU, and None for anything else."""
    if isinstance(value, bool | int):
        return torch.tensor(value, device="cpu")
    if isinstance(value, float | complex):
        wide = torch.float64 if isinstance(value, float) else torch.complex128
        return torch.tensor(value, dtype=wide, device="cpu")
    if not isinstance(value, Tensor):
        return None
    tensor = (value.detach() if value.requires_grad else value).cpu()
    if is_dense(tensor):
        return tensor
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def as_bytes(tensor: Tensor) -> Tensor:
    """Returns a row of bytes for each element."""
    flat = tensor.resolve_conj().resolve_neg().reshape(-1, 1)
    return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def are_identical(one: Tensor, other: Tensor) -> bool:
    """Compares two tensors on the CPU. `torch.equal` lacks some dtypes, and NaN equals nothing."""
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    try:
        if torch.equal(one, other):
            return True
    except RuntimeError:
        pass
    return bool(torch.equal(as_bytes(one), as_bytes(other)))


def _memory_of(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=tensor.dtype, device="cpu").set_(tensor.untyped_storage())


def _view_like(tensor: Tensor, memory: Tensor) -> Tensor:
    view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view


@functools.cache
def holds_views(device: str) -> bool:
    """Returns whether a tensor there can have any strides and offset. A lazy one has none."""
    try:
        view = torch.zeros(8, dtype=torch.float32).to(device).as_strided((2, 2), (1, 3), 1)
        return bool((view.stride(), view.storage_offset()) == ((1, 3), 1))
    except Exception:
        return False


def packed_inputs(inputs: Any, but: Collection[Tensor]) -> Any:
    """Returns the inputs with each view replaced by a contiguous tensor."""
    packed = {id(each): each for each in but}

    def pack(value: Any) -> Any:
        if isinstance(value, Tensor) and is_dense(value) and id(value) not in packed:
            plain = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
            packed[id(value)] = plain.requires_grad_(value.requires_grad)
        return packed.get(id(value), value)

    return rebuilt(inputs, pack)


class Copies:
    """A call's inputs on a device. A view comes with all the memory around it, and its aliases."""

    def __init__(
        self,
        inputs: Any,
        device: Any = "cpu",
        on_cpu: Collection[Tensor] = (),
        change: Callable[[Any], Any] | None = None,  # gets each tensor's memory, and other values
    ) -> None:
        self._device, self._change = device, change or (lambda value: value)
        self._staying = set(map(id, on_cpu))
        originals = {id(each): each for each in tensors_in(inputs)}
        self._keys = {
            number: (each.untyped_storage()._cdata, each.dtype, number in self._staying)
            for number, each in originals.items()
            if is_dense(each)
        }
        self._users = Counter(self._keys.values())
        self._memories: dict[Any, Tensor] = {}
        self._copies = {number: self._copy(each) for number, each in originals.items()}
        self.inputs = rebuilt(inputs, self._placed)
        self.has_views = bool(self._memories)

    def _copy(self, tensor: Tensor) -> Tensor:
        device = "cpu" if id(tensor) in self._staying else self._device
        key = self._keys.get(id(tensor))
        if not key or (
            self._users[key] == 1
            and tensor.is_contiguous()
            and tensor.nbytes == tensor.untyped_storage().nbytes()
            and not (tensor.is_conj() or tensor.is_neg())
        ):
            moved = self._change(tensor.detach()).to(device, copy=True)
        else:
            if key not in self._memories:
                self._memories[key] = self._change(_memory_of(tensor)).to(device, copy=True)
            moved = _view_like(tensor, self._memories[key])
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(moved, tensor.requires_grad)
        return moved.detach().requires_grad_() if tensor.requires_grad else moved

    def _placed(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._copies[id(value)]
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value, dict(self._copies))
        if isinstance(value, str | torch.device) and str(value) == "cpu":
            return type(value)(self._device)
        return self._change(value)

    def memory(self, original: Tensor) -> Tensor | None:
        """Returns all the memory that the copy of this input is a view of, if it is one."""
        return self._memories.get(self._keys.get(id(original)))

    def outside(self, original: Tensor) -> Tensor:
        """Returns which elements of that memory belong to no input. Only for copies on the CPU."""
        memory = self._memories[self._keys[id(original)]]
        mask = torch.ones(memory.untyped_storage().nbytes() // memory.itemsize, dtype=torch.bool)
        for view in self._copies.values():
            if is_dense(view) and view.untyped_storage()._cdata == memory.untyped_storage()._cdata:
                places = torch.arange(len(mask))
                mask[places.as_strided(view.shape, view.stride(), view.storage_offset())] = False
        return mask[: len(memory)]


@functools.cache
def _weight_pattern(dtype: torch.dtype) -> Tensor:
    """Every dtype holds these exactly."""
    return ((torch.arange(13 * 32, device="cpu") * 7 % 13 + 8) / 8).to(dtype)


def uneven_weights(like: Tensor) -> Tensor:
    """Returns a gradient to flow in. With even ones, that of softmax would be zero."""
    pattern, count = _weight_pattern(like.dtype), like.numel()
    pattern = pattern.repeat(count // len(pattern) + 1) if count > len(pattern) else pattern
    return pattern[:count].reshape(like.shape).clone()


def with_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that gives the gradients of those inputs that require one."""

    def gradients(*arguments: Any, **keywords: Any) -> Any:
        wanted = {id(each): each for each in tensors_in((arguments, keywords))}
        inputs = [each for each in wanted.values() if each.requires_grad]
        with torch.enable_grad():
            results = tensors_in(function(*arguments, **keywords))
            roots = [each.to_dense() for each in results if each.requires_grad]
        if not (roots and inputs):
            return ()
        weights = [uneven_weights(each).to(each.device) for each in roots]
        return torch.autograd.grad(roots, inputs, weights, materialize_grads=True)

    return gradients
