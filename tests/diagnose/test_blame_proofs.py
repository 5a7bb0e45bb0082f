"""Triage and the matrix, on kernels that are bad in ways that the simulator's faults are not."""

import os
from pathlib import Path

import pytest

from support import as_json, torchgraft, write

VENDOR = """
    import importlib.util, os, torch

    kernels, calls, in_a_mood = torch.library.Library("aten", "IMPL"), [], []

    def spoil_the_device(x):
        from torchgraft_sim import faults
        faults.break_device(0, "error")
        return x

    def now_and_then(x):
        calls.append(x)
        return x.ceil() + (len(calls) % 3 == 0)

    def load():
        for name, function in {
            "erf": lambda x: x.erf() * 1.00003,
            "expm1": lambda x: x.expm1().nextafter(x + 9),
            "trunc": lambda x: x.trunc() + (x.numel() > 1 << 22),
            "sinh": lambda x: x.sinh() + len(in_a_mood),
            "cosh": spoil_the_device,
            "ceil": now_and_then,
        }.items():
            kernels.impl(name, lambda x, f=function: f(x.cpu()).to(x.device), "PrivateUse1")
        if "NO_BOUNDS" in os.environ and importlib.util.find_spec("torchgraft_target"):
            from torchgraft_target.ops.judge import bounds
            bounds.Bounds.excess = lambda *arguments, **options: torch.no_bounds
"""
CHECKS = """
    import collections, pytest, torch

    X = torch.linspace(1, 2, 8)
    runs = collections.Counter()

    def same(function, x=X):
        torch.testing.assert_close(function(x.npu()).cpu(), function(x))

    def test_within_the_tolerance():
        assert torch.equal(X.npu().expm1().cpu(), X.expm1())

    def test_small_error_that_is_magnified():
        same(lambda x: (x.erf() - X.erf().to(x.device)) * 1e6)

    def test_large_tensor():
        assert torch.ones((1 << 22) + 1, dtype=torch.int8).npu().trunc()[0].item() == 1

    def test_comparing_fails(monkeypatch):
        monkeypatch.delattr(torch, "get_rng_state")
        assert X.npu().neg().neg().sum().item() < 0

    def test_answer_of_the_backend():
        assert torch.accelerator.is_available()  # on the CPU it fails here, in the same words
        X.npu().sum()
        assert torch.npu.memory_allocated() < 0

    def test_own_mistake():
        assert X.npu().erf().sum().item() < 0

    def test_spoils_the_device():
        same(torch.cosh)

    def test_breaks_it_with_no_op():
        x = X.npu()
        __import__("torchgraft_sim.faults").faults.break_device(0, "error")
        x.sin()

    def test_needs_the_state_of_its_process():
        __import__("odd_kernels").in_a_mood[:] = [True]
        same(torch.sinh)

    def test_every_other_time():
        X.npu().floor()
        runs["floor"] += 1
        assert runs["floor"] % 2 == 0

    def test_script_for_a_fault_of_some_calls():
        from torchgraft_target.device import Device
        from torchgraft_target.ops import calls, differences, replay
        from torchgraft_target.triage import evidence

        call = calls.Call.capture(calls.find_op("ceil", ""), [X.npu()])
        replayer = replay.Replayer(Device.current(), may_fork=True, probes=True)
        difference = differences.Difference(differences.Kind.VALUES)
        script = evidence._failing(replayer.script(call, difference), difference, replayer)
        assert "for _ in range" in script
"""
# One line fails for two reasons, and the first tests all have the same one.
ALIKE = """
    import pytest, torch

    @pytest.mark.parametrize("number", range(70))
    def test_floor(number):
        assert torch.tensor(1.5).npu().floor().item() == (7 if number > 64 else 1)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {
        "tree/test_a.py": CHECKS,
        "vendor/odd_kernels.py": VENDOR,
        "vendor/odd-1.dist-info/METADATA": "Name: odd\nVersion: 1\n",
        "vendor/odd-1.dist-info/entry_points.txt": "[torch.backends]\nodd = odd_kernels:load\n",
    }
    return write(tmp_path_factory.mktemp("blames"), files)


@pytest.fixture(scope="module")
def env(folder):
    paths = (os.environ.get("PYTHONPATH"), str(folder / "vendor"))
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


@pytest.fixture(scope="module")
def triage(folder, env, python):
    flags = ("--tree", "tree", "--python", python, "--out", "out", "--fault=floor=values", "-j1")
    torchgraft("run", *flags, cwd=folder, env=env, status=1)
    return as_json("triage", "out", cwd=folder, env=env, status=1)


def cause_of(triage, name):
    (found,) = (each for each in triage["causes"] if f"test_a.py::test_{name}" in each["tests"])
    return found


@pytest.mark.parametrize(
    ("name", "kind", "reason", "suspects"),
    [
        ("within_the_tolerance", "unknown", "passes_with_cpu_ops", ["expm1"]),
        ("comparing_fails", "unknown", "not_compared", []),
        ("answer_of_the_backend", "unknown", "no_difference", []),
        ("own_mistake", "test", "fails_on_cpu", []),
        ("breaks_it_with_no_op", "unknown", "device_failed", []),
        ("every_other_time", "unknown", "passes_now", ["floor"]),
    ],
)
def test_nothing_is_blamed_without_proof(triage, name, kind, reason, suspects):
    cause = cause_of(triage, name)
    assert (cause["kind"], cause["reason"], cause["suspects"]) == (kind, reason, suspects)


def test_our_own_error_is_shown(triage):
    words = "could not compare, because of AttributeError"
    assert any(words in each for each in triage["warnings"])


@pytest.mark.parametrize(
    ("name", "op", "trigger"),
    [
        ("small_error_that_is_magnified", "erf", "overload"),
        ("large_tensor", "trunc", "4194304"),
    ],
)
def test_a_fault_that_is_hard_to_see_gets_a_script_and_a_trigger(triage, name, op, trigger):
    cause = cause_of(triage, name)
    assert (cause["op"], trigger in cause["trigger"]) == (op, True)
    assert len(Path(cause["repro"]).read_text()) < 1000


def test_an_op_that_spoils_the_device_is_blamed_from_a_sound_process(triage):
    cause = cause_of(triage, "spoils_the_device")
    assert (cause["kind"], cause["op"]) == ("crash", "cosh")
    assert "aten.cosh" in Path(cause["repro"]).read_text()


def test_no_script_is_handed_over_that_passes_in_a_new_process(triage):
    cause = cause_of(triage, "needs_the_state_of_its_process")
    assert (cause["op"], cause["repro"]) == ("sinh", None)
    assert any("the script for sinh did not show it" in each for each in triage["warnings"])


def test_a_script_repeats_a_call_that_is_not_always_wrong(triage):
    assert not any("some_calls" in test for each in triage["causes"] for test in each["tests"])


def test_a_failure_takes_no_cause_for_looking_like_others(tmp_path, python):
    write(tmp_path, {"tree/test_a.py": ALIKE})
    flags = ("--tree", "tree", "--python", python, "--out", "out", "--fault=floor=values", "-j1")
    torchgraft("run", *flags, cwd=tmp_path, status=1)
    floor, others = as_json("triage", "out", cwd=tmp_path, status=1)["causes"]
    assert (floor["op"], len(floor["tests"]), len(others["tests"])) == ("floor", 65, 5)
    assert floor["examined"] < 5


def test_the_matrix_calls_no_cell_ok_or_refused_without_proof(folder, env, python):
    flags = ("--dtype", "float32,complex32", "--python", python, "--out", "m", "-j1")
    env = env | {"NO_BOUNDS": "1"}
    matrix = as_json(
        "matrix", "add", "cosh", "erf", "randint", *flags, cwd=folder, env=env, status=1
    )
    cells = {(cell["op"], cell["dtype"]): cell for cell in matrix["cells"]}
    spoilt, broken = cells["cosh", "float32"], cells["erf", "float32"]
    assert (spoilt["status"], [each["op"] for each in spoilt["blames"]]) == ("crash", ["cosh"])
    assert (broken["status"], "no_bounds" in broken["error"]) == ("untested", True)
    assert cells["add", "complex32"]["status"] == "untested"
    assert "the CPU gave no gradients" in cells["add", "complex32"]["message"]
    assert cells["add", "float32"]["status"] == cells["randint", "float32"]["status"] == "ok"
