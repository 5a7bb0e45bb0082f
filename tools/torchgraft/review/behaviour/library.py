"""Evaluates calls of torch and of other imported code, as far as devices go."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torchgraft.backends.accelerator import CPU_COLLECTIVES
from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour import device_modules, devices, layers, tensor_calls
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.device_modules import RANDOM_STATE, SEED
from torchgraft.review.behaviour.known_calls import KNOWN_CALLS, is_in_group
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    CPU,
    RANK,
    UNKNOWN,
    Closure,
    Device,
    Gate,
    Generator,
    Imported,
    Layer,
    Object,
    Only,
    Tensor,
    flattened,
    truth,
)
from torchgraft.source.tensors import names_cpu_constructor, names_factory

_OP = re.compile(r"torch\.(nn\.functional\.|linalg\.|special\.|fft\.)?[a-z]\w+")
_LAYER = re.compile(r"torch\.nn\.(?!\w*Parallel$|Parameter$|Buffer$)[A-Z]\w+")
_VISION_MODEL = re.compile(r"torchvision\.models\.[a-z\d_.]+")
# Where else than in `torch` the module of a device may be.
_DEVICE_MODULE = re.compile(r"^torch_\w+\.|^torch\.backends\.(?=mps)")
_FOR_A_TYPE = KNOWN_CALLS["takes_a_type_alone"]


def _device(state: State, call: Call) -> Any:
    given, index = call.get(0, "type", "device"), call.get(1, "index", default=None)
    device = devices.parsed(state, given, call.node)
    if device and index is not None and (device.index is not None or isinstance(given, Device)):
        return devices.refuse(state, given, devices.TYPE, call.node)
    if given is None:
        return state.note(EventKind.NO_ACCELERATOR, call.node)
    if not device:
        return UNKNOWN
    return device if index is None else Device(device.type, devices.index_for_rank(index))


def _device_module(state: State, call: Call) -> Any:
    given = call.get(0, "device", default=None)
    device = devices.named_device(
        state, state.names.machine.device_type if given is None else given
    )
    return Imported(f"torch.{device.type}") if device else UNKNOWN


def _generator(state: State, call: Call) -> Any:
    return Generator(devices.placed(state, call.get(0, "device", default="cpu"), call.node))


def _default_backend(state: State, call: Call) -> Any:
    device = devices.named_device(state, call.get(0, "device"))
    own = state.names.vocabulary.accelerators.get(device.type) if device else None
    return (own.collectives or UNKNOWN) if own else CPU_COLLECTIVES if device else UNKNOWN


def _process_group(state: State, call: Call) -> Any:
    backend = call.get(0, "backend")
    for each in state.names.vocabulary.accelerators.values():
        if backend == each.collectives and not state.names.has(each.device_type):
            state.note(EventKind.ABSENT_DEVICE, call.node, needs=backend.upper())
    state.has_ranks = call.get(4, "rank") is RANK and call.get(3, "world_size") != 1
    if "device_id" in call.options:
        state.current_index = UNKNOWN
    return UNKNOWN


def _profile(state: State, call: Call) -> Any:
    given = call.get(None, "activities", default=())
    listed = [getattr(each, "last", "?") for each in flattened([given])]
    if set(listed) - {"CPU"} == {CUDA.upper()} or call.get(None, "use_cuda") is True:
        devices.note_service(state, CUDA, call.node, "the profiler")
    if isinstance(named := call.get(None, "use_device"), str):
        devices.note_service(
            state, devices.type_alone(state, named, call.node), call.node, "the profiler"
        )
    return UNKNOWN


def _default_device(state: State, call: Call) -> Any:
    given = call.get(0, "device")
    is_sure = isinstance(given, str | Device) and not state.maybe
    state.default_device = devices.placed(state, given, call.node) if is_sure else None
    state.trace.may_use_any_device |= not is_sure
    return UNKNOWN


def _seed(state: State, call: Call) -> Any:
    """Calls `torch.manual_seed`. It seeds every device, so the test needs no saved state."""
    state.withdraw(RANDOM_STATE, SEED)
    return UNKNOWN


def _random_state(state: State, call: Call) -> Any:
    return devices.note_service(state, "cpu", call.node, RANDOM_STATE)


def _cuda_switch(state: State, call: Call) -> Any:
    if not state.names.has(CUDA):
        state.note(EventKind.CUDA_SWITCH, call.node)
    return UNKNOWN


def _all_device_types(state: State, call: Call) -> Any:
    is_sure = not state.names.has_vendors_helpers
    return (["cpu", CUDA] if state.names.is_cuda else ["cpu"]) if is_sure else UNKNOWN


def _plugin_name(state: State, call: Call) -> Any:
    own = state.names.machine.accelerator
    return own.device_type if own and own.package else "privateuseone"


def _skip_if(state: State, call: Call) -> Any:
    holds = truth(call.get(0, "condition", default=UNKNOWN))
    is_reversed = call.name == "skipUnless"
    return Gate(UNKNOWN if holds is None else holds != is_reversed, call.node)


def _partial(state: State, call: Call) -> Any:
    """Calls `functools.partial`. A skip that has its condition is a gate already."""
    name = getattr(call.get(0), "last", "")
    holds = truth(call.get(1, default=UNKNOWN))
    skips = UNKNOWN if holds is None else holds != (name == "skipUnless")
    return Gate(skips, call.node) if name in ("skipIf", "skipUnless") else ABSENT


def _only_on(state: State, call: Call) -> Any:
    given = call.get(0, "device_type")
    listed = flattened([given])
    is_known = all(isinstance(each, str) for each in listed)
    return Only(tuple(map(state.names.plain_type, listed))) if is_known else UNKNOWN


def _needs_cards(state: State, call: Call) -> Any:
    count = call.get(0)
    if type(count) is int and count > state.names.machine.cards:
        return Gate(True, call.node)
    is_for_any_device = call.name == "deviceCountAtLeast"
    return (
        Gate(False, call.node)
        if is_for_any_device
        else state.names.decorator(call.name, call.node) or UNKNOWN
    )


def _large_tensor_test(state: State, call: Call) -> Any:
    device = devices.named_device(state, call.get(1, "device"))
    lacks_it = device and device.type != "cpu" and not state.names.has(device.type)
    return Gate(bool(lacks_it), call.node)


def _to_numpy(state: State, call: Call) -> Any:
    tensor = call.get(0)
    if isinstance(tensor, Tensor) and tensor.is_on_accelerator:
        state.note_wrong_type(EventKind.CPU_ONLY, call.node, origin=tensor.origin)
    return UNKNOWN


def _with_cpu_argument(position: int, name: str) -> Callable[[State, Call], Any]:
    """Returns what evaluates a function, one of whose arguments must be on the CPU."""

    def evaluate(state: State, call: Call) -> Any:
        tensor = call.get(position, name)
        if isinstance(tensor, Tensor) and tensor.is_on_accelerator:
            state.note(EventKind.CPU_ONLY, call.node, origin=tensor.origin)
        return UNKNOWN

    return evaluate


def _as_state(state: State, call: Call) -> Any:
    if not isinstance(tensor := call.get(0, "data"), Tensor):
        return UNKNOWN
    return replace(tensor, is_state=True, is_leaf=call.name == "Parameter", lost_leaf=None)


def _deep_copy(state: State, call: Call) -> Any:
    given = call.get(0)
    if isinstance(given, Object):
        return layers.deep_copy(given)
    is_of_tensors = isinstance(given, list | tuple) and all(isinstance(e, Tensor) for e in given)
    return given[:] if is_of_tensors else given if isinstance(given, Tensor) else UNKNOWN


_BY_FULL_NAME: dict[str, Callable[[State, Call], Any]] = {
    "functools.partial": _partial,
    "torch.device": _device,
    **dict.fromkeys(("numpy.array", "numpy.asarray"), _to_numpy),
    "torch.Generator": _generator,
    "torch.manual_seed": _seed,
    "torch.get_rng_state": _random_state,
    "torch.backends.cudnn.flags": _cuda_switch,
    "torch.backends.cuda.sdp_kernel": _cuda_switch,
}
_BY_LAST_NAME: dict[str, Callable[[State, Call], Any]] = {
    "get_device_module": _device_module,
    "get_default_backend_for_device": _default_backend,
    "init_process_group": _process_group,
    "get_all_device_types": _all_device_types,
    "get_rank": lambda state, call: RANK,
    "profile": _profile,
    "set_default_device": _default_device,
    "set_default_tensor_type": _default_device,
    "_get_privateuse1_backend_name": _plugin_name,
    "skip": lambda state, call: Gate(True, call.node),
    **dict.fromkeys(("skipIf", "skipUnless", "skipif", "skip_but_pass_in_sandcastle_if"), _skip_if),
    "tf32_off": _cuda_switch,
    **dict.fromkeys(("Parameter", "Buffer"), _as_state),
    "deepcopy": _deep_copy,
    "pack_padded_sequence": _with_cpu_argument(1, "lengths"),
    "set_rng_state": _with_cpu_argument(0, "new_state"),
    **dict.fromkeys(("deviceCountAtLeast", "skip_if_lt_x_gpu"), _needs_cards),
    "onlyOn": _only_on,
    "largeTensorTest": _large_tensor_test,
}


def _for_a_type(state: State, name: str, call: Call) -> Any:
    known = _FOR_A_TYPE[name]
    given = call.get(known.get("position"), "device_type", "device", default=known.get("default"))
    device_type = devices.type_alone(state, given, call.node)
    # Autocast for the CPU is a subject of its own.
    is_off = call.get(None, "enabled") is False or call.get(0, "devices") == []
    if device_type != "cpu" and not is_off:
        devices.note_service(state, device_type, call.node, known["what"])
    return UNKNOWN


def _collective(state: State, call: Call) -> Any:
    for tensor in call.tensors[:1] if state.has_ranks else ():
        if tensor.device and tensor.device.type != "cpu" and type(tensor.device.index) is int:
            state.note(EventKind.SHARED_DEVICE, tensor.origin, card=tensor.device)
    return UNKNOWN


def _tensor_or_module(state: State, callee: Imported, call: Call) -> Any:
    name, last = callee.name, callee.last
    is_like = name.startswith("torch.") and last.endswith("_like")
    if names_factory(name) or is_like or last == "make_tensor":
        return tensor_calls.new_tensor(state, call)
    if names_cpu_constructor(name):
        return Tensor(CPU, call.node, tensor_calls.has_dims(call))
    if is_in_group(last, "wraps"):
        return call.get(0) if isinstance(call.get(0), Closure | Object) else ABSENT
    if _LAYER.fullmatch(name):
        return layers.new_layer(state, last, call)
    if _VISION_MODEL.fullmatch(name):
        return Layer(call.node, state.default_device, has_weights=True, name=last)
    return tensor_calls.call_op(state, last, call.tensors, call) if _OP.fullmatch(name) else ABSENT


def _of_a_device(state: State, name: str, call: Call) -> Any:
    top, device_type, rest, *_ = *_DEVICE_MODULE.sub("torch.", name).split(".", 2), "", ""
    if (top, device_type) == ("torch", "accelerator"):
        return device_modules.of_any_accelerator(state, rest, call)
    if top == "torch" and rest and device_type in state.names.vocabulary.device_types:
        return device_modules.of_one_device(state, device_type, rest, call)
    return _BY_FULL_NAME[name](state, call) if name in _BY_FULL_NAME else ABSENT


def call_imported(state: State, callee: Imported, call: Call) -> Any:
    """Calls an imported function or class. Returns ABSENT if nothing is known of it."""
    name = callee.last
    if (result := _of_a_device(state, callee.name, call)) is not ABSENT:
        return result
    if name in _BY_LAST_NAME:
        return _BY_LAST_NAME[name](state, call)
    if name in _FOR_A_TYPE:
        return _for_a_type(state, name, call)
    if callee.name.startswith("torch.distributed.") and is_in_group(name, "collective"):
        return _collective(state, call)
    if (made := _tensor_or_module(state, callee, call)) is not ABSENT and made is not UNKNOWN:
        return made
    if (answer := state.names.feature(name)) is not None:
        return answer
    if gate := state.names.decorator(name, call.node, truth(call.get(0, default=True))):
        return gate
    return made
