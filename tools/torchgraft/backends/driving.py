"""The parts of a profile that say how to start and drive the device."""

import ast
from dataclasses import dataclass, field
from textwrap import dedent
from typing import Annotated

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.records import Parsed, Words


def _python(mode: str, text: str) -> str:
    text = dedent(text).strip()
    try:
        ast.parse(text, mode=mode)
    except (SyntaxError, ValueError) as error:
        kind = "Python expression" if mode == "eval" else "Python code"
        raise ValueError(f"is no {kind}: {getattr(error, 'msg', error)}") from error
    return text


def _statements(texts: tuple[str, ...]) -> str:
    return "\n".join(_python("exec", text) for text in texts)


def _switches(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if "." not in name or not all(map(str.isidentifier, name.split("."))):
            raise TorchgraftError(f"{name!r} is no dotted name, as torch.npu.conv.allow_hf32 is.")
    return names


def _variables(values: dict[str, str | int]) -> dict[str, str]:
    for name, value in values.items():
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise TorchgraftError(f"{name!r} cannot be set in the environment.")
    return {name: str(value) for name, value in values.items()}


_Expression = Annotated[str, Parsed(str, lambda text: text and _python("eval", text))]
_Variables = Annotated[dict[str, str], Parsed(dict[str, str | int], _variables)]


@dataclass(frozen=True)
class Calls:
    """Python for the target interpreter. It sees `torch`, the profile's import, and `start`'s names."""

    start: Annotated[str, Parsed(tuple[str, ...], _statements)] = ""
    wait: _Expression = ""  # in place of the device module's `synchronize()`
    chip_name: _Expression = ""  # in place of its `get_device_name()`
    fallbacks: _Expression = ""  # gives the ops that have run on the CPU
    forget_fallbacks: _Expression = ""
    # Switches that are False while numbers are judged.
    reduced_precision: Annotated[tuple[str, ...], Parsed(Words, _switches)] = ()


@dataclass(frozen=True)
class Variables:
    """The environment of the target interpreter."""

    default: _Variables = field(default_factory=dict)  # unless the user has set them
    always: _Variables = field(default_factory=dict)
    unset: Words = ()
    blocking: _Variables = field(default_factory=dict)  # where an error must come from its own op
