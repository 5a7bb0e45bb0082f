"""Reads the `[values]` of a spec whose family compares the device with a reference."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from torchgraft.apis.specs import BEHAVIOUR, COMPARING_FAMILIES, Spec
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.records import Key, Parsed, Positive, Text, Word, Words, convert
from torchgraft.workspace.where import Where

_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
)


@dataclass(frozen=True)
class CompileBackend:
    name: Annotated[str, Parsed(Text, str.strip)]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def word(self) -> str:
        return re.sub(r"\W", "_", self.name, flags=re.ASCII)


def expression(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise ValueError(f"holds {text[:80]!r}, which is no Python expression: {cause}") from error


def _arguments(text: str) -> str:
    """Writes the text anew from its syntax tree, so that it cannot be more than arguments."""
    call = expression(f"call({text})")
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(f"holds {text[:80]!r}, which is not the arguments of one call")
    return ast.unparse(call)[len("call(") : -1]


def _reference(text: str) -> str:
    return text and ast.unparse(expression(text))


def _dtype(given: str) -> str:
    name = given.strip().lower().removeprefix("torch.")
    if name not in _DTYPES:
        hint = did_you_mean(name, _DTYPES) or f" Known: {', '.join(_DTYPES)}."
        raise TorchgraftError(f"there is no dtype {given!r}.{hint}")
    return name


def _backends(stated: list[str | CompileBackend]) -> list[CompileBackend]:
    found: dict[str, CompileBackend] = {}
    for item in stated:
        backend = CompileBackend(item.strip()) if isinstance(item, str) else item
        if found.setdefault(backend.word, backend) != backend:
            raise TorchgraftError(f"{backend.name} is named twice.")
    return list(found.values())


def _chips(stated: tuple[str, ...] | dict[str, tuple[str, ...]]) -> dict[str, list[str]]:
    by_dtype = stated if isinstance(stated, dict) else dict.fromkeys(_DTYPES, stated)
    return {dtype: list(chips) for dtype, chips in by_dtype.items()}


_Dtype = Annotated[str, Parsed(str, _dtype)]
_Backends = Annotated[list[CompileBackend], Parsed(list[Text | CompileBackend], _backends)]
_ChipsByDtype = Annotated[dict[str, list[str]], Parsed(Words | dict[_Dtype, Words], _chips)]


@dataclass(frozen=True)
class Values:
    infer: bool
    calls: list[Annotated[str, Parsed(str, _arguments)]] = field(default_factory=list)
    reference: Annotated[str, Parsed(Word, _reference)] = ""
    dtypes: list[_Dtype] = field(default_factory=list)
    backends: Annotated[_Backends, Key("compile")] = field(default_factory=list)
    chips: _ChipsByDtype = field(default_factory=lambda: _chips(()))
    gradient: Literal["formula", "fallback", "none"] = "formula"
    magnitudes: bool = False
    tolerance: Positive = 1
    without: Words = ()


def place_of_values(spec: Spec) -> Where:
    return Where.file(spec.file).within("values")


def _is_in_name(pattern: str, test: str) -> bool:
    return fnmatchcase(test, f"*{pattern}*")


def left_out(spec: Spec, tests: Sequence[str]) -> list[str]:
    """Returns those of `tests` that the spec's `without` names."""
    patterns = read_values(spec).without
    return [test for test in tests if any(_is_in_name(each, test) for each in patterns)]


def unmatched_patterns(spec: Spec, tests: Sequence[str]) -> list[str]:
    """Returns a warning about each entry of `without` that leaves out none of `tests`."""
    where = place_of_values(spec)
    return [
        where.located(f"{each!r} is in no test's name.{did_you_mean(each, tests)}", "without")
        for each in read_values(spec).without
        if not any(_is_in_name(each, name) for name in tests)
    ]


def read_values(spec: Spec) -> Values:
    where = place_of_values(spec)
    # A template of the user's may read any key.
    also = ["cases"] if spec.family in ("", BEHAVIOUR, *COMPARING_FAMILIES) else list(spec.values)
    values = convert({"infer": spec.family != "vendor-op"} | spec.values, Values, where, also)
    if "cases" in spec.values and spec.family in COMPARING_FAMILIES:
        raise where.error(f'cases need family = "{BEHAVIOUR}", or no family.', "cases")
    if spec.family == "compile-parity" and not values.backends:
        raise where.error('compile is missing. Name backends, as in compile = ["inductor"].')
    return replace(values, dtypes=list(dict.fromkeys(values.dtypes)))
