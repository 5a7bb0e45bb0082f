"""`triage SCRIPT.py`: scripts that assert nothing, however they end."""

import json
from pathlib import Path

import pytest

from support import torchgraft, write

TRAINING = """\
import sys, threading, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3))
        self.lstm = nn.LSTM(4, 3, num_layers=2, dropout=0.2)

    def forward(self, images):
        features = checkpoint(self.body, images.clone(), use_reentrant=False)
        return self.lstm(features.flatten(2).permute(2, 0, 1))[0].float().erf().mean()

torch.manual_seed(0)
net = Net().npu()
optimizers = [torch.optim.Adam(net.parameters(), **{kind: True}) for kind in ("foreach", "fused")]
for step in range(int(sys.argv[1])):
    images = torch.randn(2, 2, 4, 4).to("npu", memory_format=torch.channels_last)
    with torch.autocast("npu"):
        loss = net(images)
    loss.backward()
    optimizers[step % 2].step()
    print(loss.item(), images.long()[0, 0, 0] % 5)
thread = threading.Thread(target=lambda: print(images.cos().sum()))
thread.start()
"""
# Each line meets one fault. The last shows whether the script went on with the right numbers.
MANY_FAULTS = """\
import torch
x = torch.linspace(1, 2, 6).npu()
a = x.exp()
b = x.lgamma()
c = x.view(2, 3).tril()
d = x.clone(memory_format=torch.contiguous_format).sqrt()
canvas = torch.zeros(12, device="npu")
torch.sin(x, out=canvas[2:8])
e = x.clamp(min=0) + x.clamp(min=1.5)
torch.nn.functional.embedding(torch.tensor([2]).npu(), x.view(2, 3))
f = torch.addcmul(x, x, torch.tensor(2.0))
g = x.clone().requires_grad_().tanh()
print(sum(each.sum().item() for each in (x, a, b, c, d, canvas, e, f, g)))
"""
FAULTS = {
    "exp=dtype": (3, "dtype", ""),
    "lgamma=unsupported": (4, "unsupported", ""),
    "tril=crash": (5, "crash", ""),
    "sqrt=input": (6, "values", "input"),
    "sin=overrun@out": (8, "values", "memory"),
    "clamp=values@earlier-call": (9, "values", ""),
    "embedding=silent": (10, "values", "not_raised"),
    "addcmul=unsupported@cpu-scalar": (11, "unsupported", ""),
    "tanh=gradient": (12, "gradient", ""),
}
RUN_EACH = "import runpy, sys\nfor script in sys.argv[1:]: runpy.run_path(script)"


@pytest.fixture
def triage(tmp_path, python):
    def run(text, *words, status=1):
        write(tmp_path, {"job.py": text})
        flags = ("--python", python, "--out", "out", "--format", "json")
        done = torchgraft("triage", "job.py", *flags, *words, cwd=tmp_path, status=status)
        return json.loads(done.stdout)

    return run


def printed(found):
    return Path(found["script"]["output"]).read_text()


def test_a_sound_device_gets_no_blame_and_the_script_runs_as_ever(triage, tmp_path, python):
    found = triage(TRAINING, "--", "12", status=0)
    assert (found["causes"], found["warnings"]) == ([], [])
    assert 0 < found["script"]["compared"] < found["script"]["calls"]
    plain = torchgraft("exec", "--python", python, "--", "job.py", "12", cwd=tmp_path)
    assert printed(found).splitlines()[-1] == plain.stdout.splitlines()[-1]


def test_narrow_faults_are_named_with_their_layers(triage):
    faults = ("native_batch_norm_backward=values@channels-last", "erf=values", "cos=values")
    causes = triage(TRAINING, *(f"--fault={each}" for each in faults), "--", "3")["causes"]
    assert [(each["op"], each["line"], each["module"], each["calls"]) for each in causes] == [
        ("erf", 12, "Net", 3),
        ("native_batch_norm_backward", 11, "body.1 (BatchNorm2d)", 3),
        ("cos", 24, "", 1),
    ]
    assert "channels last" in causes[1]["trigger"]
    assert causes[1]["backward_at"].endswith("job.py:21")
    assert "body.1 (BatchNorm2d)" in Path(causes[1]["bug_report"]).read_text()


def test_one_triage_finds_every_kind_of_fault(triage, tmp_path, python):
    found = triage(MANY_FAULTS, *(f"--fault={each}" for each in FAULTS))
    causes = {each["op"]: (each["line"], each["kind"], each["flaw"]) for each in found["causes"]}
    assert causes == {fault.partition("=")[0]: facts for fault, facts in FAULTS.items()}
    valid = "\n".join(line for line in MANY_FAULTS.splitlines() if "embedding" not in line)
    scripts = [each["repro"] for each in found["causes"]]
    sound = torchgraft(
        "exec", "--python", python, "--", "-c", f"{valid}\n{RUN_EACH}", *scripts, cwd=tmp_path
    )
    assert printed(found).splitlines()[-1] == sound.stdout.strip()


@pytest.mark.parametrize(
    ("text", "flags", "reason", "line", "ending"),
    [
        ("print(torch.ones(2))", (), "no_device_use", 0, ""),
        ("X.npu()\n{}['key']", (), "script_fails", 4, "KeyError: 'key'"),
        ("X.npu() + X", (), "mixes_devices", 3, "Expected all tensors"),
        ("X.npu()\nsys.exit(3)", (), "script_fails", 0, "status 3"),
        ("X.npu()\nos.abort()", (), "script_fails", 4, "SIGABRT"),
        ("X.npu()\ntime.sleep(99)", ("--timeout", "3"), "script_fails", 4, "no op ended"),
    ],
)
def test_a_script_that_goes_wrong_by_itself_blames_no_op(triage, text, flags, reason, line, ending):
    found = triage(f"import os, sys, time, torch\nX = torch.ones(2)\n{text}\n", *flags)
    (cause,) = found["causes"]
    assert (cause["op"], cause["reason"], cause["line"]) == (None, reason, line)
    assert ending in found["script"]["ending"]


@pytest.mark.parametrize(
    ("end", "flags"), [("os._exit(0)", ()), ("while True: x + 1", ("--seconds", "8"))]
)
def test_what_was_found_outlives_the_script(triage, end, flags):
    text = f"import os, torch\nx = torch.ones(2).npu()\nx.exp()\n{end}\n"
    found = triage(text, "--fault=exp=dtype", *flags)
    assert [(each["op"], bool(each["repro"])) for each in found["causes"]] == [("exp", True)]
    assert bool(found["incomplete"]) == bool(flags)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("missing.py",), "missing.py: the script cannot be read"),
        (("job.py", "--shard", "1/2"), "--shard is for the results of a run"),
        (("job.py", "--backend", "cpu"), "compares a device with the CPU"),
        (("out", "--fault", "add=values"), "--fault is for a script"),
    ],
)
def test_bad_usage(tmp_path, words, message):
    done = torchgraft("triage", *words, cwd=write(tmp_path, {"job.py": ""}), status=2)
    assert message in done.stderr
