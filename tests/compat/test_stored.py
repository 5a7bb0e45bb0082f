"""`stored/` holds a workspace for each version of the formats. Add to it, and never change it."""

import shutil
from pathlib import Path

import pytest

from support import as_json, outcomes, torchgraft
from torchgraft.backends.profile import load_profile
from torchgraft.report.begun_run import read_begun_run
from torchgraft.run.limits.reading import read_limits
from torchgraft.run.sharding import read_durations
from torchgraft.upstream.lock import read_lock

V1 = Path(__file__).parent / "stored/v1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(V1, tmp_path / "v1")


def test_limits_and_what_they_are_inferred_from_open_whole(tmp_path):
    folder = shutil.copytree(V1.with_name("limits-1"), tmp_path / "stored")
    arguments = ("limits", "infer", "matrix.json", "triage.json", "--out", "limits.toml")
    found = as_json(*arguments, cwd=folder)["limits"]
    assert [(each["name"], each["tests"]) for each in found] == [
        ("no-float64", 3),
        ("floor-wrong", 3),
        ("mul-fallback", 2),
    ]
    first, second, *_ = read_limits([folder / "limits.toml"]).limits
    assert (first.ops, first.chips, first.torch) == (("gelu", "gelu_backward"), ("910A",), "<2.10")
    assert (second.rtol, second.rank_above, second.guess) == (0.01, 2, True)


def test_records_open_whole(stored):
    assert read_lock(V1 / "upstream_tests/2.8.0.lock").build == "cpu_generic_py311_h63106fc_0"
    assert load_profile("acme", V1 / "backends").chip_names("Acme1x") == {"Acme1x", "A1"}
    assert "test/test_scaling.py" in read_durations(V1 / "build/sample-1/durations.json")
    report = as_json("report", cwd=stored)
    assert (len(report["tests"]), report["counts"]["passed_on_device"]) == (22, 7)
    assert len(read_begun_run(V1 / "build/sample-1/results.jsonl").tests) == 22


def test_patches_edits_and_the_baseline_keep_their_meaning(stored):
    states = {(f["path"], f["status"], f["detail"]) for f in as_json("status", cwd=stored)["files"]}
    assert states == {
        ("test/test_scaling.py", "edited", "read it back on the host; a clearer name"),
        ("test/test_by_hand.py", "hand-made", ""),
    }
    torchgraft("apply", "--out", "anew", cwd=stored)
    for name in ("test_scaling.py", "test_rounding.py", "test_by_hand.py", "nn/test_gain.py"):
        assert (stored / "anew/test" / name).read_bytes() == (
            V1 / "build/sample-1/test" / name
        ).read_bytes()
    assert as_json("review", "--baseline", "baseline.json", cwd=stored)["suppressed"] >= 1


def test_sync_heeds_all_that_was_stored(stored, python):
    synced = as_json("sync", "--python", python, cwd=stored)
    assert {api["status"] for api in synced["apis"]} == {"generated"}
    found = outcomes(synced)
    assert found["test_first_gradient"] == found["test_compiled_npugraphs_float32"] == "passed"
    assert (found["test_wrong"], found["test_slow"]) == ("xfailed", "skipped")
    assert found["test_doubling_on_cpu"] == "skipped"
    assert any("no floor" in site["reason"] for site in synced["adapt"]["left"])


def test_an_open_upgrade_goes_on_with_a_remembered_resolution(stored):
    assert as_json("upgrade", "--continue", cwd=stored)["counts"]["carried"] == 4
    patch = (stored / "patches/sample-2/test/test_scaling.py.patch").read_text()
    assert "+    def test_first_gradient" in patch
