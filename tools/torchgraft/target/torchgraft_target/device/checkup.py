"""Tries each thing that torchgraft asks of a backend, for `doctor`. `sync/backend_checkup.py` words it.

A trial returns what it saw, and raises if the backend lacks the thing.
"""

import contextlib
import ctypes
import functools
import json
import sys
from collections.abc import Callable, Iterator

from .. import processes
from ..encoding import decode
from ..errors import described
from .device import Device, torchs_accelerator
from .recorder import HIDDEN_OPS, sees_ops

_SECONDS = 600  # for each trial. The first may build the vendor's extension
_DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


class Lacks(Exception):
    """Says what the backend lacks, in words for the user."""


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Lacks(otherwise)


class _Trials:
    def __init__(self, device: Device, recorder: str, interceptor: str) -> None:
        self.device, self._recorder, self._interceptor = device, recorder, interceptor

    def start(self) -> str:
        device = self.device
        device.start()
        found = torchs_accelerator()
        _need(device.is_present, f"it has {'no accelerator' if found == 'cpu' else found}")
        return f"{'simulated ' * device.is_simulated}{device.type} devices: {device.count()}"

    def copies(self) -> str:
        import torch

        values = torch.arange(6.0)
        there = self.device.put(values)
        _need(self.device.holds(there), f"a copy to the device is on {there.device}")
        _need(torch.equal(self.device.fetch(there), values), "a copy comes back with other values")
        return "a tensor goes to the device, and comes back"

    def probe(self) -> str:
        problem = self.device.probe(every_device=True)
        _need(not problem, problem)
        speed = self.device.speed
        first = f", or {speed.new_shape * 1000:.0f} ms with a new shape" if speed.compiles else ""
        return f"a small op takes {speed.known_shape * 1000:.2f} ms{first}"

    def device_tests(self) -> str:
        from torch.testing._internal import common_device_type, common_utils

        class Test(common_utils.TestCase):  # type: ignore[misc]
            def test(self, device: str) -> None:
                seen.append(device)

        seen: list[str] = []
        scope = {"Test": Test}
        allowed = {"allow_xpu": True, "allow_mps": True}
        common_device_type.instantiate_device_type_tests(Test, scope, **allowed)
        for made in scope.values():
            made.setUpClass()
            for name in [name for name in vars(made) if name.startswith("test")]:
                made(name).debug()
        _need(any(each.startswith(self.device.type) for each in seen), "torch makes none for it")
        supplied = ", ".join(self.device.supplied)
        return f"they run; torchgraft supplies {supplied}" if supplied else "they run"

    def recorded_ops(self) -> str:
        _need(self._recorder, "the recorder was not built")
        _need(sees_ops(self._recorder, self.device), HIDDEN_OPS)
        return "the recorder sees them"

    def comparing_ops(self) -> str:
        _need(self._interceptor, "the library for it was not built")
        ctypes.PyDLL(self._interceptor)
        return "the library for it builds and loads"

    def dtypes(self) -> str:
        import torch

        lacking = _DTYPES.split()
        for name in _DTYPES.split():
            with contextlib.suppress(Exception):
                values = torch.ones(2, dtype=getattr(torch, name))
                back = self.device.fetch(self.device.put(values))
                if back.dtype == values.dtype and torch.equal(back, values):
                    lacking.remove(name)
        _need(not lacking, f"it cannot hold {', '.join(lacking)}")
        return "it holds all the usual ones"

    def gradients(self) -> str:
        import torch

        values = self.device.put(torch.ones(2)).requires_grad_()
        (gradient,) = torch.autograd.grad(values + values, values, self.device.put(torch.ones(2)))
        _need(self.device.fetch(gradient).tolist() == [2, 2], "that of an addition is wrong")
        return "a backward pass runs"

    def strides(self) -> str:
        _need(self.device.has_strides, "as_strided gives no view with the strides asked for")
        return "as_strided works"

    def storage(self) -> str:
        _need(self.device.has_storage, "its tensors have no storage that others can share")
        return "its tensors have storage"

    def waiting(self) -> str:
        _need(self.device.wait_source, "it has no synchronize()")
        self.device.wait()
        return self.device.wait_source

    def memory_statistics(self) -> str:
        import torch

        self.device.put(torch.ones(2))
        _need(self.device.activity(), "memory_stats() is missing, or counts no allocations")
        return "they count allocations"

    def chip_name(self) -> str:
        name = self.device.name()
        _need(name, "it has no get_device_name()")
        return name

    def fallbacks(self) -> str:
        self.device.take_fallbacks()
        return "the backend lists them" if self.device.backend.fallbacks else ""

    def full_precision(self) -> str:
        with self.device.full_precision():
            found = self.device.precision_switches()
        lacking = [each for each in self.device.backend.reduced_precision if each not in found]
        _need(not lacking, f"there is no {', '.join(lacking)}")
        return f"{', '.join(found)} can be turned off" if found else ""


Answers = dict[str, tuple[bool, str]]


def _tried(trials: _Trials, names: list[str]) -> Iterator[Answers]:
    answers: Answers = {}
    for name in names:
        yield answers | {name: (False, "")}  # which stands if the trial ends the process
        processes.restart_clock()
        trial: Callable[[], str] = getattr(trials, name)
        try:
            trials.device.start()
            answers[name] = True, trial()
        except Exception as error:
            answers[name] = False, str(error) if isinstance(error, Lacks) else described(error)
        if name == "start" and not answers[name][0]:
            break
    yield answers


def main() -> None:
    """Runs the trials in a child, and those that are left in another if one of them ends it."""
    backend, recorder, interceptor, *names = sys.argv[1:]
    trials = _Trials(Device(decode(backend)), recorder, interceptor)
    answers: Answers = {}
    while (due := [name for name in names if name not in answers]) and answers.get("start", [1])[0]:
        end = processes.run_in_child(functools.partial(_tried, trials, due), _SECONDS)
        ending = f"it ends the process, with status {end.status}" if end.in_time else "it hangs"
        for name, (has, detail) in end.answer.items():
            answers[name] = has, detail if has else detail or ending
    print("\n" + json.dumps(answers))
