"""Runs a captured call alone, on the CPU and on the device. Only a difference seen here counts."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..device.probe import DeviceFailed, probe
from ..errors import described, error_line
from ..messages import Job, Settings
from .calls import Call, leaves, mapped, random_draws, tensors_in
from .differences import (
    CpuEnding,
    Difference,
    Kind,
    Path,
    find_difference,
    in_double_precision,
    is_other_error,
    is_rounding,
    plain,
    same_bytes,
)
from .scripts import DRAWS, MEAN_MARGIN, STANDARD_ERRORS, CallSource, write_script
from .trial import TrialEnd, TrialSettings, in_fork, in_new_process, wait_for

HANGS = "the call does not return"
# The simulator answers at once. Hardware may first have to compile a kernel.
_HANG_SECONDS, _HANG_SECONDS_OF_HARDWARE = 5, 60

Function = Callable[[str], Any]


@contextlib.contextmanager
def _marking_new_memory() -> Iterator[None]:
    """Makes memory that an op leaves unwritten hold NaN, or the largest integer."""
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warned)


def _unspecified(function: Function, expected: Any) -> set[Path]:
    """Returns the outputs in which the CPU does not even agree with itself."""
    with _marking_new_memory():
        again = dict(leaves(function("cpu")))
    return {
        path
        for path, value in leaves(expected)
        if isinstance(value, torch.Tensor) and not same_bytes(plain(value), plain(again[path]))
    }


def _means(function: Function, device: str) -> dict[Path, torch.Tensor]:
    means: dict[Path, list[torch.Tensor]] = {}
    for _ in range(DRAWS):
        for path, value in leaves(function(device)):
            if isinstance(value, torch.Tensor) and not value.is_complex():
                means.setdefault(path, []).append(plain(value).double().mean())
    return {path: torch.stack(each) for path, each in means.items()}


def _of_distribution(function: Function, device: str) -> Difference | None:
    """Compares the means of a random op, as each device has random numbers of its own."""
    from_device = _means(function, device)
    for path, expected in _means(function, "cpu").items():
        got = from_device[path]
        error = ((expected.var() + got.var()) / DRAWS).sqrt()
        allowed = STANDARD_ERRORS * error + MEAN_MARGIN * expected.abs().mean()
        # Well past the script's limit, so that the script fails every time.
        if (got.mean() - expected.mean()).abs() > 1.5 * allowed:
            texts = [f"a mean of {each.mean():.4g} over {DRAWS} calls" for each in (expected, got)]
            return Difference(Kind.VALUES, path, texts[0], texts[1], is_random=True)
    return None


def _defined(call: Call, gradient: bool) -> Function:
    source = CallSource(call, gradient)
    names = {"torch": torch, "data": source.data, "inf": math.inf, "nan": math.nan}
    exec(source.text, names)
    function: Function = names["call"]
    return function


def _is_only_rounding(call: Call, difference: Difference, gradient: bool) -> bool:
    if not difference.rtol or difference.is_signless:
        return False
    precise = call.changed(lambda each: replace(each, values=in_double_precision(each.values)))
    try:
        exact = dict(leaves(_defined(precise, gradient)("cpu")))[difference.path]
        return is_rounding(difference, plain(exact))
    except (RuntimeError, TypeError):  # the op has no such form
        return False


def cpu_ending(call: Call) -> CpuEnding:
    """Runs the call on the CPU, which it must be known not to crash."""
    try:
        call.run_on_cpu()
    except Exception as error:
        return CpuEnding(error_line(error))
    return CpuEnding()


def result_dtypes(call: Call) -> list[torch.dtype]:
    """Returns the dtypes of the CPU's results, or none if it refuses the call."""
    results = [] if cpu_ending(call).error else tensors_in(call.run_on_cpu())
    return [each.dtype for each in results]


def dtype_of(call: Call) -> torch.dtype | None:
    """Returns the call's main dtype. A factory has that of its result."""
    return call.dtype or next(iter(result_dtypes(call)), None)


def _passes_to_compare(call: Call) -> list[bool]:
    """Returns false for the forward pass, and True for the backward pass if a gradient is wanted."""
    return [False, True] if any(each.requires_grad for each in call.operands) else [False]


def _death_in_words(ending: TrialEnd) -> str:
    if ending.status is None:
        return ending.problem and "the device fails, and later ops with it"
    if ending.hangs:
        return HANGS
    if ending.status < 0:
        return f"the process is killed by {signal.Signals(-ending.status).name}"
    return f"the process exits with status {ending.status}"


