"""Reads the forms in which a device is given, and notes what torch would refuse."""

import ast
import re
from typing import Any

from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import Event, EventKind
from torchgraft.review.behaviour.values import (
    CPU,
    INDEX_TEXT,
    RANK,
    RANK_TEXT,
    UNKNOWN,
    Device,
    Imported,
    Object,
    Tensor,
    Unsure,
    is_opaque,
)

_SPELT = re.compile(rf"([A-Za-z]\w*)((?::(?:\d+|{RANK_TEXT}|{INDEX_TEXT}))*)")
_INDICES = {"": None, RANK_TEXT: RANK, INDEX_TEXT: UNKNOWN}
# Upstream's tests name a plug-in so, but torch.device does not know the word.
_PLACEHOLDER = "privateuse1"
# Words for devices that no tensor and no test has as its type.
_NO_DEVICE_TYPES = ("gpu", "GPU", "accelerator")
OBJECT, INDEXED, TYPE = "a torch.device", "an indexed name", "a device type"
UNMOVED = object()  # where `.to(dtype)` moves to
_DTYPE = re.compile(r"torch\.\w+|float|int|bool")


def is_index(value: Any) -> bool:
    return value is RANK or type(value) is int


def as_source(value: Any) -> str:
    return f'torch.device("{value}")' if isinstance(value, Device) else f'"{value}"'


def refuse(state: State, value: Any, wanted: str, node: ast.AST) -> Unsure:
    """Notes that a callee gets a device in another form than it needs."""
    return state.note(EventKind.WRONG_FORM, node, given=as_source(value), wanted=wanted)


def named_device(state: State, value: Any) -> Device | None:
    """Returns the device that a `torch.device`, or a string of a known type, names."""
    if isinstance(value, Device):
        return value
    match = _SPELT.fullmatch(value) if isinstance(value, str) else None
    if not match or match[1].lower() not in state.names.vocabulary.device_types:
        return None
    index = match[2].rpartition(":")[2]
    return Device(match[1], _INDICES[index] if index in _INDICES else int(index))


def form_of(state: State, value: Any) -> str:
    if isinstance(value, Device):
        return OBJECT
    device = named_device(state, value)
    return "" if not device else TYPE if device.index is None else INDEXED


def parsed(state: State, value: Any, node: ast.AST) -> Device | None:
    """Reads a value as `torch.device` would. Returns None if the device is not known."""
    if is_index(value):
        if not state.names.machine.accelerator:
            state.note(EventKind.NO_ACCELERATOR, node)
            return None
        return Device(state.names.machine.device_type, value)
    device = named_device(state, value)
    is_misspelt = device and (str(value).count(":") > 1 or not device.type.islower())
    if isinstance(value, str) and (is_misspelt or value.partition(":")[0] == _PLACEHOLDER):
        refuse(state, value, "a device", node)
        return None
    return device


def placed(state: State, value: Any, node: ast.AST) -> Device | None:
    """Returns where a tensor lands that is made on, or moved to, that device."""
    names = state.names
    device = value.device if isinstance(value, Tensor) else parsed(state, value, node)
    if not device:
        state.trace.may_use_any_device = True
        return None
    if device.type not in names.vocabulary.accelerators:
        return Device(device.type) if device.type == "cpu" else None
    if not names.has(device.type):
        state.note(EventKind.ABSENT_DEVICE, node, needs=device.type.upper())
        state.trace.may_use_any_device = True
        return None
    state.trace.devices.setdefault(names.machine.device_type, state.caller or node)
    index = state.current_index if device.index is None else device.index
    state.trace.uses_second_card |= type(index) is int and index > 0 and not state.maybe
    return Device(names.machine.device_type, index)


def chosen(state: State, call: Call, default: Device | None) -> Device | None:
    """Returns the device that a call's `device=` chooses, or else the default."""
    given = call.options.get("device", UNKNOWN if call.hides_options else None)
    return default if given is None else placed(state, given, call.node)


def destination(state: State, method: str, call: Call) -> Any:
    """Returns where a method moves its receiver: a device, None if unknown, UNMOVED, or ABSENT."""
    if method == "cpu":
        return CPU
    given = call.get(0, "device", default=None)
    if method in state.names.vocabulary.move_methods:
        index = given.index if isinstance(given, Device) else given
        known = None if index is None else index_for_rank(index)
        return placed(state, Device(method, known), call.node)
    if method not in ("to", "to_empty", "type_as"):
        return ABSENT
    if given is None or (isinstance(given, Imported) and _DTYPE.fullmatch(given.name)):
        return UNMOVED
    written = call.node.args
    is_named_dtype = is_opaque(given) and written and "dtype" in ast.unparse(written[0]).lower()
    return UNMOVED if is_named_dtype else placed(state, given, call.node)


