import json
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from support import ROOT, as_json, torchgraft
from torchgraft.report.compare import compare
from torchgraft.report.history.judging import with_night
from torchgraft.report.history.store import open_history
from torchgraft.report.render import render_run
from torchgraft.report.results import (
    BadDevice,
    Outcome,
    Result,
    Run,
    Setting,
    read_results,
)
from torchgraft.report.storing import write_results
from torchgraft.report.triage import CauseKind, RootCause, Triage

A, B, C = (f"test/test_{each}.py::TestX::test_it" for each in "abc")


def night(day, outcomes, sources=None, blamed=(), **setting):
    began = f"2026-01-{day:02}T00:00:00+00:00"
    tests = [Result(i, Outcome(o), message="<boom>") for i, o in outcomes.items()]
    run = Run(Setting("npu", False, began=began, **setting), tests, sources=sources or {})
    cause = RootCause(CauseKind.VALUES, "add", ("float32",), list(blamed))
    return replace(run, triage=Triage(run.fingerprint, [cause])) if blamed else run


def judged(folder, *runs):
    return [with_night(run, folder, add=True) for run in runs][-1]


def below_the_share(run):
    return "".join(render_run(run, "text")).partition("\n")[2]


def told(groups):
    return [(each.op, each.tests, each.changed) for each in groups]


def test_a_new_failure_has_its_cause_and_what_changed(tmp_path):
    first = night(1, {A: "passed", B: "passed", C: "passed"}, {"test/test_a.py": "1"})
    second = night(2, {A: "failed", B: "crashed"}, {"test/test_a.py": "2"}, [B], vendor="v 2")
    run = judged(tmp_path, first, second)
    assert told(run.night.new_failures) == [
        ("add", [B], ("backend",)),
        (None, [A], ("test", "backend")),
    ]
    assert run.night.vanished == [C]
    assert below_the_share(run).startswith(
        "Tests that have vanished since run 1 of 2026-01-01: 1.\n\n"
        "New failures since run 1 of 2026-01-01:\n"
        "  1 x add gives wrong values, in float32 (changed: the backend)\n"
    )
    for form in ("html", "markdown"):
        text = "".join(render_run(run, form))
        assert "New failures since" in text and "<boom> (changed" not in text

    third = judged(tmp_path, night(3, {A: "failed", B: "passed"}, vendor="v 2", torch="new"))
    assert (told(third.night.fixed), third.night.new_failures) == ([("add", [B], ("torch",))], [])


def test_only_a_run_of_the_same_kind_is_the_earlier_one(tmp_path):
    others = (night(2, {A: "failed"}, device="other"), night(3, {A: "failed"}, selection=("x",)))
    run = judged(tmp_path, night(1, {A: "passed"}), *others, night(4, {A: "failed"}))
    assert (run.night.earlier.number, len(run.night.new_failures)) == (1, 1)


@pytest.mark.parametrize(("torches", "flaky"), [("aaa", [A]), ("abb", []), ("aab", [])])
def test_a_test_is_flaky_if_it_turns_twice_with_nothing_changed(tmp_path, torches, flaky):
    outcomes = zip(("passed", "failed", "passed"), torches, strict=True)
    runs = (night(day, {A: o}, torch=torch) for day, (o, torch) in enumerate(outcomes, 1))
    assert judged(tmp_path, *runs).night.flaky == flaky


def test_old_results_are_imported_once_and_pruned(tmp_path):
    old = ROOT / "tests/compat/stored/v1/build/sample-1/results.json"
    for day in (1, 2, 3):
        write_results(tmp_path / f"{day}.json", night(day, {A: "passed"}))
    added = [word for path in ("3.json", "1.json", old, "2.json", old) for word in ("--add", path)]
    runs = as_json("history", "kept", *added, cwd=tmp_path)["runs"]
    assert [run["number"] for run in runs] == [1, 2, 3, 4]
    assert runs[0]["counts"]["passed"] == json.loads(old.read_text())["counts"]["passed"]
    pruned = as_json("history", "kept", "--keep", "1", cwd=tmp_path)
    assert (pruned["removed"], [run["number"] for run in pruned["runs"]]) == (2, [1, 4])


