"""For api_suites.py, on the simulator: each kind of fault on each op that a suite's API dispatches."""

import json
import re
import runpy
import sys
import unittest
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # once, and not in each child
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchgraft_inspect.isolation import Died, isolated
from torchgraft_sim.faults import KINDS, Fault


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


def _passes(suite: dict[str, Any]) -> bool:
    (kind,) = (v for n, v in suite.items() if n.startswith("Test") and n != "TestCase")
    result = unittest.TestResult()
    result.failfast = True
    # The tests of values first, which end most trials at once.
    names = reversed(unittest.defaultTestLoader.getTestCaseNames(kind))
    unittest.TestSuite(map(kind, names)).run(result)
    return result.wasSuccessful()


def _dispatched(suite: dict[str, Any]) -> dict[str, str]:
    """In the API's calls and their backward passes, and not where the suite prepares or compares."""
    forward, backward = Recorder(), Recorder()
    suite["placed"].__globals__["api"] = forward.around(suite["api"])
    torch.autograd.grad = backward.around(torch.autograd.grad)
    _passes(suite)
    return dict.fromkeys(sorted(backward.ops), "backward") | dict.fromkeys(
        sorted(forward.ops), "call"
    )


def _trial(suite: dict[str, Any], op: str, kind: str) -> list[bool]:
    try:
        fault = Fault(op, kind)
    except ValueError:  # an op with no kernel of that kind
        return [False, False]
    passed = _passes(suite)
    return [fault.fired > 0, not passed]


def main(path: str) -> None:
    torch.set_num_threads(1)
    suite = runpy.run_path(path)
    if suite["api"] is suite["reference"]:  # no fork survives a transform's backward pass
        for name in set(re.findall(r"cases\(torch\.(\w+)", Path(path).read_text())):
            suite["cases"](getattr(torch, name))  # once, and not in each child
    rows = []
    for op, phase in isolated(lambda: _dispatched(suite)).items():
        for kind in KINDS:
            try:
                fired, caught = isolated(lambda op=op, kind=kind: _trial(suite, op, kind))
            except Died:  # a crash fails the suite too
                fired = caught = True
            rows += [
                [op.removeprefix("aten::").removesuffix(".default"), kind, caught, phase]
            ] * fired
    print(json.dumps(rows))


if __name__ == "__main__":
    main(sys.argv[1])