@dataclass(frozen=True)
class Replayer:
    device: str
    vendor_import: str  # if the tests have imported it, since that may change what ops do
    may_fork: bool
    probes: bool  # False if a fault that the simulator was asked for fails every probe
    rounded: set[str] = field(default_factory=set)  # ops that differed, but only by their rounding
    errors: list[str] = field(default_factory=list)  # our own, for which something is not known

    @classmethod
    def of(cls, settings: Settings, job: Job) -> Replayer:
        vendor = settings.vendor_import if settings.vendor_import in sys.modules else ""
        return cls(settings.device_type, vendor, settings.fork_safe, job.probes)

    def has_failed(self) -> bool:
        return self.probes and bool(probe(self.device, every_device=False))

    def check_device(self) -> None:
        """Raises `DeviceFailed` if it has. After one bad launch, a card fails every later op."""
        if self.probes and (problem := probe(self.device, every_device=True)):
            raise DeviceFailed(problem)

    @contextlib.contextmanager
    def keeping_errors(self, op: str) -> Iterator[None]:
        """Ends the block at an error, and adds that to `errors`."""
        try:
            yield
        except Exception as error:
            self.errors.append(f"{op} could not be checked: {described(error)}")

    def _other_error(self, function: Function, refusal: Exception) -> Difference | None:
        try:
            function(self.device)
        except Exception as error:
            if is_other_error(refusal, error):
                ending = CpuEnding(error_line(refusal))
                return Difference(Kind.UNSUPPORTED, (), ending, error_line(error))
        return None

    def _compare(self, call: Call, gradient: bool, exactly: bool) -> Difference | None:
        function = _defined(call, gradient)
        try:
            with random_draws() as drew:
                expected = function("cpu")
        except Exception as refusal:  # or the op has no gradient
            return None if gradient else self._other_error(function, refusal)
        try:
            got = function(self.device)
            wait_for(self.device)
        except Exception as error:
            return Difference(Kind.UNSUPPORTED, (), CpuEnding(), error_line(error))
        if gradient:  # each is where its input is, which may be the CPU
            got = mapped(got, torch.Tensor, lambda each: each.to(self.device))
        if drew[0]:
            return find_difference(call, expected, got, None) or _of_distribution(
                function, self.device
            )
        if not find_difference(call, expected, got, exactly=exactly):
            return None
        found = find_difference(call, expected, got, _unspecified(function, expected), exactly)
        if found and _is_only_rounding(call, found, gradient):
            self.rounded.add(call.op.name)
            return None
        return found

    def compare(
        self, call: Call, gradient: bool = False, exactly: bool = False
    ) -> Difference | None:
        """Returns how the device differs from the CPU. Raises if the call cannot be compared."""
        with warnings.catch_warnings(), torch.set_grad_enabled(gradient):
            warnings.simplefilter("ignore")
            found = self._compare(call, gradient, exactly)
        return replace(found, kind=Kind.GRADIENT) if found and gradient else found

    def difference(
        self, call: Call, gradient: bool = False, exactly: bool = False
    ) -> Difference | None:
        """Compares, but returns None also if that cannot be done. `errors` then says why."""
        with self.keeping_errors(call.op.name):
            return self.compare(call, gradient, exactly)
        return None

    def any_difference(self, call: Call) -> Difference | None:
        """Returns any difference, however small, in a result or else in a gradient."""
        found = (self.difference(call, each, exactly=True) for each in _passes_to_compare(call))
        return next(filter(None, found), None)

    def is_slightly_off(self, call: Call, rtol: float, atol: float) -> bool:
        """Returns whether the device's results or gradients differ from the CPU's, and by no more."""
        differs = False
        for gradient in _passes_to_compare(call):
            if not (found := self.compare(call, gradient, exactly=True)):
                continue
            if not isinstance(found.expected, torch.Tensor):  # it is no matter of numbers
                return False
            function = _defined(call, gradient)
            with torch.set_grad_enabled(gradient):
                pair = function(self.device), function("cpu")
            try:
                torch.testing.assert_close(
                    *pair, rtol=rtol, atol=atol, equal_nan=True, check_device=False
                )
            except AssertionError:
                return False
            differs = True
        return differs

    def refusal_of(self, dtype: torch.dtype) -> str:
        """Returns the error with which the device refuses any tensor of that dtype, if it does."""
        refusal = ""
        for make, arguments in ((torch.empty, [[1]]), (torch.empty_strided, [[1], [1]])):
            try:
                make(*arguments, dtype=dtype, device=self.device)
                return ""
            except Exception as error:  # a backend written in Python may raise any
                refusal = error_line(error) or described(error)
        return refusal

    def holds(self, dtype: torch.dtype) -> bool:
        return not self.refusal_of(dtype)

    def narrows(self, name: str) -> bool:
        """Returns whether a cast to that dtype gives another one, as one to float64 does on an NPU."""
        dtype = getattr(torch, name, None)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return bool(dtype and torch.empty(1, device=self.device).to(dtype).dtype != dtype)
        except (RuntimeError, TypeError):  # it says that it cannot
            return False

    def script(self, call: Call, difference: Difference) -> str:
        return write_script(call, difference, self.device, self.vendor_import)

    def terms(self, may_hang: bool, repeats: int = 1) -> TrialSettings:
        seconds = _HANG_SECONDS if may_hang and self.may_fork else _HANG_SECONDS_OF_HARDWARE
        return TrialSettings(self.device, self.probes, seconds, repeats)

    def _ending_apart(self, call: Call, expected: CpuEnding) -> TrialEnd:
        function, terms = _defined(call, gradient=False), self.terms(may_hang=True)

        def prepare() -> Callable[[], object]:
            if not expected.error:
                function("cpu")
            return lambda: function(self.device)

        if self.may_fork and not (ending := in_fork(prepare, terms)).obstacle:
            return ending
        script = self.script(call, Difference(Kind.CRASH, (), expected))
        return in_new_process(script, not expected.error, terms)

    def death(self, call: Call, expected: CpuEnding) -> Difference | None:
        """Runs the call in another process, and says how it ended that, or spoilt its device.

        None also if it could not be tried. `errors` then says why.
        """
        with self.keeping_errors(call.op.name):
            ending = self._ending_apart(call, expected)
            if ending.obstacle:
                self.errors.append(f"{call.op.name} could not be tried alone: {ending.obstacle}")
            elif words := _death_in_words(ending):
                return Difference(Kind.CRASH, (), expected, words)
        return None
