import json
import os
import subprocess

from torchgraft.upstream.target import TARGET_CODE

QUEUE = "torch.autograd.Variable._execution_engine.queue_callback"
# The API, what a test does, and what the watch says of it.
CASES = [
    (QUEUE, f"x.register_hook(lambda _: {QUEUE}(int)); x.sum().backward()", "with no tensor"),
    (QUEUE, "x.sum().backward()", ""),
    ("torch.Generator.clone_state", "torch.Generator().clone_state()", "off the device"),
    ("torch.tril", "lower(x)", "on the CPU"),
    ("torch.tril", "t = Thread(target=lambda: torch.tril(x)); t.start(); t.join()", "on the CPU"),
    ("torch.tril", "table[0](x)", "called"),
    ("torch.ones", "torch.ones(2)", "off the device"),
    ("torch.Tensor.T", "x.T", "on the CPU"),
    ("torch.Tensor.device", "x.device", "on the CPU"),
    ("torch.Tensor.__add__", "x + x", "on the CPU"),
    ("torch.Tensor.__add__", "x * x", ""),
    ("torch.Size", "torch.Size([1])", "?"),
    ("torch.nn.Linear", "torch.nn.Linear(2, 2)", ""),
    ("torch.nn.Linear", "torch.nn.Linear(2, 2)(x)", "on the CPU"),
    ("torch.autograd.profiler.emit_itt", "torch.autograd.profiler.emit_itt()", ""),
    ("torch.no_grad", "with torch.no_grad(): pass", "with no tensor"),
    ("torch.random.fork_rng", "torch.random.fork_rng()", ""),
    ("torch.random.fork_rng", "with torch.random.fork_rng(): pass", "with no tensor"),
    ("torch._utils._get_device_index", "index(torch.device('xpu:1'))", "on the device"),
]
SCRIPT = """
import json, pkgutil, sys, torch
from threading import Thread
from torch import tril as lower
from torch._utils import _get_device_index as index
from torchgraft_target.worker.watch import Watch

table, said = [torch.tril], []
for api, body, _ in json.loads(sys.argv[1]):
    x, watch, before = torch.ones(2, 2, requires_grad=True), Watch([api]), pkgutil.resolve_name(api)
    with watch.watching():
        exec(body)
    assert pkgutil.resolve_name(api) == before, api
    said.append([api, body, watch.called])
print(json.dumps(said))
"""


def test_the_watch_says_where_the_api_itself_ran_and_leaves_it_as_it_was(python):
    env = os.environ | {"PYTHONPATH": str(TARGET_CODE)}
    said = subprocess.check_output([python, "-c", SCRIPT, json.dumps(CASES)], env=env)
    assert list(map(tuple, json.loads(said))) == CASES
