"""Where values live."""

import ast

import pytest

from support import write
from torchgraft.backends.vocabulary import load_vocabulary
from torchgraft.review.behaviour.devices import place_name
from torchgraft.review.behaviour.flow import Flow
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.source.file import SourceFile


def read(body, vocabulary=None):
    helper = "def twice(t):\n    return t * 2\n"
    source = f"import torch\n{helper}def test_a():\n" + "".join(f"    {s}\n" for s in body)
    file = SourceFile("test/test_a.py", source.encode(), vocabulary)
    return file, file.definitions.functions["test_a"]


@pytest.mark.parametrize(
    ("expression", "place"),
    [
        ("x + 1", "cpu"),
        ("twice(x.npu())", "device"),
        ("x.to('xpu:1').sum()", "device:1"),
        ("torch.nn.Linear(2, 2).to(device_type)", "device"),
        ("x.cuda().cpu()", "cpu"),
        ("x.cuda() if ready else x", None),
        ("elsewhere(x)", None),
    ],
)
def test_the_place_of_an_expression(expression, place):
    file, test = read(["x = torch.ones(2)", f"y = {expression}"])
    device = Flow(file).place_of(test, test.body[-1].value)
    assert (device and place_name(device)) == place


def test_a_helper_that_runs_on_two_devices_has_no_one_place():
    file, test = read(["twice(torch.ones(2))", "twice(torch.ones(2).cuda())"])
    [product] = [n for n in ast.walk(file.tree) if isinstance(n, ast.BinOp)]
    assert Flow(file).place_of(test, product) is None


@pytest.mark.parametrize("move", [".mlu()", ".to('mlu:0')"])
def test_a_users_own_device_is_followed(tmp_path, move):
    write(tmp_path, {"mlu.toml": 'version = 1\ndevice_type = "mlu"\n'})
    body = [f"x = torch.ones(2){move}", "x + torch.ones(2)"]
    file, test = read(body, load_vocabulary(folder=tmp_path))
    assert [event.kind for event in Flow(file).events(test)] == [EventKind.MIXED]
    file, test = read(body)
    assert Flow(file).events(test) == []


OWN_MODULE = (
    "class Net(torch.nn.Module):",
    "    def __init__(self):",
    "        self.inner = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(2, 2))",
    "        self.scale = torch.nn.Parameter(torch.ones(2))",
    "        self.register_buffer('shift', torch.ones(2))",
    "    def forward(self, x):",
    "        return self.inner(x * self.scale + self.shift)",
)
ON_DEVICE = "torch.ones(2).npu()"


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ([*OWN_MODULE, f"Net().npu()({ON_DEVICE})"], ""),
        ([*OWN_MODULE, "torch.compile(Net().npu().half())(x)"], "MIXED"),
        ([*OWN_MODULE, "m = Net()", f"copy.deepcopy(m).npu()({ON_DEVICE})", "m(x)"], ""),
        ([*OWN_MODULE, "m = Net()", "if ready: m.npu()", "m(x)", f"m({ON_DEVICE})"], ""),
        ([*OWN_MODULE, "m = Net()", "m.extra = elsewhere()", f"m.extra({ON_DEVICE})"], "TOGETHER"),
        (["m = torch.nn.Linear(2, 2)", "if ready: m.npu()(x)"], "MIXED"),
        ([f"if torch.cuda.is_available(): pass\n    else: x + {ON_DEVICE}"], "MIXED"),
        ([f"for each in [{ON_DEVICE}, {ON_DEVICE}]: each + x"], "MIXED"),
        ([f"torch.rand(*shape, 2) + {ON_DEVICE}"], "MIXED"),
        ([f"x[{ON_DEVICE}]", f"{ON_DEVICE}[x]"], "MIXED"),
        (["gradcheck(lambda a: a + x, (x.npu(),))"], "MIXED"),
        (["@custom_op", "def op(a): a.numpy()", "op(x.npu())"], ""),
        ([f"torch.sparse_coo_tensor({ON_DEVICE}, {ON_DEVICE}, (2,)) + {ON_DEVICE}"], ""),
        ([f"elsewhere(x, {ON_DEVICE})"], "TOGETHER"),
        (["x.requires_grad_()", "x.npu().grad"], "LOST_LEAF"),
        (["y = x.requires_grad_().to(torch.half).npu()"], ""),
        (["items = [x]", "if isinstance(items, torch.Tensor): items.npu()"], ""),
    ],
)
def test_what_happens_in_a_function(body, kinds):
    file, test = read(["import copy", "x = torch.ones(2)", *body])
    assert {event.kind.name for event in Flow(file).events(test)} == set(kinds.split())


@pytest.mark.parametrize(("condition", "count"), [("ready", 1), ("device == 'cpu'", 0)])
def test_the_device_of_a_test_may_be_the_cpu_once_that_is_asked(condition, count):
    source = f"def test_a(device):\n x = torch.ones(2, device=device)\n if {condition}: x.numpy()"
    file = SourceFile("test/test_a.py", source.encode())
    assert len(Flow(file).events(file.definitions.functions["test_a"])) == count