def _is_real(state: State, device_type: str) -> bool:
    return device_type == "cpu" or device_type in state.names.vocabulary.accelerators


def place_of(state: State, value: Any) -> Device | None:
    """Returns the device that a tensor or a module is on, or that a value names."""
    device = value.device if isinstance(value, Tensor | Object) else named_device(state, value)
    return device if device and _is_real(state, device.type) else None


def type_alone(state: State, value: Any, node: ast.AST) -> str | None:
    """Returns the value if it is a bare device type, and notes any other form of device."""
    form = form_of(state, value)
    if form in (OBJECT, INDEXED):
        refuse(state, value, TYPE, node)
    return value if form == TYPE else None


def note_service(state: State, device_type: str | None, node: ast.AST, what: str) -> Unsure:
    """Notes a service that acts on one type of device, if that is not the machine's."""
    if device_type and _is_real(state, device_type) and not state.names.has(device_type):
        state.note(EventKind.OTHER_DEVICE, node, what=what, serves=device_type.upper())
    return UNKNOWN


def _never_equal(state: State, one: Any, other: Any) -> bool:
    """Whether two spellings differ in their form, whichever devices they name."""
    first, second = named_device(state, one), named_device(state, other)
    if not (first and second):
        return False
    if isinstance(one, Device) != isinstance(other, Device):
        return True
    if first.type.lower() == second.type.lower() and first.type != second.type:
        return True
    accelerators = state.names.vocabulary.accelerators
    differ_in_index = (first.index is None) != (second.index is None)
    return differ_in_index and first.type in accelerators and second.type in accelerators


def note_comparison(state: State, one: Any, options: list[Any], node: ast.AST) -> None:
    """Notes a comparison of a device that can be equal to none of the `options`."""
    named = ((each, named_device(state, each)) for each in options)
    own = [each for each, device in named if device and (device.type != "cpu" or len(options) == 1)]
    is_made_up = all(isinstance(each, str) and each in _NO_DEVICE_TYPES for each in options)
    if options and is_made_up and named_device(state, one):
        state.note(EventKind.NEVER_EQUAL, node, one=as_source(one), other=as_source(options[0]))
    elif own and all(_never_equal(state, one, each) for each in own):
        state.note(EventKind.NEVER_EQUAL, node, one=as_source(one), other=as_source(own[-1]))


def note_search(state: State, part: Any, whole: Any, node: ast.AST) -> None:
    """Notes `part in whole`, if `whole` is a device and `part` names it in capitals."""
    device = named_device(state, whole)
    if device and part != part.lower() and part.lower() in (device.type, CUDA):
        state.note(EventKind.NEVER_EQUAL, node, one=as_source(part), other=as_source(whole))


def place_name(device: Device) -> str:
    """Returns "cpu", "device" or such as "device:1", whichever accelerator it is."""
    if device.type == "cpu":
        return "cpu"
    return f"device:{device.index}" if type(device.index) is int else "device"


def meet(state: State, tensors: list[Tensor], node: ast.AST) -> Tensor:
    """Returns the result of an op that needs all these tensors on one device, and notes a clash."""
    bound = [each for each in tensors if each.binds_device]
    first = (bound or tensors)[0]
    for other in bound[1:]:
        assert first.device and other.device
        indices = {first.device.index, other.device.index}
        is_other_card = len(indices) == 2 and all(map(is_index, indices))
        if is_other_card or first.device.type != other.device.type:
            places = f"{place_name(first.device)}, {place_name(other.device)}"
            state.note(EventKind.MIXED, node, one=first.origin, other=other.origin, places=places)
            state.trace.mixes_on_purpose |= bool(state.raises)
            if state.raises == "assertRaises":  # which does not look at the text
                state.trace.events.append(Event(EventKind.MASKED, state.caller or node))
            return Tensor(None, node)
    is_sure = bound or all(each.device == first.device for each in tensors)
    has_dims = any(each.has_dims for each in tensors)
    return first.derived(has_dims) if is_sure else Tensor(None, node, has_dims)


def index_for_rank(value: Any) -> int | Unsure:
    return value if is_index(value) else UNKNOWN
