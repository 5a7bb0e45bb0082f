"""Knows what upstream's flags and decorators usually mean, for when their source cannot say."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from torchgraft.backends import torch_names
from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.vocabulary import CUDA, Vocabulary
from torchgraft.review.behaviour.trace import Machine
from torchgraft.review.behaviour.values import UNKNOWN, Gate, Imported, Only, Unsure

# Modes that a plain run is not in.
_OFF = re.compile(r"TEST_WITH_\w+|IS_(WINDOWS|MACOS|FBCODE|SANDCASTLE|REMOTE_GPU|JETSON)")
_TRITON = re.compile(r"(?i)triton|^(HAS|RUN)_(GPU|CUDA)$|^requires_gpu")
_SKIPS_COPIES = re.compile(r"skip([A-Z][A-Za-z0-9]*?)(If\w*)?")
_ONLY = re.compile(r"only((?:[A-Z0-9]+(?:And)?)+)")


@dataclass(frozen=True)
class KnownNames:
    """The meaning of upstream's names on one machine.

    `is_redirected` says that a vendor's module has made CUDA's names mean its own device.
    """

    machine: Machine
    vocabulary: Vocabulary
    is_redirected: bool = False
    opened_gates: frozenset[str] = frozenset()

    @cached_property
    def is_cuda(self) -> bool:
        return self.machine.device_type == CUDA

    @property
    def has_vendors_helpers(self) -> bool:
        return self.is_redirected or bool(self.opened_gates)

    def has(self, device_type: str) -> bool:
        """Whether a device of this type can be used."""
        if self.machine.has_every_device or (device_type == CUDA and self.is_redirected):
            return True
        return self.plain_type(device_type) == self.machine.device_type

    def plain_type(self, device_type: str) -> str:
        """Returns the machine's own type for "privateuse1", and any other type as it is."""
        own = self.machine.accelerator
        is_plugin = own and own.package and device_type in torch_names.PLUGIN_DEVICE_TYPES
        return self.machine.device_type if is_plugin else device_type

    def _with_cuda(self, name: str) -> bool | Unsure:
        """Answers a flag or a gate that asks for CUDA, or for a GPU, and maybe for more."""
        if self.is_cuda or not self.machine.accelerator:
            return self.is_cuda
        if self.is_redirected:
            return False if _TRITON.search(name) and "CUDA" not in name else UNKNOWN
        # Other patches may open upstream's helpers, so only CUDA's own names are sure.
        is_cudas = re.search(r"(?i)cuda|cudnn|magma|^SM\d|^IS_(SM|[AH]100)", name)
        return False if is_cudas and name not in self.opened_gates else UNKNOWN

    def _flag_of(self, accelerator: Accelerator, name: str) -> bool | Unsure:
        if accelerator.gate_flags[name] > self.machine.cards:
            return False
        if accelerator.device_type != CUDA:
            return self.has(accelerator.device_type)
        is_plain = name in ("TEST_CUDA", "RUN_CUDA")
        if is_plain and self.has_vendors_helpers:
            return UNKNOWN  # it depends on the order of the imports
        return self._with_cuda(name)

    @cached_property
    def flag(self) -> Callable[[str], Any]:
        """Gives the value of an imported name, or `Imported` if it is no flag."""
        return cache(self._flag)

    def _flag(self, full: str) -> Any:
        name, own = full.rpartition(".")[2], self.machine.accelerator
        if full in ("torch.version.cuda", "torch.version.hip"):
            return UNKNOWN if self.is_cuda and name == CUDA else None
        if not name[:1].isupper():
            return Imported(full)
        for accelerator in self.vocabulary.accelerators.values():
            if name in accelerator.gate_flags:
                return self._flag_of(accelerator, name)
        if self.vocabulary.is_cuda_feature(name):
            return self._with_cuda(name)
        if name == torch_names.GPU_TYPE_VARIABLE and own and not own.package:
            return own.device_type
        known = {
            "TEST_ACCELERATOR": bool(own),
            "TEST_PRIVATEUSE1": bool(own and own.package),
            **{f"TEST_{each.upper()}": False for each in torch_names.WITHOUT_PROFILE},
        }
        return known.get(name, False if _OFF.fullmatch(name) else Imported(full))

    def feature(self, name: str) -> bool | Unsure | None:
        """Answers a function such as `has_triton`. Returns None for any other function."""
        return self._with_cuda(name) if self.vocabulary.is_cuda_feature(name) else None

    def _only(self, name: str) -> Only | None:
        if name in self.opened_gates:
            return Only((CUDA, self.machine.device_type))
        if name == "onlyAccelerator":
            return Only(tuple(self.vocabulary.accelerators))
        if match := _ONLY.fullmatch(name):
            return Only(tuple(self.plain_type(each.lower()) for each in match[1].split("And")))
        return None

    def decorator(self, name: str, node: ast.AST, condition: bool | None = True) -> Any:
        """Returns what one of upstream's decorators does, or None if it is no known gate."""
        if only := self._only(name):
            return only
        if self.vocabulary.decorator_needs_cuda(name):
            passes = self._with_cuda(name)
            return Gate(UNKNOWN if isinstance(passes, Unsure) else not passes, node)
        for each in self.vocabulary.targets:
            if name.lower() == f"skipif{each.device_type}":
                return Gate(self.has(each.device_type), node)
            if name in each.gate_decorators:
                return Gate(not self.has(each.device_type), node)
        match = _SKIPS_COPIES.fullmatch(name)
        if match and match[1].lower() in self.vocabulary.device_types:
            is_plain = match[2] in (None, "If")
            skips = UNKNOWN if condition is None else condition and is_plain
            return Gate(skips, node, on=self.plain_type(match[1].lower()))
        return None
