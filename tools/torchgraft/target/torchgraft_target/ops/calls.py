"""One call of an op, with its inputs copied to the CPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .judge.inputs import is_dense, is_inexact, items_in, leaves, tensors_in
from .memory import Download, only_kernels, write_values

__all__ = ["is_inexact", "leaves", "only_kernels", "tensors_in", "write_values"]
is_plain_array = is_dense

# In the order of their C++ enums. The dispatcher passes them as numbers.
_LAYOUTS = "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged"
_MEMORY_FORMATS = "contiguous_format preserve_format channels_last channels_last_3d"
_FROM_NUMBER: dict[str, Callable[[int], Any]] = {
    "ScalarTypeType": lambda number: torch.ops.aten.empty([0], dtype=number, device="cpu").dtype,
    "LayoutType": lambda number: getattr(torch, _LAYOUTS.split()[number]),
    "MemoryFormatType": lambda number: getattr(torch, _MEMORY_FORMATS.split()[number]),
}
# These return a CPU tensor on every device, at these places among their results.
_CPU_RESULTS = {
    "_pack_padded_sequence": (1,),
    "_pad_packed_sequence": (1,),
    "_shape_as_tensor": (0,),
    "_dim_arange": (0,),
    "pin_memory": (0,),
    "_pin_memory": (0,),
}
# Their result is on the device of the argument at this place, wherever the other one is.
_DEVICE_LEADERS = {"to": 1, "type_as": 1} | dict.fromkeys(
    ("copy", "copy_", "expand_as", "reshape_as", "resize_as", "resize_as_", "view_as"), 0
)


def qualified(op: str) -> str:
    return op if "::" in op else f"aten::{op}"


def is_torchs(op: str) -> bool:
    """Returns whether it is one of torch's ops of arithmetic. Any other op may do anything."""
    return qualified(op).startswith(("aten::", "prims::"))


class TheDevice:
    """Stands for the device in a call's arguments."""


@dataclass(frozen=True)
class OpParameter:
    name: str
    type_kind: str  # torch's name for it, with any `Optional` removed
    is_written: bool
    is_keyword: bool
    has_default: bool
    default: Any
    takes_none: bool = True


@dataclass(frozen=True)
class Op:
    name: str  # as `add`. An op from outside ATen keeps its namespace.
    overload: str
    function: Any
    parameters: tuple[OpParameter, ...]

    @property
    def returns(self) -> list[Any]:
        return list(self.function._schema.returns)

    def paired(self, arguments: Sequence[Any]) -> list[tuple[OpParameter, Any]]:
        return list(zip(self.parameters, arguments, strict=True))

    def __call__(self, arguments: Sequence[Any]) -> Any:
        pairs = self.paired(arguments)
        positional = [value for parameter, value in pairs if not parameter.is_keyword]
        keywords = {parameter.name: value for parameter, value in pairs if parameter.is_keyword}
        return self.function(*positional, **keywords)

    def argument(self, name: str, arguments: Sequence[Any]) -> Any:
        return next((value for each, value in self.paired(arguments) if each.name == name), None)

    def inputs(self, arguments: Sequence[Any]) -> list[Any]:
        """Returns the arguments without those that are only outputs, as `out=` is."""
        pairs = self.paired(arguments)
        return [value for each, value in pairs if not (each.is_keyword and each.is_written)]

    @property
    def gives_views(self) -> bool:
        return any(each.alias_info and not each.alias_info.is_write for each in self.returns)

    @property
    def is_composite(self) -> bool:
        """Whether torch has a recipe of other ops for it, from which its gradient follows."""
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        return bool(self.function.has_kernel_for_dispatch_key(key))

    def has_kernel_for(self, device: str, layer: str = "") -> bool:
        """Returns whether that backend has a kernel for it, in that layer of the dispatcher."""
        key = layer + torch._C._dispatch_key_for_device(device)
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(self.function.name(), key))

    def is_replaced_by(self, device: str) -> bool:
        """Returns whether that backend has a kernel in place of torch's recipe of other ops."""
        has_own = self.has_kernel_for(device) or self.has_kernel_for(device, "Autograd")
        return self.is_composite and has_own

    def __reduce__(self) -> tuple[Any, ...]:
        return find_op, (qualified(self.name), self.overload)

    def returns_on_cpu(self, place: int) -> bool:
        return place in _CPU_RESULTS.get(self.name, ())


def _parameter(argument: Any) -> OpParameter:
    kind = argument.real_type
    if takes_none := kind.kind() == "OptionalType":
        kind = kind.getElementType()
    # Batch norm updates its running statistics without saying so in its schema.
    declared = bool(argument.alias_info and argument.alias_info.is_write)
    return OpParameter(
        name=argument.name,
        type_kind=kind.kind(),
        is_written=declared or argument.name.startswith("running_"),
        is_keyword=argument.kwarg_only,
        has_default=argument.has_default_value(),
        default=argument.default_value,
        takes_none=takes_none,
    )


@functools.cache
def find_op(full_name: str, overload: str) -> Op:
    name, overload = full_name.removeprefix("aten::"), overload or "default"
    namespace, _, short_name = full_name.rpartition("::")
    function = getattr(getattr(getattr(torch.ops, namespace or "aten"), short_name), overload)
    return Op(name, overload, function, tuple(map(_parameter, function._schema.arguments)))


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor among a call's arguments."""

    values: torch.Tensor  # on the CPU, with the strides and the memory around it that it had
    on_device: bool
    requires_grad: bool = False
    recipe: str = ""  # an expression that gives that memory, in place of a long literal


