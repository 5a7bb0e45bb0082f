"""Inputs from a signature: likely values for each parameter, until the CPU takes a set of them."""

import inspect
import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .subject import InspectedApi, tensors

_TRIES = 2500
_WANTED = 3
_RANKS = (2, 3, 4, 1, 5)
# One length everywhere, so that any two tensors of fitting ranks fit.
_LENGTH = 4
_INDEX = re.compile(r"ind(ex|ices)|target|offsets|label|pivots|lengths|zero_point|perm")
_TENSOR = re.compile(r"input|tensor|self|weight|bias|target|query|key|value|other|^[a-zA-Z]\d?$")


class Parameter(NamedTuple):
    name: str
    kind: str  # its annotation or schema type, as text
    by_name: bool = False


def _shape(rank: int) -> str:
    return ", ".join([str(_LENGTH)] * rank) or "()"


def _tensors(name: str, rank: int, is_first: bool) -> list[str]:
    ranks = [rank] if is_first else list(dict.fromkeys((rank, 1, 2, rank - 1, 0)))
    floats = [f"make({_shape(r)}{span})" for r in ranks for span in ("", ", low=0.1, high=0.9")]
    whole = [f"make({_shape(r)}, dtype=torch.int64, low=0, high={_LENGTH})" for r in ranks]
    whole += [f"make({_shape(r)}, dtype=torch.int32, low=1, high={_LENGTH})" for r in ranks[:2]]
    if re.search("mask|cond", name):
        return [f"make({_shape(r)}, dtype=torch.bool)" for r in ranks] + floats
    if re.search("var|std|scale", name):
        return floats[1::2]
    if _INDEX.search(name):
        return [*whole, "torch.tensor([0, 2])", *floats]
    return [*floats, *whole[:1], f"make({_shape(rank)}, dtype=torch.complex64)"]


def _options(parameter: Parameter, rank: int, is_first: bool) -> list[str]:
    """Returns values for a parameter, the likeliest first."""
    name, kind = parameter.name, parameter.kind.lower()
    is_list = bool(re.search(r"list|tuple|sequence|iterable|size", kind))
    none = ["None"] if re.search("optional|none", kind) else []
    made = _tensors(name, rank, is_first)
    numbers = ["1", "0"] if re.search("dim|axis", name) else ["2", "1", str(_LENGTH), "0"]
    if re.search("features|channels|normalized|hidden|input_size|embed", name):
        numbers = [str(_LENGTH), *numbers]
    lengths = dict.fromkeys((max(1, rank - 2), 1, 2, rank))
    lists = [f"[{', '.join([n] * length)}]" for n in numbers for length in lengths]
    if "tensor" in kind and not re.search(r"\bint\b", kind):
        return [f"[{each}, {each}]" for each in made] if is_list else made + none
    if "dtype" in name or "dtype" in kind or "scalartype" in kind:
        return ["torch.float32", "torch.float16"]
    if "bool" in kind:
        return ["True", "False"]
    if "int" in kind or "size" in kind:
        return (lists + numbers if is_list else numbers) + none
    if re.search("float|number|scalar", kind):
        return ["0.5", "0.25", "2", *none]
    if "str" in kind:
        return ['"mean"', '"constant"', '"sum"', *none]
    if is_first and _TENSOR.search(name):
        return [*made, f"[{made[0]}, {made[0]}]"]
    others = [*numbers, "0.5", *lists[:2]]
    return (made + others if _TENSOR.search(name) else others + made) + none


def _required(function: Any) -> list[Parameter]:
    found: list[Parameter] = []
    starred = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    for each in inspect.signature(function).parameters.values():
        kind = "" if each.annotation is each.empty else str(each.annotation)
        if each.kind == each.VAR_POSITIONAL and not found:
            found += [Parameter("tensor", "Tensor")] * 2
        elif each.default is each.empty and each.kind not in starred:
            found.append(Parameter(each.name, kind, each.kind == each.KEYWORD_ONLY))
    return found


def _signatures(subject: InspectedApi) -> Iterator[list[Parameter]]:
    name = getattr(subject.value, "__name__", subject.last)
    packet = getattr(torch.ops.aten, name, None) if not inspect.isfunction(subject.value) else None
    for overload in packet.overloads() if hasattr(packet, "overloads") and packet else ():
        arguments = getattr(packet, overload)._schema.arguments
        if not any(each.is_out for each in arguments):
            yield [
                Parameter(each.name, str(each.real_type), each.kwarg_only)
                for each in arguments
                if not each.has_default_value()
            ]
    try:
        required = _required(subject.value)
    except (TypeError, ValueError):  # a builtin that states none
        required = None
    if required is not None:
        yield required
    if not required:
        yield [Parameter("input", "Tensor")]
        yield [Parameter("input", "Tensor"), Parameter("other", "")]


def _guess(parameters: list[Parameter], rank: int, dice: random.Random, reach: float) -> str:
    """Draws the arguments of a call. With a greater `reach`, less likely values come up."""
    texts = []
    for position, parameter in enumerate(parameters):
        options = _options(parameter, rank, position == 0)
        (text,) = dice.choices(options, [reach**n for n in range(len(options))])
        texts.append(f"{parameter.name}={text}" if parameter.by_name else text)
    return ", ".join(texts)


def _guesses(subject: InspectedApi, dice: random.Random) -> Iterator[str]:
    if subject.is_module:
        made_with = [each for each in _required(subject.value) if each.name != "tensor"]
        signatures = [_required(subject.value.forward)[1:]]
    else:
        signatures = list(_signatures(subject))
    for number in range(_TRIES):
        rank, reach = _RANKS[number % len(_RANKS)], min(0.9, 0.01 + number / 300)
        parameters = signatures[number // len(_RANKS) % len(signatures)]
        text = _guess(parameters, rank, dice, reach)
        if subject.is_module:
            text = f"{subject.name}({_guess(made_with, rank, dice, reach)}), {text}"
        yield text if "make(" in text else f'{text}, device="cpu"'.removeprefix(", ")


def _blankness(subject: InspectedApi, text: str) -> str:
    # A guess that misses the point of an API often gets zeros, which any device would give.
    results = tensors(subject.run(subject.evaluated(text)))
    is_blank = results and not any(each.to_dense().count_nonzero() for each in results)
    return "it gives only zeros" if is_blank else ""


def from_signature(subject: InspectedApi, seed: int) -> tuple[list[str], str]:
    """Returns the calls that work, and what the CPU said to the first that did not."""
    flaws: dict[str, str] = {}
    found: list[str] = []
    for text in _guesses(subject, random.Random(seed)):
        if text not in flaws:
            flaws[text] = subject.text_flaw(text) or _blankness(subject, text)
            if not flaws[text]:
                found.append(text)
        if len(found) == _WANTED:
            break
    return found, next(filter(None, flaws.values()), "")
