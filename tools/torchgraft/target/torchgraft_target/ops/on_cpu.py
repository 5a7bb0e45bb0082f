"""Runs one op on the CPU in the middle of a test, as if the device had run it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from .calls import Op, as_python, mapped, tensors_in
from .memory import blank_on_cpu, copy_to_cpu, has_storage

# They take a whole CPU tensor beside tensors on the device.
_MAY_MIX = ("copy", "to", "type_as", "index", "_index", "_unsafe", "ctc_loss", "_ctc_loss", "_pack")


def mixes_devices(op: Op, arguments: Sequence[Any]) -> bool:
    # The device refuses such a call, and a test may count on that.
    devices = {
        tensor.device
        for parameter, value in op.paired(arguments)
        for tensor in tensors_in(value)
        if tensor.dim() or not tensor.is_cpu or parameter.is_written
    }
    return len(devices) > 1 and not op.name.startswith(_MAY_MIX)


def stays_on_device(op: Op, arguments: Sequence[Any], plain: bool, with_backward: bool) -> bool:
    """Returns whether to leave the call. Under a transform or a mode, it comes again as a plain one.

    It is sent to the CPU only then, unless its backward must go there too.
    """
    comes_again = not (plain or with_backward or op.is_composite)
    return comes_again or mixes_devices(op, arguments)


def _destination(op: Op, arguments: Sequence[Any]) -> torch.device:
    if named := [value for value in arguments if isinstance(value, torch.device)]:
        return named[0]
    devices = [tensor.device for tensor in tensors_in(arguments)]
    if op.name in ("to", "type_as"):
        return devices[-1]
    return next(device for device in devices if device.type != "cpu")


def _cpu_generator(generator: torch.Generator) -> torch.Generator:
    """Returns a generator that follows the device's, and moves that on, as the op would have."""
    if generator.device.type == "cpu":
        return generator
    seed = torch.empty((), dtype=torch.int64, device=generator.device).random_(generator=generator)
    return torch.Generator("cpu").manual_seed(int(seed.cpu()))


