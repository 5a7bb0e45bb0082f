"""`Device`, on small backends that each lack something, and on torch-xla."""

import tomllib
from pathlib import Path

import pytest

from support import as_json, outcomes, posing_as_hardware, torchgraft, write
from torchgraft.simulator.launch import with_python_path
from torchgraft.upstream.target import TARGET_CODE

SMALL = with_python_path({}, [Path(__file__).parent / "small"])
TOY = """
    device_type = "toy"
    import = "torch_toy"

    [calls]
    start = "torch_toy.register_toy()"
"""
TESTS = """
    import torch
    from torch.testing._internal.common_device_type import instantiate_device_type_tests
    from torch.testing._internal.common_utils import TestCase, run_tests

    kept = torch.ones(2).to(torch.accelerator.current_accelerator())

    class Test(TestCase):
        def test_copies(self, device):
            torch.ones(2).to(device)

        def test_changes_what_is_there(self, device):
            kept.copy_(kept.detach())

        def test_idle(self, device):
            self.assertEqual(torch.ones(2).sum().item(), 2)

        def test_only_names_it(self, device):
            with torch._subclasses.FakeTensorMode():
                fake = torch.empty(2, device=device)
            self.assertEqual((fake + 1).device.type, self.device_type)

        def test_wrong(self, device):
            self.assertEqual(torch.ones(2).to(device).cpu().tolist(), [1, 2])

    instantiate_device_type_tests(Test, globals(), except_for=["cpu"])

    if __name__ == "__main__":
        run_tests()
"""


def run(folder, python, profile, tests, *flags, status=0, **variables):
    write(folder, {"tree/test_it.py": tests, "own.toml": profile or ""})
    backend = "own.toml" if profile else "xla"
    where = ("--tree", "tree", "--out", "out", "--python", python, "--backend", backend)
    return as_json("run", *where, *flags, cwd=folder, env=SMALL | variables, status=status)


def check_verdicts(report, device):
    found = {t["id"].rpartition("::test_")[2]: t for t in report["tests"]}
    assert {name: (t["outcome"], t["used_device"]) for name, t in found.items()} == {
        f"copies_{device}": ("passed", True),
        f"changes_what_is_there_{device}": ("passed", True),
        f"idle_{device}": ("passed", False),
        f"only_names_it_{device}": ("passed", False),
        f"wrong_{device}": ("failed", True),
    }


@pytest.mark.parametrize(
    "lacks", ["synchronize", "memory_stats", "dispatch", "module", "arithmetic"]
)
def test_a_backend_that_lacks_something_gets_true_verdicts(tmp_path, newest_python, lacks):
    check_verdicts(run(tmp_path, newest_python, TOY, TESTS, status=1, TOY_LACKS=lacks), "toy")


CHECKS = """
import sys, torch
from torchgraft_target.device import Device

device = Device.current()
assert device.start() and not device.start()
import torch_toy

view = torch.arange(12.0).view(3, 4)[1:, ::2]
there = device.put(view)
assert device.holds(there) and type(device.fetch(there)) is torch.Tensor
assert device.fetch(there).tolist() == [[4, 6], [8, 10]]
geometry = there.stride(), there.storage_offset()
assert geometry == (((2, 1), 0) if "as_strided" in torch_toy.LACKS else ((4, 2), 4))
assert not device.has_storage
device.wait({"nested": [there]})
there.lgamma()
assert (device.take_fallbacks(), device.take_fallbacks()) == (["lgamma"], [])
with device.full_precision():
    assert not torch_toy.allow_rounding
assert torch_toy.allow_rounding
print(device.start_source + device.precision_source + device.wait_source, end="")
"""


@pytest.mark.parametrize(
    ("lacks", "wait"), [("", "torch.toy.synchronize()"), ("as_strided,synchronize", "")]
)
def test_copies_keep_what_the_backend_can_hold(tmp_path, newest_python, lacks, wait):
    calls = """
    fallbacks = "torch_toy.on_cpu"
    forget_fallbacks = "torch_toy.on_cpu.clear()"
    reduced_precision = ["torch_toy.allow_rounding", "torch_toy.of_a_later_version"]
    """
    write(tmp_path, {"toy.toml": TOY + calls})
    path = f"{SMALL['PYTHONPATH']}:{TARGET_CODE}"
    flags = ("--python", newest_python, "--backend", "toy.toml", "--", "-c", CHECKS)
    done = torchgraft("exec", *flags, cwd=tmp_path, env={"PYTHONPATH": path, "TOY_LACKS": lacks})
    start = "import torch\nimport torch_toy\ntorch_toy.register_toy()\n"
    assert done.stdout == f"{start}torch_toy.allow_rounding = False\n{wait}"


