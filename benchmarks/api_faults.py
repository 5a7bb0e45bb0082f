"""For api_suites.py, on the simulator: each kind of fault on each op that a suite's API dispatches.

torchgraft exec -- benchmarks/api_faults.py call|backward SUITE...
"""

import json
import multiprocessing
import re
import runpy
import sys
import unittest
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.testing._internal.common_modules  # once, and not in each child
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchgraft_sim.faults import KINDS, Fault
from torchgraft_target.apis.inspection.isolation import Died, isolated

Suite = dict[str, Any]
# Most faults show in these, which ends their trial at once.
_FIRST = ("test_values_float32", "test_same_seed_float32", "test_gradient_float32")


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.ops: set[str] = set()

    def around(self, function: Any) -> Any:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return recorded

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if any(torch.is_tensor(t) and t.device.type == "npu" for t in tree_leaves((args, result))):
            self.ops.add(f"{op._schema.name}.{op._overloadname}")
        return result


def _passes(suite: Suite, failfast: bool = True) -> bool:
    (kind,) = (v for n, v in suite.items() if n.startswith("Test") and n != "TestCase")
    result = unittest.TestResult()
    result.failfast = failfast
    names = unittest.defaultTestLoader.getTestCaseNames(kind)
    unittest.TestSuite(map(kind, sorted(names, key=lambda name: name not in _FIRST))).run(result)
    return result.wasSuccessful()


def _dispatched(suite: Suite, phase: str) -> list[str]:
    """In the API's calls, or in their backward passes. Not where the suite prepares or compares."""
    recorder, scope = Recorder(), suite["placed"].__globals__
    scope["DRAWS"] = 2
    if phase == "call":
        scope["api"] = recorder.around(suite["api"])
    else:
        torch.autograd.grad = recorder.around(torch.autograd.grad)
    _passes(suite, failfast=False)
    return sorted(recorder.ops)


def _trial(suite: Suite, op: str, kind: str) -> list[bool]:
    try:
        fault = Fault(op, kind)
    except ValueError:  # an op with no kernel of that kind
        return [False, False]
    passed = _passes(suite)
    return [fault.fired > 0, not passed]


def _trials(phase: str, path: str) -> dict[str, Any]:
    suite, caught = runpy.run_path(path), {}
    if suite["api"] is suite["reference"]:  # no fork survives a transform's backward pass
        for name in set(re.findall(r"cases\(torch\.(\w+)", Path(path).read_text())):
            for options in ({}, {"random": True}):
                suite["cases"](getattr(torch, name), **options)  # once, and not in each child
    for op in isolated(partial(_dispatched, suite, phase)):
        for kind in KINDS:
            try:
                fired, failed = isolated(partial(_trial, suite, op, kind))
            except Died as death:  # a crash fails the suite too
                fired, failed = True, "crashes" in str(death)
            if fired:
                caught[f"{op.removeprefix('aten::').removesuffix('.default')}={kind}"] = failed
    return {"suite": Path(path).name, "caught": caught}


if __name__ == "__main__":
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        for row in pool.imap_unordered(partial(_trials, sys.argv[1]), sys.argv[2:]):
            print(json.dumps(row), flush=True)
