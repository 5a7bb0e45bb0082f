"""Turns an argument of a real call into source that makes its like, on the test's device."""

import dataclasses
import os
import re
from typing import Any

import torch

from ..inspection.subject import Unwritable
from . import recipes
from .literals import literal, literal_or_none
from .names import name_of
from .scenario import Value, combined
from .signatures import signatures_of

_MOST_LISTED = 12
_MOST_ITEMS = 6
_DEEPEST = 5
_LARGEST = 4096


def tidy_tensor(shape: tuple[int, ...], dtype: Any = torch.float32, start: int = 1) -> str:
    """Writes a tensor whose numbers are exact in every dtype, and the same in every run."""
    count = torch.Size(shape).numel()
    options = "" if dtype == torch.float32 else f"dtype={dtype}, "
    if count > _LARGEST:
        raise Unwritable
    if not 0 < count <= _MOST_LISTED:
        return f"torch.ones({shape}, {options}device=device_type)"
    data = (torch.arange(count) + float(start)).reshape(shape).tolist()
    return recipes.tensor(data, options).text


def _tensor(value: torch.Tensor) -> Value:
    if value.layout != torch.strided or value.is_quantized or value.is_meta or value.is_nested:
        raise Unwritable
    is_exact = not (value.is_floating_point() or value.is_complex())
    if is_exact and 0 < value.numel() <= _MOST_LISTED:
        options = "" if value.dtype in (torch.int64, torch.bool) else f"dtype={value.dtype}, "
        return recipes.tensor(literal(value.tolist()), options)
    # Upstream's tests make doubles by default, and many devices have none.
    dtype = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    text = tidy_tensor(tuple(value.shape), dtype.get(value.dtype, value.dtype))
    if isinstance(value, torch.nn.Parameter):
        return Value(f"torch.nn.Parameter({text})")
    return Value(text + ".requires_grad_()" * value.requires_grad + ".conj()" * value.is_conj())


def _container(value: Any, depth: int) -> Value:
    if len(value) > _MOST_ITEMS:
        raise Unwritable
    if isinstance(value, dict):
        pairs = ((written(key, depth), written(item, depth)) for key, item in value.items())
        return combined("{{}}", (Value(f"{k.text}: {v.text}", k.setup + v.setup) for k, v in pairs))
    items = [written(item, depth) for item in value]
    if isinstance(value, set | frozenset):
        return combined("{{}}", sorted(items, key=lambda item: item.text))
    return combined("[{}]" if isinstance(value, list) else "({},)", items)


def _rebuilt(value: Any, depth: int) -> Value:
    """Writes a call of the constructor. Most classes keep each of its arguments under its name."""
    kind, given = type(value), []
    if not (name := name_of(kind)):
        raise Unwritable
    for each in signatures_of(kind, kind.__name__)[0]:
        held = [getattr(value, n) for n in (each.name, f"_{each.name}") if hasattr(value, n)]
        if each.is_required and not held:
            raise Unwritable
        is_field = dataclasses.is_dataclass(value) and held and held[0] is not each.default
        if each.is_required or (is_field and literal_or_none(held[0]) != repr(each.default)):
            argument = written(held[0], depth)
            given.append(Value(f"{each.name}={argument.text}", argument.setup))
    return combined(name + "({})", given)


def _object(value: Any, depth: int) -> Value:
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return _rebuilt(value, depth)
    if isinstance(value, list | tuple | dict | set | frozenset):
        return _container(value, depth)
    for kind in type(value).__mro__:
        if kind.__module__.startswith(("torch", "sympy")) and kind.__name__ in recipes.BY_TYPE:
            return recipes.BY_TYPE[kind.__name__][0]
    if type(value).__name__ in ("function", "method", "partial"):
        return recipes.BY_USE["any_function"][0]
    return _rebuilt(value, depth)


def written(value: Any, depth: int = 0) -> Value:
    """Raises Unwritable."""
    if depth > _DEEPEST:
        raise Unwritable
    if isinstance(value, str) and value == "cpu":
        return Value("device_type")
    if (text := literal_or_none(value)) is not None:
        return Value(text)
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return _tensor(value)
    if isinstance(value, str | os.PathLike):
        if not re.match("/", str(value)):
            raise Unwritable
        return recipes.BY_USE["paths"][os.path.isdir(value)]  # noqa: PTH112
    if isinstance(value, torch._ops.OpOverload):
        return Value(f"torch.ops.{value}")
    if callable(value) and (name := name_of(value)):
        return Value(name)
    return _object(value, depth + 1)
