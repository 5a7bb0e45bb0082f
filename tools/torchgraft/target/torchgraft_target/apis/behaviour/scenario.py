"""A call of an API, as source."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from ...encoding import Message
from .names import STANDARD

PLAIN_FRAME = "result = CALL"
HOOK_LOG = "calls"  # the list in which a hook notes that it was called
_RESERVED = {"self", "result", "torch", "device_type", *STANDARD, *dir(builtins)}


@dataclass(frozen=True)
class Value(Message):
    """An expression, and the statements that it needs before it."""

    text: str
    setup: tuple[str, ...] = ()
    label: str = ""  # for the name of a test, as in "transposed"
    is_doubtful: bool = False  # that an API takes it does not show that it is meant to

    def __post_init__(self) -> None:
        object.__setattr__(self, "setup", tuple(self.setup))  # a message comes back with a list

    @property
    def words(self) -> str:
        plain = self.text.replace("-", " negative ").removeprefix("torch.")
        empty = {"()": "empty", "[]": "empty", "{}": "empty", "''": "empty"}
        found = re.findall(r"[a-z0-9]+", (self.label or empty.get(plain, plain)).lower())
        return "_".join(found if self.label or len(found) <= 3 else ["other"])


def merged(*setups: Iterable[str]) -> tuple[str, ...]:
    """Joins set-ups. Values that are made by the same statement share it."""
    return tuple(dict.fromkeys(line for setup in setups for line in setup))


def combined(form: str, values: Iterable[Value], label: str = "") -> Value:
    """Makes one value of several. `form` has `{}` where their list goes."""
    values = list(values)
    text = form.replace("{}", ", ".join(each.text for each in values), 1)
    return Value(text, merged(*(each.setup for each in values)), label)


def bound_names(setup: Iterable[str]) -> list[str]:
    found = (re.match(r"(?:def |class )(\w+)|(\w+) = ", line) for line in setup)
    return [match[1] or match[2] for match in found if match]


@cache
def is_simple(text: str) -> bool:
    """Returns whether it reads well inside a call, and no call can change it."""
    node = ast.parse(text, mode="eval").body
    parts = list(ast.walk(node))
    is_mutable = isinstance(node, ast.List | ast.Dict | ast.Set)
    is_short = len(text) < 40 and not any(isinstance(each, ast.Call) for each in parts)
    return isinstance(node, ast.Lambda) or (is_short and not is_mutable)


def named(value: Value, name: str, taken: Iterable[str] = ()) -> Value:
    """Returns the same value in a variable, so that a test can look at it after the call."""
    if value.text.isidentifier():
        return value
    name, used = name.strip("_*").lower() or "value", {*taken, *bound_names(value.setup)}
    name = {"input": "tensor" if "torch." in value.text else "value"}.get(name, name)
    options = (name, f"{name}_arg", *(f"{name}_{n}" for n in range(2, 99)))
    free = next(n for n in options if n not in used | _RESERVED and not keyword.iskeyword(n))
    return Value(free, (*value.setup, f"{free} = {value.text}"), value.label)


@dataclass(frozen=True)
class Scenario:
    callee: str  # with `{}` for the receiver
    receiver: Value | None = None
    # By parameter. A key that ends in "=" is passed by name.
    arguments: Mapping[str, Value] = field(default_factory=dict)
    before: tuple[str, ...] = ()  # statements that follow the making of the arguments
    frame: str = PLAIN_FRAME  # the statements around the call, which bind `result`
    topic: str = ""  # what sets it apart, for the name of its test
    is_call: bool = True  # and not an attribute that is read
    origin: str = "signature"
    is_sequel: bool = False  # it calls something else, to see what the API did before

    def written(self) -> tuple[list[str], str]:
        """Returns its set-up, and the expression that uses the API."""
        given = [*filter(None, [self.receiver]), *self.arguments.values()]
        setup = list(merged(*(each.setup for each in given)))
        texts = []
        for key, value in sorted(self.arguments.items(), key=lambda each: each[0].endswith("=")):
            if not is_simple(value.text):
                taken = bound_names([*setup, *self.before])
                value = named(value, key.rstrip("="), taken)
                setup = list(merged(setup, value.setup))
            texts.append(f"{key}{value.text}" if key.endswith("=") else value.text)
        callee = self.callee.replace("{}", self.receiver.text) if self.receiver else self.callee
        call = f"{callee}({', '.join(texts)})" if self.is_call else callee
        steps = (line.replace("CALL", call) for line in self.before if line not in setup)
        return [*setup, *steps], call

    def after(self, step: Scenario, topic: str) -> Scenario:
        """Returns the scenario with another call before it."""
        lines, call = step.written()
        return replace(self, before=(*self.before, *lines, call), topic=topic)

    @cached_property
    def source(self) -> str:
        setup, call = self.written()
        return "\n".join([*setup, self.frame.replace("CALL", call)])

    @property
    def is_doubtful(self) -> bool:
        return any(each.is_doubtful for each in self.arguments.values())

    def with_argument(self, key: str, value: Value) -> Scenario:
        name = key.rstrip("=").strip("_")
        is_plain = re.fullmatch(r"arg\d*|input|self|obj|.", name) or name in value.words
        topic = value.words if is_plain else f"{name}_{value.words}"
        return replace(self, arguments={**self.arguments, key: value}, topic=topic)
