"""Makes, moves and runs modules of `torch.nn`, which the code calls layers to tell them from files."""

import ast
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any

from torchgraft.review.behaviour import devices
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.tensor_calls import note_op
from torchgraft.review.behaviour.values import UNKNOWN, Device, Layer, Object, Tensor, flattened


def _with_submodules(module: Object) -> list[Object]:
    found = [module]
    for each in found:
        found += [v for v in each.attributes.values() if isinstance(v, Object) and v not in found]
    return found


def holds_state(module: Object) -> bool:
    """Whether it has weights on its own device. They may have been made on another one."""
    parts = [each for each in _with_submodules(module) if each.device == module.device]
    tensors = (v for each in parts for v in each.attributes.values() if isinstance(v, Tensor))
    return any(each.has_weights for each in parts) or any(
        each.is_state and each.device == module.device for each in tensors
    )


def _move(state: State, module: Object, device: Device | None, origin: ast.AST) -> None:
    """Moves submodules, parameters and buffers. A plain tensor attribute stays where it is."""
    for each in _with_submodules(module):
        each.origin = origin
        state.change(vars(each), "device", device, unknown=None)
        for name, value in each.attributes.items():
            if isinstance(value, Tensor) and value.is_state:
                state.change(each.attributes, name, replace(value, device=device, origin=origin))


def forget_devices(state: State, values: Iterable[Any], node: ast.AST) -> None:
    """Forgets where the modules among these are, as code that is not followed may change them."""
    for value in flattened(values):
        if isinstance(value, Object) and value.is_module:
            _move(state, value, None, node)
            others = [n for n, v in value.attributes.items() if not isinstance(v, Tensor | Object)]
            value.attributes |= dict.fromkeys(others, UNKNOWN)


def set_attribute(state: State, module: Object, name: str, value: Any) -> None:
    earlier = module.attributes.get(name)
    if isinstance(earlier, Tensor) and earlier.is_state and isinstance(value, Tensor):
        value = replace(value, is_state=True)
    state.change(module.attributes, name, value)
    if name in ("weight", "bias") and module.has_weights:
        module.device = None


def deep_copy(module: Object) -> Object:
    copies = {each: copy(each) for each in _with_submodules(module)}
    for each in copies.values():
        each.attributes = {
            name: copies[value] if isinstance(value, Object) else value
            for name, value in each.attributes.items()
        }
    return copies[module]


def new_layer(state: State, name: str, call: Call) -> Layer:
    """Makes one of torch's own modules. A `Sequential` takes its input where its first weights are."""
    device = devices.chosen(state, call, state.default_device)
    has_weights = is_in_group(name, "has_weights") and not any("affine" in k for k in call.options)
    inner = [each for each in flattened(call.arguments) if isinstance(each, Object)]
    first = next((each for each in inner if each.has_weights or not isinstance(each, Layer)), None)
    if name == "Sequential" and first:
        device, has_weights = first.device, first.has_weights
    attributes = {str(number): each for number, each in enumerate(inner)}
    return Layer(call.node, device, attributes, has_weights, name=name)


def call_method(state: State, module: Object, name: str, call: Call) -> Any:
    """Calls a method that every module has. Returns ABSENT for any other."""
    if (device := devices.destination(state, name, call)) is not ABSENT:
        if device is not devices.UNMOVED:
            _move(state, module, device, call.node)
        return module
    if name in ("register_buffer", "register_parameter") and isinstance(key := call.get(0), str):
        tensor = call.get(1)
        own = replace(tensor, is_state=True) if isinstance(tensor, Tensor) else UNKNOWN
        state.change(module.attributes, key, own)
    elif is_in_group(name, "may_move_its_module"):
        _move(state, module, None, call.node)
    return module if is_in_group(name, "returns_its_module") else ABSENT


def run_layer(state: State, layer: Layer, call: Call) -> Any:
    inputs = call.tensors[:1]
    if not layer.has_weights:
        is_plain = inputs and not layer.attributes and layer.name != "Sequential"
        return inputs[0].derived() if is_plain else UNKNOWN
    operands = [Tensor(layer.device, layer.origin), *call.tensors]
    output = devices.meet(state, [each.derived(has_dims=True) for each in operands], call.node)
    note_op(state, layer.name, call.node, output)
    return (output, UNKNOWN) if is_in_group(layer.name, "gives_a_tuple") else output
