"""The one class that starts a device, waits for it, copies to and from it, and asks about it.

A backend must have `tensor.to(device)` and `tensor.cpu()`. All else is optional. torch is
imported late, as a test file may have to set something up first.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..encoding import decode
from ..errors import described
from ..messages import BACKEND_VARIABLE, Backend

if TYPE_CHECKING:
    import torch

_PROBE_SIZE = 16
# Counters of memory_stats() that only grow. CUDA and the NPU have both, XPU only the second.
_CUMULATIVE = ("allocation.all.allocated", "allocated_bytes.all.allocated")
# The same of host_memory_stats(), in older and in newer releases.
_CUMULATIVE_PINNED = ("allocated_bytes.allocated", "active_requests.allocated")
# Lengths that a test is unlikely to have used, so that their kernels are not compiled yet.
_NEW_LENGTHS = (1013, 1019, 1021)


@dataclass(frozen=True)
class Speed:
    """The seconds for a small op, with its copies to and from the device."""

    new_shape: float
    known_shape: float

    @property
    def compiles(self) -> bool:
        """Whether each new shape costs much more than a call, so that shapes are best reused."""
        return self.new_shape > max(0.002, 4 * self.known_shape)


def torchs_accelerator() -> str:
    """Returns the type of device that `torch.accelerator` finds, or "cpu"."""
    import torch

    found = torch.accelerator.current_accelerator(check_available=True)
    return str(found.type) if found else "cpu"


class Device:
    """A type of device, driven as its profile says."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.type = backend, backend.device_type
        self.supplied: list[str] = []  # what the backend lacks, and `start` has put in its place
        self._names: dict[str, Any] = {}  # those that the profile's code has defined

    @staticmethod
    @functools.cache
    def current() -> Device:
        """Returns the device of the backend for which this process was started."""
        return Device(decode(os.environ.get(BACKEND_VARIABLE, "")) or Backend(torchs_accelerator()))

    @staticmethod
    @functools.cache
    def named(device_type: str) -> Device:
        """Returns the current device if it has that type, or else a plain one, such as the CPU."""
        current = Device.current()
        return current if current.type == device_type else Device(Backend(device_type))

    @property
    def start_source(self) -> str:
        """The lines with which a script starts the backend, from `import torch` on."""
        package, defaults = self.backend.package, self.backend.default_variables
        lines = [f"os.environ.setdefault({n!r}, {value!r})" for n, value in defaults.items()]
        lines = ["import os", "", *lines, ""] if lines else []
        lines += ["import torch", *[f"import {package}"] * bool(package)]
        return "\n".join([*lines, self.backend.start]).strip() + "\n"

    def start(self) -> bool:
        """Starts the backend, once. Returns whether `import torch` would not have been enough."""
        if self._names:
            return False
        for name, value in self.backend.default_variables.items():
            os.environ.setdefault(name, value)
        from .adoption import adopt, hide_accelerator, use_base_class

        package = self.backend.package
        was_needed = bool(self.backend.start or (package and package not in sys.modules))
        if package:
            importlib.import_module(package)  # which says plainly if it is no module
        names: dict[str, Any] = {}
        exec(compile(self.start_source, "<the profile's import and start>", "exec"), names)
        self._names = names
        if self.type == "cpu":
            return hide_accelerator() or was_needed
        self.supplied = adopt(self.type)
        if self.backend.test_base:
            use_base_class(self.backend.test_base)
        return was_needed or bool(self.supplied or self.backend.test_base)

    def _evaluate(self, expression: str) -> Any:
        self.start()
        return eval(expression, self._names)

    @property
    def module(self) -> Any:
        """Such as `torch.cuda`, or None. It may lack any function."""
        return getattr(sys.modules.get("torch"), self.type, None)

    @property
    def is_present(self) -> bool:
        return torchs_accelerator() == self.type

    @property
    def is_simulated(self) -> bool:
        return hasattr(self.module, "kernel_launches")

    def count(self) -> int:
        return int(getattr(self.module, "device_count", lambda: 1)())

    def name(self) -> str:
        """Returns the chip's name, or "" if the backend does not tell it."""
        if self.backend.chip_name:
            return str(self._evaluate(self.backend.chip_name))
        return str(getattr(self.module, "get_device_name", str)())

    def holds(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.device.type == self.type)

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copies a CPU tensor to the device, without its gradient's history.

        If the device `has_strides`, the copy has the same strides and offset, and the same gaps.
        """
        import torch

        tensor = tensor.detach()
        is_plain = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if not (is_plain and tensor.numel()) or tensor.is_conj() or tensor.is_neg():
            return tensor.to(self.type, copy=True)
        geometry = tensor.shape, tensor.stride(), tensor.storage_offset()
        is_new = geometry[1:] == (torch.empty(tensor.shape, device="meta").stride(), 0)
        if is_new or not self.has_strides:
            return (tensor if is_new else tensor.contiguous()).to(self.type, copy=True)
        memory = tensor.new_empty(0).set_(tensor.untyped_storage())
        return memory.to(self.type, copy=True).as_strided(*geometry).detach()

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns the values on the CPU. A lazy device computes them now, and may raise."""
        import torch

        with torch.no_grad():
            return tensor.cpu().detach()

    @functools.cached_property
    def has_strides(self) -> bool:
        """Whether a tensor on the device can be a view with any strides and offset."""
        import torch

        values, geometry = torch.arange(8.0, dtype=torch.float32, device="cpu"), ((2, 2), (1, 3), 1)
        try:
            view = values.to(self.type).as_strided(*geometry)
            is_view = (view.stride(), view.storage_offset()) == geometry[1:]
            return is_view and torch.equal(view.cpu(), values.as_strided(*geometry))
        except Exception:
            return False

    @functools.cached_property
    def has_storage(self) -> bool:
        """Whether a tensor's `untyped_storage()` has its values, and can be shared by `set_`."""
        import torch

        values = torch.arange(4.0, dtype=torch.float32, device="cpu")
        try:
            tensor = values.to(self.type)
            if not (self.has_strides and tensor.untyped_storage().data_ptr()):
                return False
            shared = tensor.new_empty(0).set_(tensor.untyped_storage())
            return bool(torch.equal(shared.cpu(), values))
        except Exception:
            return False

    @property
    def wait_source(self) -> str:
        """A script's line that waits for the device, or "" if only a copy to the CPU does."""
        has_own = hasattr(self.module, "synchronize") and f"torch.{self.type}" not in self.supplied
        return self.backend.wait or (f"torch.{self.type}.synchronize()" if has_own else "")

    def wait(self, *results: object) -> None:
        """Waits for the device, which may raise an earlier op's error now.

        A lazy device computes only what is asked for, so pass the `results`, nested or not.
        """
        import torch
        from torch.utils._pytree import tree_leaves

        if self.backend.wait:
            self._evaluate(self.backend.wait)
        elif self.wait_source:
            self.module.synchronize()
        else:
            for each in tree_leaves(results):
                if isinstance(each, torch.Tensor) and self.holds(each):
                    self.fetch(each)

    def _problem_on(self, place: str) -> str:
        import torch

        # New numbers each time, or memory left from the last probe could pass this one. They do
        # not come from a generator, whose state belongs to the tests.
        numbers = [1.0 + byte for byte in os.urandom(_PROBE_SIZE)]
        values = torch.tensor(numbers, dtype=torch.float32, device="cpu").to(place)
        with contextlib.suppress(NotImplementedError):  # a young backend may have only copies
            values, numbers = values + values, [2 * number for number in numbers]
            if (total := values.sum().cpu().item()) != sum(numbers):
                return f"a sum gave {total:g}, not {sum(numbers):g}"
        return "" if values.cpu().tolist() == numbers else "an addition gave wrong values"

    def probe(self, every_device: bool = False) -> str:
        """Returns what a small sum shows to be wrong with the current device, or any, or else ""."""
        try:
            count = self.count() if every_device else 1
            places = [f"{self.type}:{i}" for i in range(count)] if count > 1 else [self.type]
            return next(filter(None, map(self._problem_on, places)), "")
        except Exception as error:
            return described(error)

    def _time_of_op(self, length: int) -> float:
        import torch

        start = time.perf_counter()
        with contextlib.suppress(Exception):  # the probe reports a device that does not work
            values = torch.ones(length, dtype=torch.float32, device="cpu").to(self.type)
            (values + values).cpu()
        return time.perf_counter() - start

    @functools.cached_property
    def speed(self) -> Speed:
        """Measured on first use, which takes seven small ops. The device's start is not counted."""
        self._time_of_op(_PROBE_SIZE)
        new, known = ([self._time_of_op(length) for length in _NEW_LENGTHS] for _ in range(2))
        return Speed(min(new), min(known))

    def activity(self) -> int | None:
        """Returns a count that grows as kernels run or memory is taken, if the backend has one."""
        module = self.module
        try:
            if self.is_simulated:
                return int(module.kernel_launches())
            if not module.is_initialized():
                return 0
            stats = [module.memory_stats(index) for index in range(self.count())]
            pinned: dict[str, int] = getattr(module, "host_memory_stats", dict)()
        except Exception:
            return None
        key = next((key for key in _CUMULATIVE if any(key in each for each in stats)), None)
        pinnings = sum(pinned.get(each, 0) for each in _CUMULATIVE_PINNED)
        return pinnings + sum(each.get(key, 0) for each in stats) if key else None

    @functools.cached_property
    def _made(self) -> list[int] | None:
        import torch

        kind, made = type(self.put(torch.zeros(1, dtype=torch.float32))), [0]
        if kind is torch.Tensor:
            return None
        new = kind.__new__

        def counting(*arguments: Any, **keywords: Any) -> Any:
            made[0] += 1
            return new(*arguments, **keywords)

        kind.__new__ = staticmethod(counting)
        return made

    def tensors_made(self) -> int | None:
        """Returns how many were made since the first call, if the device's tensors have a class of their own."""
        return self._made[0] if self._made else None

    def take_fallbacks(self) -> list[str]:
        """Returns the ops that ran on the CPU since the last call, if the profile can ask for them.

        A backend that only warns of a fallback is heard by `Fallbacks`.
        """
        if not self.backend.fallbacks:
            return []
        names = list(self._evaluate(self.backend.fallbacks))
        if self.backend.forget_fallbacks:
            self._evaluate(self.backend.forget_fallbacks)
        return sorted({str(name).removeprefix("aten::").partition(".")[0] for name in names})

    def precision_switches(self) -> dict[str, object]:
        """Returns those of the profile's switches that this version of the backend has, with values."""
        found = {}
        for switch in self.backend.reduced_precision:
            with contextlib.suppress(AttributeError):
                found[switch] = self._evaluate(switch)
        return found

    @property
    def precision_source(self) -> str:
        """A script's lines that do what `full_precision` does."""
        return "".join(f"{switch} = False\n" for switch in self.precision_switches())

    @contextlib.contextmanager
    def full_precision(self) -> Iterator[None]:
        """Turns off the modes that round inputs, such as TF32, in which sound kernels look wrong."""
        are_on = {switch: value for switch, value in self.precision_switches().items() if value}

        def set_all(values: dict[str, object]) -> None:
            # Upstream's helpers freeze the flags of torch.backends.
            with self._evaluate("torch.backends.__allow_nonbracketed_mutation()"):
                for switch, value in values.items():
                    owner, _, attribute = switch.rpartition(".")
                    setattr(self._evaluate(owner), attribute, value)

        set_all(dict.fromkeys(are_on, False))
        try:
            yield
        finally:
            set_all(are_on)
