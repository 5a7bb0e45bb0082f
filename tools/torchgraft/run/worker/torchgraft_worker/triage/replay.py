"""Runs a captured call alone, on the CPU and on the device. Only a difference seen here counts."""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import resource
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..channel import Message
from ..processes import keep_simulated_device
from .calls import Call, leaves, mapped
from .differences import (
    CpuEnding,
    Difference,
    Kind,
    Path,
    error_line,
    find_difference,
    in_double_precision,
    is_other_error,
    is_rounding,
    plain,
    same_bytes,
)
from .scripts import DRAWS, MEAN_MARGIN, STANDARD_ERRORS, CallSource, write_script
from .watching import random_draws

HANGS = "the call does not return"
_HANG_SECONDS = 5
_START_SECONDS = 60
_PYTHON_ERROR = 1  # the exit status

Function = Callable[[str], Any]


@contextlib.contextmanager
def _marking_new_memory() -> Iterator[None]:
    """Memory that an op leaves unwritten then holds NaN, or the largest integer."""
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warned)


def _unspecified(call: Call, function: Function, expected: Any) -> set[Path]:
    """The outputs in which the CPU does not even agree with itself."""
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
    """Each device has random numbers of its own, but their means must agree."""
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


def _defined(source: CallSource) -> Function:
    names = {"torch": torch, "data": source.data, "inf": math.inf, "nan": math.nan}
    exec(source.text, names)
    function: Function = names["call"]
    return function


def _is_only_rounding(call: Call, difference: Difference, gradient: bool) -> bool:
    if not difference.rtol or difference.is_signless:
        return False
    precise = call.changed(lambda each: replace(each, values=in_double_precision(each.values)))
    try:
        exact = dict(leaves(_defined(CallSource(precise, gradient))("cpu")))[difference.path]
        return is_rounding(difference, plain(exact))
    except Exception:  # the op has no such form
        return False


def cpu_ending(call: Call) -> CpuEnding:
    """Only for a call that is known not to crash the CPU."""
    try:
        call.run_on_cpu()
    except Exception as error:
        return CpuEnding(error_line(error))
    return CpuEnding()


def dtype_of(call: Call) -> torch.dtype | None:
    """A factory has the dtype of its result."""
    if call.dtype:
        return call.dtype
    if cpu_ending(call).error:
        return None
    results = (value for _, value in leaves(call.run_on_cpu()))
    return next((value.dtype for value in results if isinstance(value, torch.Tensor)), None)


@dataclass(frozen=True)
class Replayer:
    device: str
    vendor_import: str  # if the tests have imported it, since that may change what ops do
    may_fork: bool
    rounded: set[str] = field(default_factory=set)  # ops that differed, but only by their rounding

    @classmethod
    def of(cls, settings: Message) -> Replayer:
        vendor = settings["vendor_import"] if settings["vendor_import"] in sys.modules else ""
        return cls(settings["device_type"], vendor, settings["comparing"]["may_fork"])

    def _other_error(self, function: Function, refusal: Exception) -> Difference | None:
        try:
            function(self.device)
        except Exception as error:
            if is_other_error(refusal, error):
                ending = CpuEnding(error_line(refusal))
                return Difference(Kind.UNSUPPORTED, (), ending, error_line(error))
        return None

    def _compare(self, call: Call, gradient: bool) -> Difference | None:
        function = _defined(CallSource(call, gradient))
        try:
            with random_draws() as drew:
                expected = function("cpu")
        except Exception as refusal:
            return None if gradient else self._other_error(function, refusal)
        try:
            got = function(self.device)
            torch.get_device_module(self.device).synchronize()
        except Exception as error:
            return Difference(Kind.UNSUPPORTED, (), CpuEnding(), error_line(error))
        if gradient:  # each is where its input is, which may be the CPU
            got = mapped(got, torch.Tensor, lambda each: each.to(self.device))
        if drew[0]:
            return find_difference(call, expected, got, None) or _of_distribution(
                function, self.device
            )
        if not find_difference(call, expected, got):
            return None
        found = find_difference(call, expected, got, _unspecified(call, function, expected))
        if found and _is_only_rounding(call, found, gradient):
            self.rounded.add(call.op.name)
            return None
        return found

    def difference(self, call: Call, gradient: bool = False) -> Difference | None:
        """None also if no script could make the call."""
        try:
            with warnings.catch_warnings(), torch.set_grad_enabled(gradient):
                warnings.simplefilter("ignore")
                found = self._compare(call, gradient)
        except Exception:
            return None
        return replace(found, kind=Kind.GRADIENT) if found and gradient else found

    def is_within(self, call: Call, rtol: float, atol: float) -> bool:
        """Whether the device's results, and its gradients if any are wanted, are that close."""
        wants_gradient = any(operand.requires_grad for operand in call.operands)
        try:
            for gradient in dict.fromkeys((False, wants_gradient)):
                function = _defined(CallSource(call, gradient))
                with torch.set_grad_enabled(gradient):
                    pair = function(self.device), function("cpu")
                torch.testing.assert_close(
                    *pair, rtol=rtol, atol=atol, equal_nan=True, check_device=False
                )
        except Exception:
            return False
        return True

    def holds(self, dtype: torch.dtype) -> bool:
        """Whether the device can have a tensor of that dtype at all."""
        for make, arguments in ((torch.empty, [[1]]), (torch.empty_strided, [[1], [1]])):
            with contextlib.suppress(Exception):
                make(*arguments, dtype=dtype, device=self.device)
                return True
        return False

    def script(self, call: Call, difference: Difference) -> str:
        return write_script(call, difference, self.device, self.vendor_import)

    def fails(self, script: str, cpu_refuses: bool) -> bool:
        """For a script that cannot crash. It must get as far as its check."""
        definitions, _, check = script.rpartition("\n\n\n")
        names: dict[str, Any] = {}
        try:
            exec(definitions, names)
            if not cpu_refuses:
                names["call"]("cpu")
        except Exception:
            return False
        try:
            exec(check, names)
        except Exception:
            return True
        return False

    def death(self, call: Call, expected: CpuEnding) -> Difference | None:
        """Runs the call in another process, and says how that ended if it did not end well."""
        run = self._in_fork if self.may_fork else self._in_new_process
        try:
            status = run(call, expected)
        except Exception:
            return None
        if status in (0, _PYTHON_ERROR):
            return None
        ending = f"the process exits with status {status}"
        if status == -signal.SIGALRM:
            ending = HANGS
        elif status < 0:
            ending = f"the process is killed by {signal.Signals(-status).name}"
        return Difference(Kind.CRASH, (), expected, ending)

    def _in_fork(self, call: Call, expected: CpuEnding) -> int:
        function = _defined(CallSource(call, gradient=False))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that this process has threads
            child = os.fork()
        if child:
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            keep_simulated_device()
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            torch.set_num_threads(1)  # the parent's threads are not here
            if not expected.error:
                function("cpu")
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_HANG_SECONDS)
            function(self.device)
            os._exit(0)
        finally:
            os._exit(_PYTHON_ERROR)

    def _in_new_process(self, call: Call, expected: CpuEnding) -> int:
        script = self.script(call, Difference(Kind.CRASH, (), expected)).encode()
        try:
            done = subprocess.run(
                [sys.executable, "-"],
                input=script,
                capture_output=True,
                timeout=_START_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return -signal.SIGALRM
        return done.returncode