def _write_as_bytes(tensor: torch.Tensor, values: torch.Tensor) -> None:
    # Only a copy can reach the device. This is the simplest one: contiguous, and of bytes.
    memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    on_cpu = memory.cpu()
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    view.set_(on_cpu.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    view.copy_(values)
    memory.copy_(on_cpu)
    torch.autograd.graph.increment_version(tensor)


class _CopyWithAnyGradient(torch.autograd.Function):  # type: ignore[misc]
    """Copies to the CPU. The backward of `cpu()` refuses the sparse gradient of `embedding`."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
        context.device = tensor.device
        return tensor.cpu()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.to(context.device)


class _Detour:
    """One call's way over the CPU. It is differentiable, so the op's backward runs there too."""

    def __init__(self, op: Op, arguments: Sequence[Any], plain: bool) -> None:
        self.op, self.plain = op, plain
        self.arguments = as_python(op, arguments)
        self.device = _destination(op, arguments)
        self.originals: dict[int, torch.Tensor] = {}  # by the identity of the copy

    @cached_property
    def copies(self) -> list[Any]:
        return self._downloaded(self.arguments)

    def _downloaded(self, values: Sequence[Any]) -> list[Any]:
        return [self._for_cpu(value) for value in mapped(values, torch.Tensor, self._download)]

    def _for_cpu(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return None if self.op.name == "random_" else _cpu_generator(value)
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def _is_tracked(self, tensor: torch.Tensor) -> bool:
        has_tangent = torch.autograd.forward_ad._current_level >= 0
        return not self.plain or has_tangent or (tensor.requires_grad and torch.is_grad_enabled())

    def _has_sparse_gradient(self) -> bool:
        pairs = self.op.paired(self.arguments)
        return any(each.name.startswith("sparse") and value is True for each, value in pairs)

    def _download(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cpu:
            copy = tensor
        elif not self._is_tracked(tensor):
            copy = copy_to_cpu(tensor)
        elif self.op.name in ("to", "_to_copy"):
            copy = torch.empty_like(tensor, device="cpu").copy_(tensor)
        elif self._has_sparse_gradient():
            copy = _CopyWithAnyGradient.apply(tensor)
        else:
            copy = tensor.cpu()
        self.originals[id(copy)] = tensor
        return copy

    def _upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """Moves a result to the device without the op itself, which may be a part of `to`."""
        if self.op.name in ("to", "_to_copy"):
            return torch.empty_like(tensor, device=self.device).copy_(tensor)
        if self.op.name == "empty_strided":
            length = tensor.untyped_storage().nbytes() // tensor.element_size()
            memory = torch.empty(length, dtype=tensor.dtype, device=self.device)
            return memory.as_strided(tensor.shape, tensor.stride())
        return tensor.to(self.device)

    def _view(self, base: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        geometry = like.shape, like.stride(), like.storage_offset()
        if like.dtype != base.dtype:  # as with `view_as_real`
            unit = max(like.element_size(), base.element_size())
            length = base.untyped_storage().nbytes() // unit * unit // base.element_size()
            return base.as_strided([length], [1], 0).view(like.dtype).as_strided(*geometry)
        if self.op.name != "as_strided" or self._is_tracked(base):
            return base.as_strided(*geometry)
        view = torch.empty(0, dtype=base.dtype, device=base.device)
        return view.set_(base.untyped_storage(), geometry[2], *geometry[:2])

    def _as_views(self) -> Any:
        """Returns the results as views of the first argument, if that is what they are on the CPU."""
        base, returns = self.arguments[0], self.op.returns
        if not (self.plain and returns and returns[0].alias_info) or returns[0].alias_info.is_write:
            return None
        if not has_storage(base) or base.device.type != self.device.type:
            return None
        with torch.no_grad():
            copy = blank_on_cpu(base)  # a view does not depend on values
            result = self.op([copy, *self._downloaded(self.arguments[1:])])
        if result is copy:
            return base
        for view in tensors_in(result):
            may_cast = self.op.name != "view" and not self._is_tracked(base)
            same_kind = (view.dtype == copy.dtype or may_cast) and view.is_conj() == copy.is_conj()
            if not (same_kind and torch._C._is_alias_of(view, copy)):
                return None
        return mapped(result, torch.Tensor, lambda view: self._view(base, view))

    def _write_back(self, copy: torch.Tensor) -> None:
        tensor = self.originals[id(copy)]
        if tensor is copy:
            return
        if torch.Tag.inplace_view in self.op.function.tags and "resize" not in self.op.name:
            if self._is_tracked(tensor):  # its copy has other strides
                copy = copy_to_cpu(tensor.detach())
                self.op([copy, *self.copies[1:]])
            if self.op.name == "as_strided_":
                tensor.set_(
                    tensor.untyped_storage(), copy.storage_offset(), copy.shape, copy.stride()
                )
            else:
                tensor.as_strided_(copy.shape, copy.stride(), copy.storage_offset())
            return
        if tensor.shape != copy.shape:
            tensor.resize_(copy.shape)
            if has_storage(tensor) and tensor.stride() != copy.stride():
                tensor.as_strided_(copy.shape, copy.stride())
        if self.op.name == "copy_" and not self._is_tracked(tensor) and has_storage(tensor):
            _write_as_bytes(tensor, copy)
        else:
            tensor.copy_(copy)

    def _placed(self, place: int, result: Any) -> Any:
        def place_one(tensor: torch.Tensor) -> torch.Tensor:
            original = self.originals.get(id(tensor))
            is_written = any(tensor is copy for _, copy in self._written())
            if original is not None and (is_written or original.device.type == self.device.type):
                return original
            return tensor if self.op.returns_on_cpu(place) else self._upload(tensor)

        return mapped(result, torch.Tensor, place_one)

    def _written(self) -> list[tuple[str, torch.Tensor]]:
        """Returns the copies that the op writes to, each with the name of its parameter."""
        written = (pair for pair in self.op.paired(self.copies) if pair[0].is_written)
        return [(each.name, copy) for each, value in written for copy in tensors_in(value)]

    def results(self) -> list[Any]:
        if (views := self._as_views()) is not None:
            return [views]
        result = self.op(self.copies)
        for name, copy in self._written():
            if name.startswith("running_"):  # autograd must not notice, as with the op
                self.originals[id(copy)].data.copy_(copy.detach())
            else:
                self._write_back(copy)
        count = len(self.op.returns)
        results = [result] if count == 1 else list(result or ())
        return [self._placed(place, each) for place, each in enumerate(results)]


def run_on_cpu(op: Op, arguments: Sequence[Any], plain: bool = True) -> list[Any]:
    """Returns one value for each result in the op's schema. Views stay views, and writes reach the device.

    The call is not `plain` under a transform or a dispatch mode.
    """
    return _Detour(op, arguments, plain).results()