def test_a_profile_gives_variables_and_a_base_class(tmp_path, newest_python):
    variables = """
    [variables]
    default = { A = "profile", B = "profile" }
    always = { C = 1 }
    unset = ["D"]
    blocking = { E = "1" }
    """
    base = """
        class TEST_CLASS(PrivateUse1TestBase):
            is_ours = True
    """
    write(tmp_path, {"base.py": base})
    tests = """
        import os, torch
        from torch.testing._internal.common_device_type import instantiate_device_type_tests
        from torch.testing._internal.common_utils import TestCase

        class Test(TestCase):
            def test_it(self, device):
                assert self.is_ours
                assert [*map(os.environ.get, "ABCDE")] == ["profile", "user", "1", None, None]

        instantiate_device_type_tests(Test, globals(), except_for=["cpu"])
    """
    profile = f'    test_base = "base.py"{TOY}{variables}'
    report = run(tmp_path, newest_python, profile, tests, B="user", C="user", D="user")
    assert outcomes(report) == {"test_it_toy": "passed"}


def test_a_slow_start_is_no_part_of_a_test(tmp_path, newest_python):
    tests = "import torch\n\ndef test_first():\n    torch.ones(1).to('toy')\n"
    report = run(tmp_path, newest_python, TOY, tests, "--timeout", 1.5, TOY_START_SECONDS="3")
    assert outcomes(report) == {"test_first": "passed"}


def test_the_cpu_backend_hides_a_device_that_is_there_anyway(tmp_path, newest_python):
    tests = """
        import torch

        def test_it():
            assert hasattr(torch, "toy")
            assert torch.accelerator.current_accelerator(check_available=True) is None
    """
    profile = TOY.replace('"toy"', '"cpu"')
    assert outcomes(run(tmp_path, newest_python, profile, tests)) == {"test_it": "passed"}


def test_a_profiles_module_is_imported_beside_a_device_that_is_there(tmp_path, python):
    profile = 'device_type = "npu"\nimport = "colorsys"\n'
    tests = "import sys, torch\n\ndef test_it():\n    assert torch.ones(1).npu() and 'colorsys' in sys.modules\n"
    report = run(tmp_path, python, profile, tests, **posing_as_hardware(python, 1))
    assert outcomes(report) == {"test_it": "passed"}


def test_init_finds_a_plug_in_and_doctor_says_what_it_lacks(tmp_path, newest_python):
    env = SMALL | {"TOY_LACKS": "as_strided,synchronize,get_device_name"}
    assert as_json("init", "--python", newest_python, cwd=tmp_path, env=env)["backend"] == "toy"
    config = tomllib.loads((tmp_path / "torchgraft.toml").read_text())
    assert config["releases"] == {"2.13.0": {"python": str(newest_python)}}
    profile = tomllib.loads((tmp_path / "backends/toy.toml").read_text())
    assert (profile["import"], profile["calls"]["start"]) == (
        "torch_toy",
        "torch_toy.register_toy()",
    )

    checks = as_json("doctor", cwd=tmp_path, env=env)["checks"]
    first = [check["name"] for check in checks].index("backend toy")
    notes = {c["name"] for c in checks[first:] if c["status"] != "ok"} - {"Ray"}
    assert notes == {"strides", "storage", "waiting", "chip name", "fallbacks"}


def test_init_writes_nothing_for_a_module_that_adds_no_device(tmp_path, python):
    for module, cause in (("json", "has no device after"), ("absent", "No module named 'absent'")):
        done = torchgraft("init", "--python", python, "--import", module, cwd=tmp_path, status=2)
        assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_xla_is_found_and_needs_no_profile(tmp_path, xla_python):
    assert as_json("init", "--python", xla_python, cwd=tmp_path)["backend"] == "xla"
    assert not (tmp_path / "backends").exists()
    # It compiles each shape, so its first tests have few.
    assert "test_dim_single*" in (tmp_path / "torchgraft.toml").read_text()


def test_xla_gets_true_verdicts_and_its_silent_fallbacks_are_seen(tmp_path, xla_python):
    more = """
        def test_more(self, device):
            x = torch.ones(2, device=device, requires_grad=True)
            (x.lgamma() + x * 2).sum().item()
            (x * 2).sum().backward()
            self.assertEqual(x.grad.cpu().tolist(), [2, 2])

        def test_idle("""
    report = run(
        tmp_path, xla_python, "", TESTS.replace("\n        def test_idle(", more), status=1
    )
    (last,) = [test for test in report["tests"] if "test_more" in test["id"]]
    assert (last["outcome"], last["fell_back"]) == ("passed", ["lgamma"])
    report["tests"].remove(last)
    check_verdicts(report, "xla")
