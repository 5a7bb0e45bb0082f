import json
import shutil

import pytest

from support import ROOT
from torchgraft.diagnose.matrix.known_cells import Header, KnownCells
from torchgraft.diagnose.triage.verdicts import KnownVerdicts
from torchgraft.errors import TorchgraftError
from torchgraft.report.journal import Journal
from torchgraft.workspace.records import FileFormat

STORED = ROOT / "tests/compat/stored/team-1/build/sample-1"


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "a.jsonl", FileFormat("test"))


def test_a_row_that_a_kill_cut_off_is_dropped(journal):
    journal.start({"fingerprint": {"torch": "1"}}, [{"kept": 1}])
    journal.add({"added": 2})
    journal.path.write_text(journal.path.read_text() + '{"cut')
    assert journal.header() == {"version": 1, "fingerprint": {"torch": "1"}}
    assert [row for row, _ in journal.rows()] == [{"kept": 1}, {"added": 2}]


def test_rows_hold_only_under_the_same_fingerprint(journal):
    assert journal.holds({"torch": "1"}, {"torch": "1"}, must=True)
    assert not journal.holds({"torch": "1"}, {"torch": "2"})
    assert not journal.holds({}, {"torch": "2"}, must=True)
    with pytest.raises(TorchgraftError, match="differ in torch"):
        journal.holds({"torch": "1"}, {"torch": "2"}, must=True)


def test_the_verdicts_of_an_older_release_are_resumed_for_their_own_run(tmp_path):
    stored = shutil.copy(STORED / "triage/verdicts.jsonl", tmp_path / "verdicts.jsonl")
    header, *rows = map(json.loads, stored.read_text().splitlines())
    known = KnownVerdicts(tmp_path, header["run"], "", resume=True)
    assert known.verdicts.keys() == {row["test"] for row in rows}
    assert not KnownVerdicts(tmp_path, "another", "", resume=True).verdicts


def test_cells_are_resumed_only_with_as_many_samples(tmp_path):
    header, *rows = (STORED / "matrix/cells.jsonl").read_text().splitlines(keepends=True)
    header = json.dumps(json.loads(header) | {"fingerprint": {"torch": "1"}})
    (path := tmp_path / "cells.jsonl").write_text("".join([header, "\n", *rows]))
    known = KnownCells(path, resume=True)
    with pytest.raises(TorchgraftError, match=r"--samples \(2 and 3\)"):
        known.start(Header("Ascend910B1", samples=3, fingerprint={"torch": "1"}))
    known.start(Header("Ascend910B1", samples=2, fingerprint={"torch": "1"}))
    assert len(known.cells) == len(rows)
