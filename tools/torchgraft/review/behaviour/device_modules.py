"""Evaluates calls of `torch.accelerator`, and of one device's module, such as `torch.cuda`."""

import re
from typing import Any

from torchgraft.backends.torch_names import ACCELERATOR_NAME, CUDA_ONLY_CALL, LATER_ACCELERATOR_NAME
from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour import devices
from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.known_calls import KNOWN_CALLS, is_in_group
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import UNKNOWN, Device, Imported, Tensor

RANDOM_STATE, SEED = "the state of the random numbers", "the seed"
PROPERTIES = "get_device_properties()"
_NEED_AN_ACCELERATOR = re.compile(r"synchronize|\w*_(index|idx|stream)")


def _select(state: State, call: Call) -> None:
    if not (call.node.args or call.node.keywords):
        state.note(EventKind.WRONG_FORM, call.node, given="nothing", wanted="an index")
    given = call.get(0, "device", "idx")
    device = devices.named_device(state, given)
    if device and device.index is None:
        devices.refuse(state, given, "an index", call.node)
    index = device.index if device else given
    state.current_index = UNKNOWN if state.maybe else devices.index_for_rank(index)


def of_any_accelerator(state: State, name: str, call: Call) -> Any:
    own, built = state.names.machine.accelerator, state.names.machine.built_for
    version = state.names.vocabulary.version[:2]
    is_later = version != (2, 8) and LATER_ACCELERATOR_NAME.fullmatch(name)
    if not (ACCELERATOR_NAME.fullmatch(name) or is_later):
        return state.note(EventKind.NO_SUCH_FUNCTION, call.node, name=f"torch.accelerator.{name}")
    checks = call.get(0, "check_available", default=False)
    if built and name == "current_accelerator" and not checks:
        return Device(built.device_type)
    answers = {
        "is_available": bool(own),
        "device_count": state.names.machine.cards if own else 0,
        "current_accelerator": Device(own.device_type) if own else None,
    }
    if name in answers:
        return answers[name]
    if not own:
        is_needed = _NEED_AN_ACCELERATOR.fullmatch(name)
        return state.note(EventKind.NO_ACCELERATOR, call.node) if is_needed else UNKNOWN
    if name.startswith("set_device_i"):
        _select(state, call)
    elif name == "device_index":  # until the end of its block
        state.current_index = UNKNOWN
    return state.current_index if name.startswith("current_device_i") else UNKNOWN


def _without_the_device(state: State, device_type: str, name: str, call: Call) -> Any:
    if name in ("is_available", "device_count", "is_initialized"):
        return 0 if name == "device_count" else False
    for what, pattern in KNOWN_CALLS["silent_without_the_device"].items():
        if re.fullmatch(pattern, name):
            return devices.note_service(state, device_type, call.node, what)
    if not is_in_group(name, "needs_no_device"):
        state.note(EventKind.ABSENT_DEVICE, call.node, needs=device_type.upper())
    return UNKNOWN


def _of_the_cpu(state: State, name: str, call: Call) -> Any:
    if not is_in_group(name, "in_the_cpus_module"):
        return state.note(EventKind.NO_SUCH_FUNCTION, call.node, name=f"torch.cpu.{name}")
    return {"is_available": True, "device_count": 1}.get(name, UNKNOWN)


def of_one_device(state: State, device_type: str, name: str, call: Call) -> Any:
    """Calls a function of a device's module. `name` is what follows the module's own name."""
    if device_type == "cpu":
        return _of_the_cpu(state, name, call)
    if not state.names.has(device_type):
        return _without_the_device(state, device_type, name, call)
    if device_type != CUDA and CUDA_ONLY_CALL.fullmatch(f"torch.{CUDA}.{name}"):
        return state.note(EventKind.NO_SUCH_FUNCTION, call.node, name=f"torch.{device_type}.{name}")
    if name == "set_device":
        _select(state, call)
    elif name == "device":  # until the end of its block
        state.current_index = UNKNOWN
    if "rng_state" in name:
        state.withdraw(RANDOM_STATE, SEED)
    if name == "get_device_properties" and device_type != CUDA:
        return Imported(f"torch.{device_type}.{PROPERTIES}")
    if name.endswith("Tensor"):
        return Tensor(devices.placed(state, device_type, call.node), call.node)
    answers = {
        "is_available": True,
        "device_count": state.names.machine.cards,
        "current_device": state.current_index,
    }
    return answers.get(name, UNKNOWN)
