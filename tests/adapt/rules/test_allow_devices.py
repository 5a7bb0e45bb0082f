"""XPU and MPS get a copy of a test class only if the call that makes the copies allows them."""

import json
import subprocess

import pytest

from rule_examples import adapted
from support import as_json, torchgraft, write

GENERIC = "class TestA(TestCase):\n    def test_a(self, device): ...\n"
CALL = "instantiate_device_type_tests(TestA, globals())\n"
FILE = """\
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase

class TestAny(TestCase):
    def test_a(self, device): ...

class TestBoth(TestCase):
    def test_b(self, device): ...

class TestGpu(TestCase):
    def test_c(self, device): ...

class TestHost(TestCase):
    def test_d(self, device): ...

instantiate_device_type_tests(TestAny, globals())
instantiate_device_type_tests(TestBoth, globals(), only_for=("cpu", "cuda"))
instantiate_device_type_tests(
    TestGpu,
    globals(),
    only_for="cuda",
)
instantiate_device_type_tests(TestHost, globals(), only_for="cpu")
"""
# Runs torch's own function as on a machine with each device in turn. No test is run.
COLLECT = """
import json, sys, unittest
from torch.testing._internal import common_device_type as devices

usual = {"cuda": devices.CUDATestBase, "privateuse1": devices.PrivateUse1TestBase}
for base in (*usual.values(), devices.XPUTestBase, devices.MPSTestBase):
    base.primary_device = base.device_type + ":0"
made = {}
for present in ("cpu", "cuda", "privateuse1", "xpu", "mps"):
    devices.device_type_test_bases[:] = filter(None, [devices.CPUTestBase, usual.get(present)])
    devices.TEST_XPU, devices.TEST_MPS = present == "xpu", present == "mps"
    for name, source in json.load(open(sys.argv[1])).items():
        exec(source, scope := {"__name__": name})
        made.setdefault(name, {})[present] = sorted(
            f"{cls}.{test}"
            for cls, value in scope.items()
            if isinstance(value, type) and issubclass(value, unittest.TestCase)
            for test in unittest.defaultTestLoader.getTestCaseNames(value)
        )
print(json.dumps(made))
"""


@pytest.mark.parametrize(
    "interpreter",
    [
        "python",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("oldest_torch", "newest_torch")),
    ],
)
def test_torch_makes_the_classes(tmp_path, request, interpreter):
    write(tmp_path, {"up/test/test_a.py": FILE})
    sources = {"upstream": FILE}
    for backend in ("xpu", "mps", "npu"):
        folders = ("--upstream", "up", "--patches", f"{backend}-patches")
        torchgraft("adapt", *folders, "--backend", backend, cwd=tmp_path)
        torchgraft("adapt", *folders, "--check", cwd=tmp_path)  # the patch records the backend
        torchgraft("apply", *folders, "--out", backend, cwd=tmp_path)
        sources[backend] = (tmp_path / backend / "test/test_a.py").read_text()
    assert '    except_for=("cpu",),\n    allow_xpu=True,\n)' in sources["xpu"]
    assert "allow_" not in sources["npu"]
    write(tmp_path, {"sources.json": json.dumps(sources)})
    command = [request.getfixturevalue(interpreter), "-c", COLLECT, tmp_path / "sources.json"]
    made = json.loads(subprocess.check_output(command, cwd=tmp_path))
    for device in ("xpu", "mps"):
        assert made["upstream"][device] == made["npu"][device] == made["upstream"]["cpu"]
        assert set(made[device][device]) - set(made["upstream"]["cpu"]) == {
            f"{name}{device.upper()}.test_{test}_{device}"
            for name, test in (("TestAny", "a"), ("TestBoth", "b"), ("TestGpu", "c"))
        }
    for device in ("cpu", "cuda"):
        assert made["xpu"][device] == made["npu"][device] == made["upstream"][device]
    assert len(made["npu"]["privateuse1"]) == len(made["npu"]["cuda"]) == 6


@pytest.mark.parametrize(
    ("backend", "added"), [("xpu", ", allow_xpu=True"), ("mps", ", allow_mps=True"), ("sim", "")]
)
def test_a_workspace_gets_only_what_its_backend_needs(tmp_path, backend, added):
    config = f'release = "r"\nbackend = "{backend}"\n[releases.r]\nsource = "upstream_tests/r"\n'
    write(tmp_path, {"torchgraft.toml": config, "upstream_tests/r/test/test_a.py": GENERIC + CALL})
    report = as_json("adapt", "--diff", cwd=tmp_path)
    assert report["freed"] == report["left"] == []
    lines = [line for line in report["diff"].splitlines() if line.startswith("+inst")]
    assert lines == ([f"+instantiate_device_type_tests(TestA, globals(){added})"] if added else [])


CUDNN = "class TestA(TestCase):\n    def test_a(self, device):\n        torch.backends.cudnn.version()\n"


@pytest.mark.parametrize(
    ("code", "settings"),
    [
        (f"{CUDNN}if TEST_CUDA:\n    {CALL}", {}),
        (f"@requires_cuda\n{CUDNN}{CALL}", {}),
        (CUDNN + CALL.replace("))", '), only_for="cuda")'), {}),
        (GENERIC.replace("    def", "    @onlyCPU\n    def") + CALL, {}),
        (f"from other import TestA\nif TEST_CUDA and SM80OrLater:\n    {CALL}", {}),
        (GENERIC + CALL.replace("))", "), **options)"), {}),
        (GENERIC + CALL.replace("))", "), only_for=chosen())"), {}),
        (f"def instantiate_device_type_tests(cls, scope): ...\n{GENERIC}{CALL}", {}),
        (GENERIC + CALL, {"rules_off": ("allow-devices",)}),
        (GENERIC + CALL, {"tests": ("TestOther",)}),
    ],
)
def test_no_argument_where_it_would_do_nothing_or_harm(code, settings):
    assert "allow_" not in adapted(code, backend="xpu", **settings)[1]


@pytest.mark.parametrize(
    "code", [f"{GENERIC}if TEST_CUDA:\n    {CALL}", f"from other import TestA\n{CALL}"]
)
def test_behind_a_gate_that_opens_and_for_an_imported_class(code):
    assert "globals(), allow_xpu=True)" in adapted(code, backend="xpu")[1]
