"""Opens `stored/team-1`, a whole workspace that commit c72a51c made in /tmp/team. Never change it.

It has two hand edits, two matrices, inferred limits and a hand-written one, two runs, and a triage.
"""

import json
import shutil
from pathlib import Path

import pytest

from support import as_json, outcomes, snapshot, torchgraft

STORED = Path(__file__).parent / "stored/team-1"
LIMITS = ["no-float64", "floor-wrong", "mul-fallback", "gelu-half"]
BLOCKED = [
    "test/nn/test_gain.py::TestGain::test_input_gradient",
    "test/test_scaling.py::TestScaling::test_gradient",
]


@pytest.fixture
def team(tmp_path):
    return shutil.copytree(STORED, tmp_path / "team")


def stored(name):
    return json.loads((STORED / "build/sample-1" / name).read_text())


def holds(found, kept):
    """Whether `found` has all that `kept` has. Its objects may have further keys."""
    if isinstance(kept, dict):
        return all(key in found and holds(found[key], value) for key, value in kept.items())
    if isinstance(kept, list):
        return len(found) == len(kept) and all(map(holds, found, kept))
    return found == kept


def test_hand_edits_keep_their_reasons_and_outlast_a_change_of_the_rules(team):
    edited = [
        ("test/test_rounding.py", "edited", "our kernel needs a multiple of 32"),
        ("test/test_scaling.py", "edited", "four elements"),
    ]
    assert [tuple(file.values()) for file in as_json("status", cwd=team)["files"]] == edited
    torchgraft("adapt", cwd=team)
    updated = snapshot(team / "patches")
    shutil.rmtree(team / "patches")
    torchgraft("adapt", cwd=team)
    assert snapshot(team / "patches") == updated
    torchgraft("apply", cwd=team)
    assert [tuple(file.values()) for file in as_json("status", cwd=team)["files"]] == edited
    now, then = (root / "build/sample-1/test" for root in (team, STORED))
    assert (now / "test_scaling.py").read_text() == (then / "test_scaling.py").read_text()
    assert "torch.randn(32)" in (now / "test_rounding.py").read_text()


def test_the_report_has_every_result_limit_and_cause(team):
    report = as_json("report", cwd=team, status=1)
    for key, value in stored("results.json").items():
        assert holds(report[key], value), key
    assert [limit["name"] for limit in report["limits"]] == LIMITS
    assert holds(report["triage"]["causes"], [{"op": "mul", "kind": "gradient", "tests": BLOCKED}])
    assert holds(report["night"]["new_failures"], [{"op": "mul", "tests": BLOCKED}])


def test_the_history_has_both_runs(team):
    counts = [stored(name)["counts"] for name in ("previous-results.json", "results.json")]
    runs = as_json("history", cwd=team)["runs"]
    assert holds([run["counts"] for run in runs], counts)
    assert [run["limits"] for run in runs] == [[], sorted(LIMITS)]
    earlier = "build/sample-1/previous-results.json"
    compared = as_json("report", "--compare", earlier, "sample-1", cwd=team, status=1)
    assert set(BLOCKED) <= {test["id"] for test in compared["newly_failing"]}


def test_both_matrices_have_every_cell(team):
    earlier = "build/sample-1/matrix/previous-matrix.json"
    compared = as_json("matrix", "--compare", earlier, "sample-1", cwd=team, status=1)
    assert [(cell["op"], cell["dtype"], cell["after"]) for cell in compared["worse"]] == [
        ("ceil", "float64", "unsupported"),
        ("floor", "float32", "wrong"),
        ("floor", "float64", "unsupported"),
        ("mul", "float32", "fallback"),
        ("mul", "float64", "unsupported"),
    ]
    assert not compared["added"] and not compared["removed"]


def test_limits_are_inferred_from_the_matrix_and_the_triage_and_exported(team):
    inputs = ("build/sample-1/matrix", "build/sample-1/triage")
    inferred = as_json("limits", "infer", *inputs, cwd=team)
    assert [(each["name"], each["tests"], each["new"]) for each in inferred["limits"]] == [
        ("no-float64", 4, False),
        ("floor-wrong", 2, False),
        ("mul-wrong", 2, True),
        ("mul-fallback", 1, False),
    ]
    assert (
        (team / "limits/sim.toml").read_text().startswith((STORED / "limits/sim.toml").read_text())
    )
    torchgraft("limits", "export", "--out", "off.json", "--using", "build/sample-1", cwd=team)
    assert list(json.loads((team / "off.json").read_text())) == [
        "test_floor_equals_cpu_npu (__main__.TestRoundingPRIVATEUSE1)",
        "test_halves_go_to_even_npu_float64 (__main__.TestRoundingPRIVATEUSE1)",
    ]


def test_the_run_is_repeated_with_its_faults_limits_and_expectations(team, python):
    # The recipe has absolute paths, so the copy must name its own place.
    results = team / "build/sample-1/results.json"
    results.write_text(results.read_text().replace("/tmp/team", str(team)))
    again = as_json("run", "--repeat", results, "--python", python, cwd=team, status=1)
    assert outcomes(again) == outcomes(stored("results.json"))
    assert holds(again["limits"], stored("results.json")["limits"])
    assert again["recipe"]["timeout"] == 120
    assert [run["number"] for run in as_json("history", cwd=team)["runs"]] == [1, 2, 3]
