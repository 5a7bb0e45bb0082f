"""Looks at what a call that is not followed gets: a script, a dispatch key, or two devices."""

import re
from typing import Any

from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour import devices, layers
from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import CPU, UNKNOWN, Object, Tensor, flattened, tensors_in
from torchgraft.source.syntax import dotted

_NEEDS_CUDA = re.compile(r"""device=["']cuda|\.cuda\(|torch\.cuda\.(?!is_|device_count)\w+\(""")
_INDEXED_MODULE = re.compile(r"torch\.([a-z]+:\d+)")
_KERNEL = "the kernel that it registers"


def _note_script(state: State, script: str, call: Call) -> None:
    if indexed := _INDEXED_MODULE.search(script):
        state.note(EventKind.WRONG_FORM, call.node, given=f'"{indexed[1]}"', wanted=devices.TYPE)
    elif _NEEDS_CUDA.search(script) and "available" not in script and not state.names.is_cuda:
        state.note(EventKind.ABSENT_DEVICE, call.node, needs=CUDA.upper())


def _note_keys(state: State, texts: list[str], call: Call) -> None:
    keys = {text.lower() for text in texts if text.isalnum()}
    own = state.names.machine.device_type
    is_for_all = any(state.names.plain_type(k) == own or k.startswith("composite") for k in keys)
    if is_for_all or call.get(2, "dispatch_key", "device_types") is UNKNOWN:
        state.withdraw(_KERNEL)
    elif CUDA in keys:
        devices.note_service(state, CUDA, call.node, _KERNEL)


def note_two_devices(state: State, receiver: Any, call: Call) -> None:
    """Notes a call that gets values from the CPU and from a device. It most likely joins them."""
    is_known = is_in_group(call.name, "may_mix_devices", "needs_one_device")
    if is_known or "check_device" in call.options:
        return
    values = [receiver, *call.values]
    placed: list[Tensor | Object] = [each for each in tensors_in(values) if each.binds_device]
    modules = (each for each in values if isinstance(each, Object) and each.is_module)
    # A method of the test case may put a module where its inputs are.
    if getattr(receiver, "is_module", False) or dotted(call.node.func) != f"self.{call.name}":
        placed += [each for each in modules if each.device and layers.holds_state(each)]
    origins = {each.device == CPU: each.origin for each in placed}
    if len(origins) == 2:
        state.note(EventKind.TOGETHER, call.node, one=origins[True], other=origins[False])


def note(state: State, name: str, call: Call) -> None:
    """Notes a script that the call runs, or the devices of a kernel that it registers."""
    if not is_in_group(name, "registers_a_kernel", "runs_a_script"):
        return
    texts = [each for each in flattened(call.values) if isinstance(each, str)]
    if is_in_group(name, "registers_a_kernel"):
        _note_keys(state, texts, call)
    else:
        for text in texts:
            _note_script(state, text, call)