def mapped(
    value: Any, kind: type, change: Callable[[Any], Any], changed: dict[int, Any] | None = None
) -> Any:
    """Returns `value` with each instance of `kind` changed. One that occurs twice is changed once."""
    changed = {} if changed is None else changed
    if isinstance(value, list | tuple):
        return [mapped(each, kind, change, changed) for each in value]
    if not isinstance(value, kind):
        return value
    if id(value) not in changed:
        changed[id(value)] = change(value)
    return changed[id(value)]


@contextlib.contextmanager
def random_draws() -> Iterator[list[bool]]:
    """Afterwards the list says whether the CPU drew random numbers. Its generator is put back."""
    state, drew = torch.get_rng_state(), [False]
    try:
        yield drew
    finally:
        drew[0] = not torch.equal(state, torch.get_rng_state())
        torch.set_rng_state(state)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def main_dtype(dtypes: Iterable[torch.dtype]) -> torch.dtype | None:
    """Returns the first floating-point dtype, or else the first integer one."""
    return max(dtypes, key=lambda each: (is_inexact(each), each != torch.bool), default=None)


def has_gaps(tensor: torch.Tensor) -> bool:
    return is_plain_array(tensor) and not tensor.is_contiguous()


def _operand(tensor: torch.Tensor, download: Download) -> Operand:
    """Copies the values inside the wrappers of `torch.func`, any of which may want a gradient."""
    functorch, requires_grad = torch._C._functorch, tensor.requires_grad
    on_device, batch_dims = not tensor.is_cpu, []
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            batch_dims.append(functorch.maybe_get_bdim(tensor))
        tensor = functorch.get_unwrapped(tensor)
        requires_grad = requires_grad or tensor.requires_grad
    values = download.copy(tensor)
    for dim in reversed(batch_dims):
        values = values.select(dim, 0)
    return Operand(values, on_device, requires_grad)


def as_python(op: Op, arguments: Sequence[Any]) -> list[Any]:
    """Returns what the dispatcher passed, as Python would pass it."""
    converted = []
    for parameter, value in op.paired(arguments):
        if parameter.type_kind in _FROM_NUMBER and isinstance(value, int):
            value = _FROM_NUMBER[parameter.type_kind](value)
        elif parameter.type_kind == "TensorType" and isinstance(value, int | float | complex):
            value = _number_for_tensor(op, value, arguments)
        converted.append(value)
    return converted


def _number_for_tensor(op: Op, number: complex, arguments: Sequence[Any]) -> Any:
    if torch._C._should_allow_numbers_as_tensors(op.name):
        return number
    other = next((each for each in arguments if isinstance(each, torch.Tensor)), None)
    dtype = None
    if other is not None:
        dtype = torch.result_type(torch.empty(1, dtype=other.dtype, device="cpu"), number)
    return torch.tensor(
        number, device="cpu", dtype=torch.float64 if dtype == torch.float64 else None
    ).to(dtype)


def _portable(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type != "cpu":
        return TheDevice()
    return None if isinstance(value, torch.Generator) else value


@dataclass(frozen=True)
class Call:
    op: Op
    arguments: list[Any]  # one for each parameter, with an `Operand` for each tensor

    @classmethod
    def capture(cls, op: Op, arguments: Sequence[Any], download: Download | None = None) -> Call:
        portable = [_portable(value) for value in as_python(op, arguments)]
        copy = functools.partial(_operand, download=download or Download())
        return cls(op, mapped(portable, torch.Tensor, copy))

    @property
    def operands(self) -> list[Operand]:
        return list(dict.fromkeys(items_in(self.arguments, Operand)))

    def argument(self, name: str) -> Any:
        return self.op.argument(name, self.arguments)

    def changed(self, change: Callable[[Operand], Operand]) -> Call:
        return replace(self, arguments=mapped(self.arguments, Operand, change))

    def replacing(self, old: Operand, new: Operand) -> Call:
        return self.changed(lambda each: new if each is old else each)

    @property
    def dtype(self) -> torch.dtype | None:
        """Returns the main dtype of its inputs on the device."""
        inputs = Call(self.op, self.op.inputs(self.arguments)).operands
        return main_dtype(each.values.dtype for each in inputs if each.on_device)

    def gives_device_tensor(self, path: tuple[int, ...]) -> bool:
        """Returns whether the result at that place belongs on the device."""
        if self.op.returns_on_cpu(path[0] if path else 0):
            return False
        if (device := self.argument("device")) is not None:
            return isinstance(device, TheDevice)
        leader = _DEVICE_LEADERS.get(self.op.name)
        if leader is not None and isinstance(operand := self.arguments[leader], Operand):
            return operand.on_device
        return True

    def run_on_cpu(self) -> tuple[Any, list[Any]]:
        """Returns the op's result, and its arguments after the call. The operands stay as they are."""
        download = Download()
        arguments = [
            torch.device("cpu") if isinstance(value, TheDevice) else value
            for value in mapped(self.arguments, Operand, lambda each: download.copy(each.values))
        ]
        return self.op(arguments), arguments

    def written(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        return tensors_in([value for each, value in self.op.paired(arguments) if each.is_written])