ON_DEVICE = Result(A, Outcome.PASSED, used_device=True)
LOSSES = {
    "vanished": [],
    "newly_skipped": [Result(A, Outcome.SKIPPED)],
    "left_device": [Result(A, Outcome.PASSED, used_device=False)],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_night_that_tests_less_is_red_in_every_form(tmp_path, loss):
    first = replace(night(1, {}), tests=[ON_DEVICE, Result(B, Outcome.FAILED)])
    tests = [*LOSSES[loss], Result(B, Outcome.PASSED)]
    run = judged(tmp_path, first, replace(night(2, {}), tests=tests, stored=tmp_path / "r.json"))
    assert (getattr(run.night, loss), run.ok) == ([A], False)
    assert below_the_share(run).startswith("Tests that ")
    assert 'errors="1"' in "".join(render_run(run, "junit"))
    assert not read_results(tmp_path / "r.json").ok
    assert not compare(first, run).ok


def test_a_failure_that_the_user_puts_on_a_skip_list_is_no_bad_night(tmp_path):
    listed = [Result(A, Outcome.SKIPPED, expected="known"), Result(B, Outcome.PASSED)]
    assert judged(
        tmp_path, night(1, {A: "failed", B: "passed"}), replace(night(2, {}), tests=listed)
    ).ok


def test_a_bad_card_leads_the_report_and_fails_the_run():
    run = replace(night(1, {A: "passed"}), bad_devices=[BadDevice("host", "2", "a wrong sum")])
    assert not run.ok
    assert below_the_share(run).startswith("Device 2 on host failed")


def test_nights_are_in_the_order_in_which_they_were_kept(tmp_path):
    run = judged(tmp_path, night(9, {A: "passed"}), night(2, {A: "failed"}))
    assert told(run.night.new_failures) == [(None, [A], ())]
    assert [
        each["number"] for each in as_json("history", ".", "--keep", "1", cwd=tmp_path)["runs"]
    ] == [2]


@pytest.mark.parametrize(
    "damage", ["facts = 'no json'", "facts = replace(facts, 'passed', 'p')", "outcomes = x'00'"]
)
def test_a_damaged_night_costs_only_that_night(tmp_path, damage):
    judged(tmp_path, night(1, {A: "passed", B: "passed"}), night(2, {A: "passed", B: "passed"}))
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database, database:
        database.execute(f"UPDATE runs SET {damage} WHERE number = 2")
    run = judged(tmp_path, night(3, {A: "passed"}))
    assert (run.night.earlier.number, run.night.vanished) == (1, [B])
    assert run.warnings == ["Run 2 in the history is damaged, and is passed over."]


def test_a_history_with_a_damaged_page_is_rebuilt_from_what_can_be_read(tmp_path):
    judged(tmp_path, night(1, {A: "passed", B: "passed"}))
    file = tmp_path / "history.sqlite"
    with closing(sqlite3.connect(file)) as database:
        (page,) = database.execute(
            "SELECT rootpage FROM sqlite_master WHERE type = 'index'"
        ).fetchone()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with file.open("r+b") as pages:
        pages.seek((page - 1) * size)
        pages.write(b"\xff" * 8)
    run = judged(tmp_path, night(2, {A: "passed"}))
    assert (run.night.vanished, "1 of its runs were saved" in run.warnings[0]) == ([B], True)
    assert len(list(tmp_path.glob("damaged-*"))) == 1


def test_a_failed_import_makes_no_history_and_no_report_replaces_one(tmp_path):
    (tmp_path / "notes.txt").write_text("no results")
    torchgraft("history", "new", "--add", "notes.txt", cwd=tmp_path, status=2)
    assert not (tmp_path / "new").exists()
    write_results(tmp_path / "results.json", judged(tmp_path, night(1, {A: "passed"})))
    torchgraft("report", ".", "--out", "history.sqlite", cwd=tmp_path, status=2)


LARGE_NIGHT = """
import signal, sys
from pathlib import Path
from torchgraft.report.history.judging import with_night
from torchgraft.report.results import Outcome, Result, Run, Setting
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
tests = [Result(f"test/test_large.py::test_{n}", Outcome.PASSED) for n in range(20_000)]
print(with_night(Run(Setting("npu", False), tests), Path(), add=True).warnings)
"""


@pytest.mark.parametrize(("action", "status"), [("SIG_IGN", 0), ("SIG_DFL", -signal.SIGXFSZ)])
def test_a_full_disk_or_a_kill_while_writing_loses_no_earlier_night(tmp_path, action, status):
    judged(tmp_path, night(1, {A: "passed"}))
    done = subprocess.run(
        [sys.executable, "-B", "-c", LARGE_NIGHT, action],
        cwd=tmp_path,
        capture_output=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert done.returncode == status
    assert status or b"The history is not used" in done.stdout
    assert told(judged(tmp_path, night(2, {A: "failed"})).night.new_failures) == [(None, [A], ())]
    with open_history(tmp_path) as history:
        assert (len(history.runs()), history.ids) == (2, [A])


def test_a_history_that_cannot_be_read_is_named_and_left_alone(tmp_path):
    file = tmp_path / "history.sqlite"
    file.write_text("not a database, but somebody's notes")
    assert str(file) in judged(tmp_path, night(1, {A: "passed"})).warnings[0]
    assert file.read_text().endswith("notes")
    file.unlink()
    sqlite3.connect(file).execute("PRAGMA user_version = 2").connection.close()
    assert "Update torchgraft" in torchgraft("history", ".", cwd=tmp_path, status=2).stderr


def test_the_relay_gets_counts_alone():
    run = night(1, {A: "xpassed", B: "timeout", C: "xfailed"})
    counts = json.loads("".join(render_run(run, "relay")))
    assert counts == {"passed": 1, "failed": 1, "skipped": 1, "total": 3}
