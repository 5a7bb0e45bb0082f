"""Inputs from upstream's OpInfo and ModuleInfo entries."""

import contextlib
import re
from collections.abc import Iterator

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from ...questions import ApiFacts
from .subject import Call, InspectedApi

_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool)


def _entry_names(subject: InspectedApi) -> Iterator[str]:
    """Yields the API's own entry, then those of its variants, whose samples it may well take."""
    own = re.sub(r"^torch\.(Tensor\.)?", "", subject.name)
    plain = re.sub(r"^(native_|unsafe_)|(?<!_)_$|_copy$|_with_indices$", "", subject.last)
    spaces = ("", "nn.functional.", "linalg.", "special.")
    for name in (own, own.removesuffix("_"), *(space + plain for space in spaces)):
        for entry in op_db:
            if name == entry.name or name in (alias.name for alias in entry.aliases):
                yield entry.name


def _op_calls(name: str, device: str, dtype: torch.dtype) -> Iterator[Call]:
    for entry in op_db:
        if entry.name == name and entry.supports_dtype(dtype, "cpu"):
            for sample in entry.sample_inputs(device, dtype):
                placement = {"device": device} if entry.is_factory_function else {}
                yield (sample.input, *sample.args), sample.kwargs | placement


def _cpu_arguments(name: str, dtype: torch.dtype) -> list[int]:
    """Returns the positions whose tensors upstream always leaves on the CPU."""
    devices: dict[int, set[str]] = {}
    with contextlib.suppress(Exception):  # not every sample can be made without values
        for args, _ in _op_calls(name, "meta", dtype):
            for position, value in enumerate(args):
                if isinstance(value, torch.Tensor):
                    devices.setdefault(position, set()).add(value.device.type)
    return [
        position for position, found in sorted(devices.items()) if position and found == {"cpu"}
    ]


def from_op_info(subject: InspectedApi) -> ApiFacts | None:
    for name in dict.fromkeys(_entry_names(subject)):
        for dtype in _DTYPES:
            torch.manual_seed(0)
            every = list(_op_calls(name, "cpu", dtype))
            if calls := [c for c in every[:: len(every) // 200 + 1] if not subject.flaw(c)]:
                entry = next(each for each in op_db if each.name == name)
                return ApiFacts(
                    op_entries=name,
                    main_dtype=str(dtype).removeprefix("torch."),
                    is_factory=entry.is_factory_function,
                    is_random=any(map(subject.is_random, calls)),
                    cpu_arguments=_cpu_arguments(name, dtype),
                )
    return None


def from_module_info(subject: InspectedApi) -> ApiFacts | None:
    for entry in (each for each in module_db if each.module_cls is subject.value):
        torch.manual_seed(0)
        samples = entry.module_inputs_func(
            entry, device="cpu", dtype=torch.float32, requires_grad=False, training=True
        )
        calls = []
        for sample in (each for each in samples if each.forward_input):
            module = subject.value(
                *sample.constructor_input.args, **sample.constructor_input.kwargs
            )
            calls.append(((module, *sample.forward_input.args), sample.forward_input.kwargs))
        if any(not subject.flaw(call) for call in calls):
            return ApiFacts(module_entry=subject.name, is_random=any(map(subject.is_random, calls)))
    return None
