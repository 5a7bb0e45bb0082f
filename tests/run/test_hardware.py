"""The hardware path, with the simulator posing as a vendor's cards."""

import subprocess

import pytest

from support import (
    RANKS,
    ROOT,
    as_json,
    free_port,
    outcomes,
    posing_as_hardware,
    torchgraft,
    write,
)
from torchgraft.backends.profile import load_profile
from torchgraft.run.import_effects import ImportSurvey
from torchgraft.run.slot import LocalSlot, SlotSpec
from torchgraft.simulator.launch import Simulation
from torchgraft.target.torchgraft_target.messages import Device

SOUND = """
    import pytest, torch

    @pytest.mark.parametrize("n", range(4))
    def test_NAME(n):
        assert torch.npu.device_count() == 1
        assert (torch.full((2,), n).npu() * 2).tolist() == [2 * n, 2 * n]
"""
PAIR = """
    @pytest.mark.skipif(torch.npu.device_count() < 2, reason="only one GPU detected")
    def test_pair():
        assert torch.ones(1, device="npu:1").to("npu:0").item() == 1
"""


def run(root, python, env, *arguments, status):
    flags = ("--tree", "tree", "--out", "out", "--python", python, "--backend", "npu")
    return as_json("run", *flags, *arguments, cwd=root, env=env, status=status)


ASKS_FOR_NO_DEVICE = """
import importlib, sys, torch
for module in (torch.cuda, torch.xpu, torch.accelerator):
    module.is_available = module.device_count = lambda: sys.exit("it asks for a device")
for name in sys.argv[1:]:
    if importlib.util.find_spec(name):
        importlib.import_module(name)
"""


def test_what_is_imported_before_a_fork_on_hardware_asks_for_no_device(tmp_path, python):
    helpers = "import scipy.stats\nimport torch.testing._internal.common_utils"
    files = dict.fromkeys(("test_a.py", "test_b.py", "test_c.py"), helpers)
    modules = ImportSurvey(write(tmp_path, files)).worth_preloading_before_start(list(files), 1)
    assert "torch._dynamo" in modules
    subprocess.run([python, "-c", ASKS_FOR_NO_DEVICE, *modules], check=True)


@pytest.mark.parametrize("is_card_bad", [False, True])
def test_a_card_that_fails_only_after_a_fork_gets_new_interpreters(monkeypatch, is_card_bad):
    preloads = []

    def start(slot, cards):
        preloads.append(slot._spec.preload)
        return Device(problem="no answer" if is_card_bad or slot._spec.preload else "")

    monkeypatch.setattr(LocalSlot, "_start", start)
    spec = SlotSpec(ROOT, ROOT, load_profile("npu"), Simulation(), 1, None, preload=("torch",))
    slot = LocalSlot(spec)
    assert [bool(slot.start(("0",)).problem) for _ in range(2)] == [is_card_bad] * 2
    assert preloads[:3] == [("torch",), (), ("torch",) if is_card_bad else ()]


def test_one_bad_card_among_four(tmp_path, python):
    files = {f"tree/test_{name}.py": SOUND.replace("NAME", name) for name in "abc"}
    files["tree/test_d.py"] = SOUND.replace("NAME", "d") + PAIR
    write(tmp_path, files | {"tree/test_ranks.py": RANKS.replace("PORT", str(free_port()))})
    env = posing_as_hardware(python, 8, "npu:4=values")
    env |= {"ASCEND_RT_VISIBLE_DEVICES": "1,4,5,7", "MARKS": str(tmp_path)}
    report = run(tmp_path, python, env, status=1)
    assert list(outcomes(report).values()) == ["passed"] * 18
    assert (tmp_path / "ranks").read_text() == "1,5,7"
    assert [bad["device"] for bad in report["bad_devices"]] == ["4"]
    for form in ("text", "markdown", "html", "junit"):
        done = torchgraft("report", "out", "--format", form, cwd=tmp_path, status=1)
        assert "Device npu:4 on" in done.stdout


def test_a_named_card_that_does_not_exist_is_a_bad_card(tmp_path, python):
    write(tmp_path, {"tree/test_a.py": SOUND.replace("NAME", "a")})
    env = posing_as_hardware(python, 2)
    env |= {"ASCEND_RT_VISIBLE_DEVICES": "1,2", "MARKS": str(tmp_path)}
    report = run(tmp_path, python, env, status=1)
    assert set(outcomes(report).values()) == {"passed"}
    [bad] = report["bad_devices"]
    assert bad["device"] == "2" and "Check that this card exists" in str(bad)


def test_without_a_list_of_cards_all_are_counted_and_probed(tmp_path, python):
    write(tmp_path, {"tree/test_a.py": SOUND.replace("NAME", "a")})
    env = posing_as_hardware(python, 2, "npu:1=values") | {"MARKS": str(tmp_path)}
    del env["ASCEND_RT_VISIBLE_DEVICES"]
    report = run(tmp_path, python, env, status=1)
    assert [bad["device"] for bad in report["bad_devices"]] == ["1"]


def test_a_test_keeps_its_own_error_when_its_card_hangs_the_probe(tmp_path, python):
    # The card stays bad for later processes, as their interpreter reads this test's mark.
    wrapper = f"""
        #!/bin/sh
        [ -e {tmp_path}/broken ] && export TORCHGRAFT_SIM_FAULTS=npu:$(cat {tmp_path}/broken)=error
        exec {python} "$@"
    """
    breaker = f"""
        import os, torch
        from torchgraft_sim.faults import break_device

        def test_breaks():
            open("{tmp_path}/broken", "w").write(os.environ["ASCEND_RT_VISIBLE_DEVICES"])
            break_device(0, "hang")
            raise ValueError("its own error")

        def test_next():
            assert torch.ones(1).npu().item() == 1
    """
    write(tmp_path, {"python": wrapper, "tree/test_a.py": breaker})
    (tmp_path / "python").chmod(0o755)
    env = posing_as_hardware(python, 2)
    report = run(tmp_path, tmp_path / "python", env, "--timeout", "10", status=1)
    breaks, following = report["tests"]
    assert (breaks["outcome"], breaks["message"]) == ("failed", "ValueError: its own error")
    assert "failed its probe (no end after 10 s)" in breaks["details"]
    assert following["outcome"] == "passed"
    named = [(bad["device"], bad["after"]) for bad in report["bad_devices"]]
    assert named == [((tmp_path / "broken").read_text(), breaks["id"])]
