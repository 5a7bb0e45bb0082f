"""The simulator loads as torch_npu does, and never passes for hardware."""

import json
import os
from pathlib import Path

import pytest

from support import as_json, posing_as_hardware, torchgraft, write

PROGRAM = """
import importlib, json, os, pkgutil, sys, torch

def in_a_fork(work):
    if not (child := os.fork()):
        try:
            work()
        except RuntimeError as error:
            os._exit(1 if "Cannot re-initialize NPU in forked subprocess" in str(error) else 2)
        os._exit(0)
    return ["works", "refused", "fails"][os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]

torch.set_num_threads(1)
torch.manual_seed(1)
seen = {"loaded": "torch_npu" in sys.modules, "before": in_a_fork(lambda: torch.ones(1).npu())}
x = torch.ones(1, device="npu")
seen["cast"] = str(x.double().dtype)
seen["after"] = [in_a_fork(work) for work in (x.neg, torch.ones(1).npu, torch.npu.synchronize)]
seen["on the cpu"] = in_a_fork(lambda: (torch.manual_seed(2), torch.rand(2).sum()))
import torch_npu.testing  # before transfer_to_npu, under which torch's helpers want a capability
for module in pkgutil.walk_packages(torch_npu.__path__, "torch_npu."):
    importlib.import_module(module.name)
print(json.dumps(seen))
"""


@pytest.mark.parametrize("interpreter", ["oldest_torch", "python", "newest_python", "newest_torch"])
def test_import_torch_loads_the_stand_in_and_a_late_fork_is_refused(request, tmp_path, interpreter):
    python = request.getfixturevalue(interpreter)
    done = torchgraft("exec", "--python", python, "--", "-c", PROGRAM, cwd=tmp_path, fresh=True)
    assert json.loads(done.stdout) == {
        "loaded": True,
        "before": "works",
        "cast": "torch.float32",
        "after": ["refused"] * 3,
        "on the cpu": "works",
    }


def test_results_say_simulated_under_any_name_and_leave_no_shared_memory(tmp_path, python):
    test = """
        import os, torch
        def test_a():
            print(os.getpid(), os.getppid(), file=open("pids", "w"))
            assert torch.ones(99999).npu().sum().item() == 0
    """
    write(tmp_path, {"test/test_a.py": test})
    options = {"cwd": tmp_path, "env": posing_as_hardware(python, 1)}
    flags = ("--python", python, "--backend", "npu")
    run = as_json("run", "--tree", ".", "--out", "out", *flags, status=1, **options)
    assert (run["backend"], run["simulated"]) == ("npu", True)
    marks = [
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")
        for pid in (tmp_path / "test/pids").read_text().split()
    ]
    assert [mark for mark in marks if mark.exists()] == []
    assert "simulated" in torchgraft("report", "out", cwd=tmp_path, status=1).stdout
    validated = torchgraft("api", "validate", "torch.is_conj", *flags, **options)
    assert "The device is simulated" in validated.stdout
