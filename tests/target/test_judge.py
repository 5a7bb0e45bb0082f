from pathlib import Path

import pytest

from support import as_json, outcomes, write


@pytest.mark.parametrize(
    ("file", "backend"), [("judge_checks.py", "sim"), ("trigger_checks.py", "cpu")]
)
def test_checks_that_need_torch(tmp_path, python, file, backend):
    write(tmp_path, {"tree/test_checks.py": Path(__file__).with_name(file).read_bytes()})
    report = as_json(
        "run", "--tree", "tree", "--python", python, "--backend", backend, cwd=tmp_path
    )
    assert set(outcomes(report).values()) == {"passed"}
