"""Reads `recipes.toml`, which has the values that are tried as arguments, and adds tensors."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from .scenario import Value

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it

DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_lists: dict[str, list[Any]] = {}


def _expanded(section: str) -> dict[str, list[Any]]:
    """Returns the section's lists, with the items of an earlier one for each "@name"."""
    for name, items in DATA[section].items():
        parts = (_lists[each[1:]] if str(each).startswith("@") else [each] for each in items)
        _lists[name] = [item for part in parts for item in part]
    return {name: _lists[name] for name in DATA[section]}


SETUPS = {"": (), **{name: tuple(lines) for name, lines in _expanded("setups").items()}}


def _value(entry: str | dict[str, Any]) -> Value:
    if isinstance(entry, str):
        return Value(entry)
    return replace(Value(**entry), setup=SETUPS[entry.get("setup", "")])


def _values(section: str) -> dict[str, list[Value]]:
    return {name: list(map(_value, entries)) for name, entries in _expanded(section).items()}


BY_TYPE, BY_USE, BY_NAME = _values("by_type"), _values("by_use"), _values("by_name")
BY_BUILTIN, ON_THE_CPU = _values("by_builtin"), _values("on_the_cpu")
INPUT = SETUPS["x"][0].removeprefix("x = ")


def tensor(data: object, options: str = "", then: str = "", label: str = "") -> Value:
    return Value(f"torch.tensor({data}, {options}device=device_type){then}", label=label)


def tensors(position: int = 0) -> list[Value]:
    """Returns tensors, with other numbers for each position, so that arguments cannot be confused."""
    row = [1.0 + 4 * position, -2.0, 3.0 + position]
    matrix = [[1.0 + 4 * position, -2.0], [3.0, 4.0 + position]]
    return [
        tensor(row, label="vector"),
        tensor(matrix, label="matrix"),
        tensor([[1.0 + position], [2.0], [4.0]], label="column"),
        tensor(row, "requires_grad=True, ", label="tensor that requires grad"),
        tensor([position, 2, 1], label="integer tensor"),
        tensor(2.5 + position, label="scalar tensor"),
        tensor([], label="empty tensor"),
        tensor(matrix, then=".t()", label="transposed tensor"),
        tensor([True, False, True], label="bool tensor"),
        tensor(row, "dtype=torch.float16, ", label="half tensor"),
        tensor("[1 + 2j, 3 - 4j]", label="complex tensor"),
        tensor("[1 + 2j, 3 - 4j]", then=".conj()", label="conjugated tensor"),
        tensor("[1 + 2j, 3 - 4j]", then=".conj().imag", label="negated view"),
        Value("torch.tensor(2.5)", label="cpu scalar"),
        tensor(0.0, label="zero"),
        Value(f"torch.nn.Parameter({tensor(row).text})", label="parameter"),
        Value("torch.nn.UninitializedParameter(device=device_type)", label="lazy parameter"),
        Value("frozen", SETUPS["frozen"], "inference tensor"),
        Value("fake", SETUPS["fake"], "fake tensor"),
    ]
