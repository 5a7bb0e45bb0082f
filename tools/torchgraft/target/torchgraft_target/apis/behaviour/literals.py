"""Writes plain values as source, unless they may differ in another run or on another machine."""

import enum
import math
import re
from typing import Any

import torch

from ..inspection.subject import Unwritable
from .names import name_of

_LONGEST_TEXT = 70
_MOST_ITEMS = 24
# Addresses, paths, times, ids, and names that depend on the file that runs.
_VARYING = re.compile(
    r"0x[0-9a-f]{6}|\d{7}|(?<![\w.])/[\w.]+/|\d\d:\d\d|[0-9a-f]{8}-|__torch__|__main__|<locals>"
    r"|scenario|eval_with_key|\.py\b|\.cpp\b|\d\.\d+\.\d"
)
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)


def is_stable(text: str) -> bool:
    return not _VARYING.search(text)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return f"float('{value}')"
    if abs(value) >= 2**24 and not float(math.log2(abs(value))).is_integer():
        raise Unwritable  # as likely a time or an address as anything else
    return repr(value if isinstance(value, int) else float(f"{value:.5g}") + 0.0)


def _enum_member(value: Any) -> str:
    if not ((owner := name_of(type(value))) and getattr(type(value), value.name, None) == value):
        raise Unwritable
    return f"{owner}.{value.name}"


def _container(value: Any) -> str:
    if len(value) > _MOST_ITEMS:
        raise Unwritable
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    items = [literal(item) for item in value]
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(items)) + "}" if items else "set()"
    joined = ", ".join(items)
    return f"[{joined}]" if isinstance(value, list) else f"({joined}{',' * (len(items) == 1)})"


def literal(value: Any) -> str:
    """Raises Unwritable."""
    kind = type(value)
    if isinstance(value, enum.Enum) or hasattr(kind, "__members__"):
        return _enum_member(value)
    if value is None or kind is bool or isinstance(value, _CONSTANTS):
        return repr(value)
    if kind in (int, float):
        return _number(value)
    if kind is complex:
        return repr(complex(round(value.real, 4) + 0.0, round(value.imag, 4) + 0.0))
    if kind in (str, bytes) and len(value) <= _LONGEST_TEXT and is_stable(repr(value)):
        return repr(value)
    if kind in (list, tuple, dict, set, frozenset, torch.Size):
        return _container(value)
    raise Unwritable


def literal_or_none(value: Any) -> str | None:
    try:
        return literal(value)
    except (Unwritable, RecursionError):
        return None
