import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import COMMAND, RANKS, free_port, need, outcomes, posing_as_hardware, program, write
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.run import ray_cluster

SUITE = """
    import os, pathlib, time, psutil, pytest, torch

    raylet = next((p for p in psutil.Process().parents() if p.name() == "raylet"), None)
    if not raylet:  # the node was killed just now, and this process is about to follow
        time.sleep(300)
    node = next(word for word in raylet.cmdline() if word.startswith("--node_id="))[10:]

    @pytest.mark.parametrize("n", range(8))
    def test_NAME(n):
        assert "shipped" in __file__ and torch.ones(1).npu() == 1
        marks = pathlib.Path(os.environ["MARKS"])
        (marks / f"{node}-NAME{n}").touch()
        # The last tests wait for the kill, so that it always comes midway.
        while n > 2 and not (marks / "killed").exists():
            time.sleep(0.05)
"""


def run_on_cluster(root, python, nodes, *arguments, env=None, verb="run --tree tree"):
    """`nodes` has the resources of each. If there are two, the second is killed midway."""
    program("ip")
    isolated = [program("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    need(subprocess.run([*isolated, "true"], check=False).returncode == 0, "network namespaces")
    flags = f"{verb} --out out --backend cluster.toml --executor ray"
    run = [*COMMAND, *flags.split(), "--python", python, *arguments]
    (root / "marks").mkdir()
    env = (
        os.environ
        | (env or {})
        | {
            "MARKS": str(root / "marks"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
    )
    cluster = [sys.executable, Path(__file__).with_name("cluster.py"), json.dumps(nodes)]
    done = subprocess.run([*isolated, *cluster, *run], cwd=root, env=env, check=False, timeout=400)
    (stored,) = (root / "out").glob("[rm]*.json")
    report = json.loads(stored.read_text())
    assert done.returncode == bool(report.get("bad_devices"))
    return report


# Ray hands out the cards of an NPU itself, and only counts a resource that it does not know.
@pytest.mark.parametrize("resource", ["NPU", pytest.param("ACME", marks=pytest.mark.slow)])
def test_ranks_get_every_sound_card_of_their_node(tmp_path, python, resource):
    single = "import os, torch\ndef test_single():\n    assert torch.npu.device_count() == 1"
    if resource == "NPU":
        single += "\n    assert 'ONEAPI_DEVICE_SELECTOR' not in os.environ"
    write(tmp_path, {
        "tree/test_ranks.py": RANKS.replace("PORT", str(free_port())),
        "tree/test_single.py": single,
        "cluster.toml": f"extends = 'npu'\nray_resource = '{resource}'",
    })  # fmt: skip
    env = posing_as_hardware(python, 3, "npu:1=error") | {"ONEAPI_DEVICE_SELECTOR": "level_zero:2"}
    report = run_on_cluster(tmp_path, python, [{resource: 3}], "-j", "1", env=env)
    assert outcomes(report) == {"test_ranks": "passed", "test_single": "passed"}
    assert (tmp_path / "marks/ranks").read_text() == "0,2"
    assert [bad["device"] for bad in report["bad_devices"]] == ["1"]


def test_each_test_has_one_result_although_a_node_is_killed(tmp_path, python):
    write(tmp_path, {f"tree/test/test_{name}.py": SUITE.replace("NAME", name) for name in "abc"})
    write(tmp_path, {"cluster.toml": "extends = 'sim'\nray_resource = 'NPU'"})
    report = run_on_cluster(tmp_path, python, [{"NPU": 1}, {"NPU": 1}])
    found = outcomes(report)
    assert found == {f"test_{name}[{n}]": "passed" for name in "abc" for n in range(8)}
    assert (tmp_path / "out/results.jsonl").read_text().count('"outcome"') == 24
    nodes = {mark.name.partition("-")[0] for mark in (tmp_path / "marks").glob("*-*")}
    assert len(nodes) == 2
    assert (tmp_path / "marks/killed").read_text() in nodes


def test_a_matrix_is_filled_on_the_cards_of_a_cluster(tmp_path, python):
    write(tmp_path, {"cluster.toml": "extends = 'npu'"})
    env = posing_as_hardware(python, 2, "neg:float16=fallback")
    verb = "matrix neg --dtype float16,float32"
    matrix = run_on_cluster(tmp_path, python, [{"NPU": 2}], env=env, verb=verb)
    assert [cell["status"] for cell in matrix["cells"]] == ["fallback", "ok"]


@pytest.mark.parametrize(
    ("backend", "flag"), [("cuda", "--num-gpus=N"), ("npu", """--resources='{"NPU": N}'""")]
)
def test_a_cluster_without_cards_is_told_the_flag_that_ray_takes(monkeypatch, backend, flag):
    monkeypatch.setattr(ray_cluster, "_connected", lambda: SimpleNamespace(cluster_resources=dict))
    slots = ray_cluster.ray_slots(SimpleNamespace(profile=load_profile(backend)), None, None)
    with pytest.raises(TorchgraftError, match=flag), slots:
        pass
