"""Inputs from a docstring: its examples are run, and their calls of the API written down."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from .subject import Call, InspectedApi, Unwritable, examples_of

_MOST_LISTED = 32
_SMALL = 1000
_LARGEST = 500_000


def _tensor_text(tensor: torch.Tensor, listed: bool) -> str:
    shape = ", ".join(map(str, tensor.shape)) or "()"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.numel() > _LARGEST:
        raise Unwritable
    is_small = 0 < tensor.numel() <= _MOST_LISTED
    if tensor.is_floating_point():
        if listed and is_small:
            return f"torch.tensor({_text(tensor.double().round(decimals=4).tolist())}).to(dtype)"
        return f"make({shape}, low=0.1, high=0.9)" if listed else f"make({shape})"
    if is_small and not tensor.is_complex():
        return f"torch.tensor({tensor.tolist()}, dtype={tensor.dtype})"
    if tensor.is_complex() or tensor.dtype == torch.bool or not tensor.numel():
        return f"make({shape}, dtype={tensor.dtype})"
    return f"make({shape}, dtype={tensor.dtype}, low={int(tensor.min())}, high={int(tensor.max()) + 1})"


def _text(value: Any, listed: bool = False) -> str:
    if isinstance(value, torch.Tensor):
        return _tensor_text(value, listed)
    if isinstance(value, list | tuple):
        items = ", ".join(_text(item, listed) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, int | float | str | torch.dtype | torch.memory_format):
        return repr(value)
    if isinstance(value, torch.nn.Module) and (written := getattr(value, "_written_as", None)):
        return str(written)
    raise Unwritable


def _arguments_text(call: Call, listed: bool = False) -> str:
    named = (f"{key}={_text(value, listed)}" for key, value in call[1].items())
    return ", ".join([*(_text(value, listed) for value in call[0]), *named])


@contextlib.contextmanager
def _recording(subject: InspectedApi, calls: list[Call]) -> Iterator[None]:
    original = torch.nn.Module.__call__ if subject.is_module else subject.value

    def record(*args: Any, **kwargs: Any) -> Any:
        if not subject.is_module or type(args[0]) is subject.value:
            copies = tuple(a.detach().clone() if torch.is_tensor(a) else a for a in args)
            calls.append((copies, kwargs))
        return original(*args, **kwargs)

    def noting(kind: Any) -> Any:
        create = kind.__init__

        def note(module: Any, *args: Any, **kwargs: Any) -> None:
            create(module, *args, **kwargs)
            name = subject.name if kind is subject.value else f"torch.nn.{kind.__name__}"
            with contextlib.suppress(Unwritable):
                if type(module) is kind:
                    module._written_as = f"{name}({_arguments_text((args, kwargs), True)})"

        return mock.patch.object(kind, "__init__", note)

    with contextlib.ExitStack() as patches:
        if subject.is_module:
            # Others too, as they may be its parts.
            kinds = {subject.value, *(k for k in vars(torch.nn).values() if isinstance(k, type))}
            for kind in kinds - {torch.nn.Module}:
                if issubclass(kind, torch.nn.Module):
                    patches.enter_context(noting(kind))
            patches.enter_context(mock.patch.object(torch.nn.Module, "__call__", record))
        else:
            patches.enter_context(mock.patch.object(subject.owner, subject.last, record))
        yield


def _shrunk(call: Call) -> Iterator[Call]:
    """Yields smaller forms of a call. The lengths that a module was made for must stay."""

    def cut(tensor: torch.Tensor, kept: Sequence[int]) -> torch.Tensor:
        whole = {dim % tensor.dim() for dim in kept} if tensor.dim() else set()
        ends = (None if dim in whole else 3 + dim for dim in range(tensor.dim()))
        return tensor[tuple(slice(end) for end in ends)] if tensor.numel() > _SMALL else tensor

    for kept in ((), (1,), (-1,), (1, 2, 3, 4)):
        yield tree_map_only(torch.Tensor, partial(cut, kept=kept), call)
    yield call


def from_docstring(subject: InspectedApi) -> list[str]:
    calls: list[Call] = []
    torch.manual_seed(0)
    with _recording(subject, calls):
        names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "LA": torch.linalg}
        names[subject.last] = getattr(subject.owner, subject.last)
        for source in examples_of(subject.value):
            with contextlib.suppress(Exception):  # many name what they never define
                exec(source, names)
    written: list[str] = []
    for args, kwargs in calls:
        takes_tensor = any(torch.is_tensor(each) for each in (*args, *kwargs.values()))
        placements = [{}] if takes_tensor or subject.is_module else [{}, {"device": "cpu"}]
        with contextlib.suppress(Unwritable):
            # Random values cover more, but the example's own may be the only valid ones.
            texts = (
                _arguments_text(call, listed)
                for placement in placements
                for call in _shrunk((args, kwargs | placement))
                for listed in (False, True)
            )
            written += islice((text for text in texts if not subject.text_flaw(text)), 1)
    return list(dict.fromkeys(written))[:6]
