"""Describes a call in one line, for messages."""

from typing import Any

from .calls import Call, Operand, dtype_name
from .judge.inputs import is_dense
from .varying import layouts


def argument_in_words(value: Any) -> str:
    if isinstance(value, Operand):
        tensor = value.values
        strides = (
            f" with strides {tensor.stride()}"
            if is_dense(tensor) and layouts.layout_of(tensor)
            else ""
        )
        offset = (
            f" at offset {tensor.storage_offset()}"
            if is_dense(tensor) and tensor.storage_offset()
            else ""
        )
        place = "" if value.on_device else " on the CPU"
        return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}{strides}{offset}{place}"
    return (
        f"[{', '.join(map(argument_in_words, value))}]"
        if isinstance(value, list | tuple)
        else repr(value)
    )


def call_in_words(call: Call) -> str:
    """Returns the call's arguments, without the values of its tensors and without its defaults."""
    pairs = call.op.paired(call.arguments)
    given = (pair for pair in pairs if not (pair[0].has_default and pair[1] == pair[0].default))
    words = ", ".join(f"{each.name}={argument_in_words(value)}" for each, value in given)
    return f"{'.'.join(filter(None, (call.op.name, call.op.overload)))}({words})"[:300]
