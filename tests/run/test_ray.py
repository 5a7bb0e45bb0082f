import json
import os
import subprocess
import sys
from pathlib import Path

from support import COMMAND, need, outcomes, program, write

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


def test_each_test_has_one_result_although_a_node_is_killed(tmp_path, python):
    program("ip")
    isolated = [program("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    need(subprocess.run([*isolated, "true"], check=False).returncode == 0, "network namespaces")
    write(tmp_path, {f"tree/test/test_{name}.py": SUITE.replace("NAME", name) for name in "abc"})
    write(tmp_path, {"cluster.toml": "extends = 'sim'\nray_resource = 'NPU'", "marks/.keep": ""})
    run = [
        *COMMAND,
        "run",
        "--tree",
        "tree",
        "--out",
        "out",
        "--python",
        python,
        "--backend",
        "cluster.toml",
        "--executor",
        "ray",
    ]
    env = os.environ | {
        "MARKS": str(tmp_path / "marks"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    script = Path(__file__).with_name("two_nodes.py")
    subprocess.run(
        [*isolated, sys.executable, script, *run], cwd=tmp_path, env=env, check=True, timeout=400
    )

    found = outcomes(json.loads((tmp_path / "out/results.json").read_text()))
    assert found == {f"test_{name}[{n}]": "passed" for name in "abc" for n in range(8)}
    assert (tmp_path / "out/results.jsonl").read_text().count('"outcome"') == 24
    nodes = {mark.name.partition("-")[0] for mark in (tmp_path / "marks").glob("*-*")}
    assert len(nodes) == 2
    assert (tmp_path / "marks/killed").read_text() in nodes
