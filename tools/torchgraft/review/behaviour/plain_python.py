"""Evaluates Python's own functions and methods, on the values that are known."""

import contextlib
from collections.abc import Callable
from typing import Any

from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.values import (
    RANK,
    RANK_TEXT,
    UNKNOWN,
    Device,
    Imported,
    Tensor,
    flattened,
    is_known,
    truth,
)

_LONGEST = 200
_CLASSES = {each.__name__: each for each in (str, bool, int, list, tuple, Tensor)} | {
    "device": Device
}


def text_of(value: Any) -> Any:
    if value is RANK:
        return RANK_TEXT
    is_plain = isinstance(value, str | Device | int | None)
    return str(value) if is_plain else UNKNOWN


def of_string(text: str, name: str, call: Call) -> Any:
    given = [text_of(each) for each in call.arguments] if name == "format" else call.arguments
    is_sure = all(isinstance(each, str) or is_known(each) for each in given)
    is_simple = len(text) < _LONGEST and ":{" not in text.replace(":{}", "")
    is_positional = not (call.options or call.is_open)
    if is_in_group(name, "string_method") and is_sure and is_simple and is_positional:
        with contextlib.suppress(TypeError, ValueError, LookupError, AttributeError):
            return getattr(text, name)(*given) if name != "format" else _formatted(text, given)
    return UNKNOWN


def _formatted(text: str, given: list[Any]) -> Any:
    """Fills in plain `{}` fields only, since a format can ask for attributes and for any width."""
    parts = text.split("{}")
    if len(parts) != len(given) + 1 or any("{" in part for part in parts):
        return UNKNOWN
    return "".join(part + value for part, value in zip(parts, [*given, ""], strict=True))


def _holds(value: Any, container: object) -> bool:
    items = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, list | tuple | dict)
    return value is container or (is_nested and any(_holds(each, container) for each in items))


def of_container(
    container: list[Any] | dict[Any, Any], name: str, call: Call, is_sure: bool
) -> Any:
    """Calls a method of a list or a dict. `is_sure` says that the call happens exactly once."""
    first = call.get(0)
    if isinstance(container, dict) and name == "get" and isinstance(first, str):
        return container.get(first, UNKNOWN if UNKNOWN in container else call.get(1, default=None))
    if isinstance(container, list) and name == "append" and is_sure:
        # No walk of a list that holds itself would end.
        container.append(UNKNOWN if _holds(first, container) else first)
    elif isinstance(container, list) and name not in ("count", "index", "copy"):
        container[:] = [UNKNOWN]
    elif isinstance(container, dict) and name in ("update", "pop", "setdefault", "clear"):
        container.clear()
        container[UNKNOWN] = UNKNOWN
    return UNKNOWN


def _is_instance(value: Any, kinds: Any) -> Any:
    listed = [_CLASSES.get(getattr(each, "last", "")) for each in flattened([kinds])]
    if not all(listed) or not isinstance(value, (*_CLASSES.values(), type(None))):
        return UNKNOWN
    return any(isinstance(value, each) for each in listed if each)


def _any_or_all(call: Call, items: Any) -> Any:
    decisive = call.name == "any"
    answers = set(map(truth, items)) if isinstance(items, list | tuple) else {None}
    return decisive if decisive in answers else UNKNOWN if None in answers else not decisive


def _is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple) and UNKNOWN not in value


# Each is given the call, and its first argument.
_BUILT_INS: dict[str, Callable[[Call, Any], Any]] = {
    **dict.fromkeys(("any", "all"), _any_or_all),
    "str": lambda call, first: text_of(first),
    "bool": lambda call, first: UNKNOWN if truth(first) is None else truth(first),
    "int": lambda call, first: first if first is RANK or type(first) is int else UNKNOWN,
    "len": lambda call, first: (
        len(first) if _is_listed(first) and type(first) is tuple else UNKNOWN
    ),
    "isinstance": lambda call, first: _is_instance(first, call.get(1)),
    "range": lambda call, first: [] if call.arguments == [0] else [UNKNOWN],
    "print": lambda call, first: None,
    **dict.fromkeys(
        ("list", "tuple", "set"), lambda call, first: list(first) if _is_listed(first) else UNKNOWN
    ),
}


def built_in(callee: Imported, call: Call) -> Any:
    """Calls a built-in function. Returns ABSENT if it is none of those that are followed."""
    function = _BUILT_INS.get(callee.name)
    return function(call, call.get(0)) if function else ABSENT
