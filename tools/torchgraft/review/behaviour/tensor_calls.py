"""Makes tensors, moves them and computes with them, and follows which of them are leaves."""

import ast
from dataclasses import replace
from typing import Any

from torchgraft.review.behaviour import devices
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import CPU, UNKNOWN, Device, Generator, Tensor, is_opaque


def has_dims(call: Call) -> bool:
    """Whether the tensor that a factory makes is sure to have a dimension."""
    name, written = call.name, call.node.args
    position = max(0, len(written) - 1) if name == "randint" else 0
    size = call.get(position, "size")
    if is_in_group(name, "takes_data"):
        return isinstance(size, list | tuple)
    if is_in_group(name, "always_has_dims") or (name in ("rand", "randn") and len(written) > 1):
        return True
    items = (item for each in written[position:][:1] for item in getattr(each, "elts", ()))
    is_listed = isinstance(size, list | tuple) and size not in ([], (), [UNKNOWN])
    return is_listed or type(size) is int or any(type(each) is not ast.Starred for each in items)


def _model_of(call: Call) -> Tensor | None:
    """Returns the tensor whose device a factory's result gets, if no device is given."""
    first, takes_data = call.get(0, "input", "data"), is_in_group(call.name, "takes_data")
    if takes_data or call.name.endswith("_like"):
        is_plain = takes_data and not is_opaque(first)
        return first if isinstance(first, Tensor) else None if is_plain else Tensor(None, call.node)
    is_of_tensors = call.name.endswith("_tensor") and call.name != "make_tensor"  # sparse or nested
    if is_of_tensors and is_opaque(first):
        return Tensor(None, call.node)
    return next(iter(call.tensors), None) if is_of_tensors or "out" in call.options else None


def new_tensor(state: State, call: Call, like: Tensor | None = None) -> Tensor:
    """Calls a factory, or a method such as `new_zeros` of the tensor `like`."""
    model = like or _model_of(call)
    device = devices.chosen(state, call, model.device if model else state.default_device)
    generator = call.get(None, "generator")
    own = generator.device.type if isinstance(generator, Generator) and generator.device else ""
    if own and device and own != device.type:
        state.note(EventKind.OTHER_DEVICE, call.node, what="the generator", serves=own.upper())
    dims = model.has_dims if model and not like else has_dims(call)
    return Tensor(device, call.node, dims, is_leaf=call.options.get("requires_grad") is True)


def combine(state: State, operands: list[Any], tensors: list[Tensor], node: ast.AST) -> Tensor:
    """Returns the result of an op that needs one device for the `tensors` among its operands."""
    result = devices.meet(state, tensors, node)
    # A 0-dim CPU tensor goes wherever an unknown operand is.
    is_free = not result.binds_device and any(map(is_opaque, operands))
    return Tensor(None, node) if is_free else result


def note_op(state: State, name: str, node: ast.AST, result: Tensor | None) -> None:
    is_known = result and result.device
    state.trace.ops.setdefault(name, {})[node] = (
        result.is_on_accelerator if result and is_known else None
    )


def call_op(state: State, name: str, tensors: list[Tensor], call: Call) -> Any:
    if "device" in call.options:
        return Tensor(devices.chosen(state, call, None), call.node)
    if not tensors:
        note_op(state, name, call.node, None)
        return UNKNOWN
    name, result = name.removesuffix("_"), tensors[0]
    if is_in_group(name, "needs_one_device"):
        result = combine(state, call.arguments, tensors, call.node)
    elif name != "copy" and any(each.device != result.device for each in tensors):
        result = Tensor(None, call.node)
    if is_in_group(name, "gives_no_tensor"):
        return UNKNOWN
    if not is_in_group(name, "computes_nothing"):
        note_op(state, name, call.node, result)
    return result.derived(tensors[0].has_dims and is_in_group(name, "keeps_dims"))


def _moved(state: State, tensor: Tensor, device: Device | None, node: ast.AST) -> Tensor:
    if device and device == tensor.device:
        return tensor
    if not (tensor.is_leaf and tensor.device == CPU and device):
        return Tensor(device, node, tensor.has_dims)
    state.note_for_flow(EventKind.LOST_LEAF, node)
    return Tensor(device, node, tensor.has_dims, lost_leaf=node)


def call_method(state: State, tensor: Tensor, name: str, call: Call) -> Any:
    device = devices.destination(state, name, call)
    if device is devices.UNMOVED:
        return tensor.derived(tensor.has_dims)
    if device is not ABSENT:
        return _moved(state, tensor, device, call.node)
    if is_in_group(name, "cpu_only") and tensor.is_on_accelerator and not call.options:
        return state.note(EventKind.CPU_ONLY, call.node, origin=tensor.origin)
    if name.startswith("new_"):
        return new_tensor(state, call, tensor)
    if name == "get_device" and tensor.device:
        return -1 if tensor.device == CPU else tensor.device.index
    if name == "retain_grad" and tensor.lost_leaf:
        state.note_for_flow(EventKind.RETAINED_GRAD, tensor.lost_leaf)
    if name == "requires_grad_":
        is_leaf = call.get(0, "requires_grad", default=True) is True and not tensor.lost_leaf
        return replace(tensor, is_leaf=is_leaf)
    return call_op(state, name, [tensor, *call.tensors], call)


def attribute(state: State, tensor: Tensor, name: str, node: ast.AST) -> Any:
    """Returns an attribute of a tensor, or ABSENT for a method."""
    device = tensor.device
    if name == "grad" and tensor.lost_leaf:
        state.note_for_flow(EventKind.LOST_LEAF, tensor.lost_leaf, read=node)
    if is_in_group(name, "tensor_attribute"):
        return tensor.derived(tensor.has_dims)
    if name == "device":
        return device or UNKNOWN
    asked = name.removeprefix("is_")
    if name.startswith("is_") and asked in state.names.vocabulary.device_types:
        is_redirected = tensor.is_on_accelerator and asked != "cpu" and state.names.has(asked)
        return (is_redirected or device.type == asked) if device else UNKNOWN
    return ABSENT
