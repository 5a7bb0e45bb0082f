import pickle
import subprocess

import pytest

from support import as_json, outcomes, torchgraft

CAPTURE = """
import io, os, pickle, numpy, torch

class Call:
    def __init__(self, *reduced): self.reduced = reduced
    def __reduce__(self): return self.reduced

def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return file.getvalue()

torch.manual_seed(1)
state = (torch.randn(1, 8, 32).half(), numpy.ones((1, 8, 32), "float16"))
case = {
    "init_param_args": (16, 32), "init_param_kwargs": {"device": torch.device("cpu")},
    "call_param_args": (torch.randn(20, 8, 16).half(), state), "call_param_kwargs": {},
    "needs_input_grad": {"args": (True, (False, True)), "kwargs": {}},
    "grad_output": [torch.randn(20, 8, 32).half()],
}
mkdir = Call(os.mkdir, (os.path.abspath("ran"),))
nested = Call(torch.storage._load_from_bytes, (saved(mkdir, _use_new_zipfile_serialization=False),))
files = {
    "plain": pickle.dumps(case),
    "zip": saved(case | {"grad_output": []}),
    "float32": saved(case | {"call_param_args": (torch.randn(2, 8, 16),), "grad_output": []}),
    "nested": pickle.dumps(case | {"grad_output": [nested]}),
    "zipped-call": saved(case | {"grad_output": [mkdir]}),
    "npu": saved(case, _use_new_zipfile_serialization=False).replace(
        b"X\\3\\0\\0\\0cpu", b"X\\5\\0\\0\\0npu:7"
    ),
}
for name, data in files.items():
    open(name, "wb").write(data)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, python):
    folder = tmp_path_factory.mktemp("captures")
    subprocess.run([python, "-c", CAPTURE], cwd=folder, check=True)
    return folder


@pytest.fixture
def replay(folder, python):
    def replay(name, *more, status=0):
        arguments = ("api", "replay", name, "--api", "torch.nn.LSTM", "--python", python, *more)
        return as_json(*arguments, cwd=folder, status=status)

    return replay


def gradients(report):
    names = (tensor["name"].removeprefix("gradient of ") for tensor in report["tensors"])
    return [name for name in names if name.startswith("args")]


def test_a_correct_half_lstm_passes_by_the_allowance_alone(replay):
    report = replay("plain")
    assert report["simulated"]
    assert gradients(report) == ["args[0]", "args[1][1]"]
    assert not replay("npu", "--strict", status=1)["passed"]


def test_a_small_error_fails_unless_a_threshold_allows_it(replay):
    fault = ("--fault", "tanh=precision")
    assert "and the CPU's has" in replay("float32", *fault, status=1)["tensors"][0]["flaw"]
    assert replay("float32", *fault, "--diff-thd", "0.1")["passed"]


def test_a_gradient_fault_fails_the_case_and_the_emitted_test(replay, folder, python):
    fault = ("--fault", "tanh=gradient")
    report = replay("zip", *fault, "--emit", "out/test_case.py", status=1)
    assert gradients(report) == ["args[0]", "args[1][0]", "args[1][1]"]
    failed = [tensor for tensor in report["tensors"] if not tensor["passed"]]
    assert all(tensor["name"].startswith("gradient") and tensor["worst"] for tensor in failed)
    assert "torchgraft" not in (folder / "out/test_case.py").read_text()
    run = ("run", "--tree", "out", "--python", python)
    assert set(outcomes(as_json(*run, cwd=folder)).values()) == {"passed"}
    assert set(outcomes(as_json(*run, *fault, cwd=folder, status=1)).values()) == {"failed"}


def test_the_op_that_raises_is_named(replay):
    assert replay("plain", "--fault", "float16=unsupported", status=1)["op"].startswith("aten.")


@pytest.mark.parametrize("name", ["nested", "zipped-call"])
def test_no_code_runs_from_a_capture(replay, folder, name):
    assert "it names posix.mkdir" in replay(name, status=2)["error"]
    assert not (folder / "ran").exists()


def test_emit_never_overwrites(tmp_path, python):
    (tmp_path / "case.pt").write_bytes(data := pickle.dumps({}))
    arguments = ("case.pt", "--api", "torch.sin", "--python", python, "--emit", "case.py")
    torchgraft("api", "replay", *arguments, cwd=tmp_path, status=2)
    assert (tmp_path / "case.pt").read_bytes() == data
