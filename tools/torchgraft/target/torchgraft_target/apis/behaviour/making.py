"""Values that are likely to suit a parameter or a type."""

import collections.abc
import enum
import inspect
import io
import os
import re
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch

from . import recipes
from .literals import literal_or_none
from .names import name_of, snake
from .scenario import Scenario, Value, combined, merged, named
from .searching import first_that_works
from .signatures import Parameter, resolved, signatures_of

_Item = typing.TypeVar("_Item")
_DEEPEST = 3
_TENSOR_NAME = re.compile(r"tensor|^(input|self|other|x|y|t|data|weight|grad|flat|src|arg\d*)$")
_TENSOR_CLASSES = (torch.Tensor, torch._C.TensorBase)
_instances: dict[type, list[Value]] = {}


def interleaved(lists: Iterable[Sequence[_Item]]) -> list[_Item]:
    return [each for row in zip_longest(*lists) for each in row if each]


def distinct(values: Iterable[Value]) -> list[Value]:
    found: dict[tuple[str, tuple[str, ...]], Value] = {}
    for each in values:
        found.setdefault((each.text, each.setup), each)
    return list(found.values())


def descendants(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    # A default implementation is what users get.
    yield from sorted(children, key=lambda c: (not c.__name__.startswith("Default"), c.__name__))
    for child in children:
        yield from descendants(child)


def _constructed(kind: type, depth: int) -> list[Value]:
    if not (name := name_of(kind)) or inspect.isabstract(kind):
        return []
    found = []
    for parameters in signatures_of(kind, kind.__name__):
        options = required_options(parameters, depth + 1)
        if not (scenario := first_that_works(Scenario(name), options, most=120)):
            continue
        found.append(as_value(scenario))
        # A container's items are often optional, and an empty one shows little.
        for first in parameters[:1] if not options else ():
            filled = {first.key: candidates(first, 0, depth + 1)}
            if scenario := first_that_works(Scenario(name), filled, most=30):
                found.append(replace(as_value(scenario), label=f"with {first.name}"))
        break
    return found


def as_value(scenario: Scenario) -> Value:
    setup, call = scenario.written()
    return Value(call, tuple(setup), snake(scenario.callee.rpartition(".")[2]))


def instances(kind: type, depth: int = 0) -> list[Value]:
    """Returns values of a class: from a recipe, from its constructor, or else of its subclasses."""
    if kind in _TENSOR_CLASSES:
        return recipes.tensors()
    is_torchs = kind.__module__.startswith(("torch", "sympy")) and kind.__module__ != "torch._C"
    if (
        is_torchs or name_of(kind) == f"torch.{kind.__name__}"
    ) and kind.__name__ in recipes.BY_TYPE:
        return recipes.BY_TYPE[kind.__name__]
    if kind not in _instances and depth < _DEEPEST:
        _instances[kind] = []  # a class may take one of its own kind
        found = _constructed(kind, depth)
        for child in [each for each in descendants(kind) if name_of(each)][:4]:
            found = found or instances(child, depth + 1)
        _instances[kind] = found
    return _instances.get(kind, [])


def _collections(origin: Any, items: Sequence[Any], position: int, depth: int) -> list[Value]:
    def values(kind: Any, shift: int = 0) -> list[Value]:
        return of_type(kind, position + shift, depth)[:3] or [Value("1"), Value("2")]

    if issubclass(origin, collections.abc.Mapping):
        keys, found = map(values, items if len(items) == 2 else (str, int))
        pairs = [Value(f"{keys[0].text}: {v.text}", merged(keys[0].setup, v.setup)) for v in found]
        return [*(combined("{{}}", [pair], "one item") for pair in pairs[:2]), Value("{}")]
    if origin is tuple and items and items[-1] is not ...:
        return [combined("({},)", (values(kind, n)[0] for n, kind in enumerate(items)))]
    is_set = issubclass(origin, collections.abc.Set)
    form, empty = (
        ("{{}}", "set()") if is_set else ("({},)", "()") if origin is tuple else ("[{}]", "[]")
    )
    first, second = (values(items[0] if items else Any, shift) for shift in (0, 1))
    pair = [first[0], next((each for each in second if each.text != first[0].text), first[0])]
    singles = [combined(form, [each], f"one {each.label or 'item'}") for each in first]
    return [combined(form, pair, "two items"), *singles, Value(empty, label="empty")]


def _of_class(kind: type, position: int, depth: int) -> list[Value]:
    if kind in _TENSOR_CLASSES:
        return recipes.tensors(position)
    if issubclass(kind, enum.Enum) or hasattr(kind, "__members__"):
        members = getattr(kind, "__members__", {}).items()
        return [Value(text, label=key) for key, each in members if (text := literal_or_none(each))]
    if issubclass(kind, os.PathLike):
        return recipes.BY_USE["paths"]
    if issubclass(kind, io.IOBase | typing.IO):
        return recipes.BY_USE["buffers"]
    supported = {"SupportsInt": int, "SupportsIndex": int, "SupportsFloat": float}
    kind = supported.get(kind.__name__, kind)
    builtin = recipes.BY_BUILTIN.get(kind.__name__) if kind.__module__ == "builtins" else None
    return builtin or ([] if kind is object else instances(kind, depth))


def of_type(kind: Any, position: int = 0, depth: int = 0) -> list[Value]:
    """Returns values that fit an annotation, or none if it says nothing."""
    kind = resolved(getattr(kind, "__bound__", None) or getattr(kind, "__supertype__", kind), {})
    origin, items = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        known = interleaved(of_type(e, position, depth) for e in items if e is not type(None))
        return [*known, Value("None")] if type(None) in items else known
    if origin is typing.Literal:
        return [Value(repr(each)) for each in items]
    if origin is collections.abc.Callable:
        return recipes.BY_USE["functions"]
    if origin is Any or not isinstance(origin, type):
        return []
    is_plain = origin.__module__ in ("builtins", "collections", "collections.abc")
    if is_plain and issubclass(origin, collections.abc.Iterable) and origin not in (str, bytes):
        return _collections(origin, items, position, depth)
    return _of_class(origin, position, depth)


def _stand_in(kind: Any, depth: int) -> list[Value]:
    """Returns a mock of a class of C++ that only torch can make. Its getters give likely values."""
    if not (isinstance(kind, type) and depth < _DEEPEST and (name := name_of(kind))):
        return []
    documented = "\n".join(str(each.__doc__) for each in vars(kind).values())
    getters = re.findall(r"(?m)^([a-z]\w*)\(self: [\w.]+\) -> ([\w.]+)$", documented)
    answers = [
        f"stand_in.{getter}.return_value = {value.text}"
        for getter, returned in getters
        for value in of_type(returned, 0, _DEEPEST)[:1]
        if not value.setup and value.text != "None"
    ]
    setup = (f"stand_in = unittest.mock.Mock(spec={name})", *answers[:4])
    return [Value("stand_in", setup, snake(kind.__name__))] if answers else []


def _by_name(name: str, position: int) -> list[Value]:
    found = [
        v for pattern, values in recipes.BY_NAME.items() if re.search(pattern, name) for v in values
    ]
    return found or (recipes.tensors(position) if _TENSOR_NAME.search(name) else [])


def candidates(parameter: Parameter, position: int = 0, depth: int = 0) -> list[Value]:
    """Returns values for a parameter, the likeliest first."""
    name, kind = parameter.name.strip("_").lower(), parameter.annotation
    if name in recipes.ON_THE_CPU:
        return recipes.ON_THE_CPU[name]
    if kind is Any and isinstance(parameter.default, bool | int | float | str):
        kind = type(parameter.default)
    typed, hinted = of_type(kind, position, depth), _by_name(name, position)
    constants = [Value(text) for text in parameter.constants if text != "None"]
    none = [Value("None")] * ("None" in parameter.constants)
    tested = interleaved(of_type(each, position, depth) for each in parameter.kinds[:6])
    is_vague = bool(re.search(r"\b(Any|str|object|tuple|dict|Callable)\b", str(kind)))
    if [each.text for each in typed] in ([], ["None"]):
        likely = interleaved([hinted, tested, constants, _stand_in(kind, depth)])
        others = [*recipes.tensors(position)[:2], *recipes.BY_USE["anything"]]
        return distinct(
            [*likely, *none, *(replace(v, is_doubtful=bool(likely)) for v in others), *typed]
        )
    # Any other text would make a file where the test is run.
    if recipes.BY_USE["paths"][0] in hinted:
        typed = [each for each in typed if each not in recipes.BY_BUILTIN["str"]]
    if is_vague and not _TENSOR_NAME.search(name):
        return distinct([*interleaved([hinted, constants, typed, tested]), *none])
    tested = [replace(each, is_doubtful=not is_vague) for each in tested]
    return distinct([*typed[:3], *constants, *interleaved([typed[3:], tested]), *none])


def takes_text(values: Sequence[Value]) -> bool:
    return any(each.text.startswith("'") and not each.is_doubtful for each in values)


def required_options(parameters: Sequence[Parameter], depth: int = 0) -> dict[str, list[Value]]:
    required = [each for each in parameters if each.is_required]
    return {each.key: candidates(each, position, depth) for position, each in enumerate(required)}


def variable_for(kind: type) -> str:
    words = snake(kind.__name__).split("_")
    return (
        "tensor" if kind in _TENSOR_CLASSES else "_".join(words if len(words) < 3 else words[-1:])
    )


def receivers(kind: type) -> list[Value]:
    """Returns instances of a class on which to call a method, each in a variable."""
    # A recipe may give a subclass, which has a method of its own.
    exact = _constructed(kind, 0)[:1] if kind.__name__ in recipes.BY_TYPE else []
    return [named(each, variable_for(kind)) for each in distinct([*instances(kind), *exact])]
