"""One call of an op, with its inputs copied to the CPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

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

    def returns_on_cpu(self, place: int) -> bool:
        return place in _CPU_RESULTS.get(self.name, ())


def _parameter(argument: Any) -> OpParameter:
    kind = argument.real_type
    if kind.kind() == "OptionalType":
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

    values: torch.Tensor  # on the CPU, with the strides that the tensor had
    on_device: bool
    requires_grad: bool = False
    recipe: str = ""  # an expression that gives the values, in place of a long literal


def leaves(value: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Yields what nested lists and tuples hold, each with the indices that lead to it."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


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


@contextlib.contextmanager
def only_kernels() -> Iterator[None]:
    with torch.no_grad(), torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        yield


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [item for _, item in leaves(value) if isinstance(item, torch.Tensor)]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def main_dtype(dtypes: Iterable[torch.dtype]) -> torch.dtype | None:
    """Returns the first floating-point dtype, or else the first integer one."""
    return max(dtypes, key=lambda each: (is_inexact(each), each != torch.bool), default=None)


def is_plain_array(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout == torch.strided and not tensor.is_quantized)


def has_gaps(tensor: torch.Tensor) -> bool:
    return is_plain_array(tensor) and not tensor.is_contiguous()


def write_values(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Does what `copy_` does, also to an expanded tensor, which takes no writes as a whole."""
    distinct = tuple(slice(0, 1) if step == 0 else slice(None) for step in tensor.stride())
    tensor[distinct].copy_(values[distinct])
    return tensor


def blank_on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a CPU tensor with the same strides and offset, but no values."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    memory = torch.empty(length, dtype=tensor.dtype, device="cpu")
    blank = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    torch._C._set_conj(blank, tensor.is_conj())
    torch._C._set_neg(blank, tensor.is_neg())
    return blank


def copy_to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Copies with the same strides and offset. It asks nothing of the device but one plain copy."""
    if not is_plain_array(tensor):
        return tensor.detach().to("cpu", copy=True)
    copy, size, stride = blank_on_cpu(tensor), tensor.shape, tensor.stride()
    if 0 not in stride and copy.is_contiguous() and not (copy.is_conj() or copy.is_neg()):
        return copy.copy_(tensor)
    return write_values(copy, torch.empty(size, dtype=tensor.dtype, device="cpu").copy_(tensor))


def _operand(tensor: torch.Tensor) -> Operand:
    """Copies the values inside the wrappers of `torch.func`, any of which may want a gradient."""
    functorch, requires_grad = torch._C._functorch, tensor.requires_grad
    on_device, batch_dims = not tensor.is_cpu, []
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            batch_dims.append(functorch.maybe_get_bdim(tensor))
        tensor = functorch.get_unwrapped(tensor)
        requires_grad = requires_grad or tensor.requires_grad
    values = copy_to_cpu(tensor)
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
    def capture(cls, op: Op, arguments: Sequence[Any]) -> Call:
        portable = [_portable(value) for value in as_python(op, arguments)]
        return cls(op, mapped(portable, torch.Tensor, _operand))

    @property
    def operands(self) -> list[Operand]:
        found = (value for _, value in leaves(self.arguments) if isinstance(value, Operand))
        return list(dict.fromkeys(found))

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

    def shown_outputs(self) -> list[int]:
        """Returns the places of the written arguments that the op does not return."""
        return [
            place
            for place, parameter in enumerate(self.op.parameters)
            if parameter.is_written
            and (parameter.name.startswith("running_") or not self.op.returns)
            and self.arguments[place] is not None
        ]

    def outputs(self, result: Any, arguments: Sequence[Any]) -> Any:
        written = [arguments[place] for place in self.shown_outputs()]
        return [result, *written] if written else result

    def run_on_cpu(self) -> Any:
        arguments = []
        for parameter, value in self.op.paired(self.arguments):
            value = mapped(value, Operand, lambda operand: operand.values)
            if parameter.is_written:
                value = mapped(value, torch.Tensor, copy_to_cpu)
            arguments.append(torch.device("cpu") if isinstance(value, TheDevice) else value)
        return self.outputs(self.op(arguments), arguments)
