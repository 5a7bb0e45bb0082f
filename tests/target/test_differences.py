from pathlib import Path

from support import as_json, outcomes, write


def test_what_counts_as_a_difference(tmp_path, python):
    checks = Path(__file__).with_name("difference_checks.py").read_bytes()
    write(tmp_path, {"tree/test_checks.py": checks})
    report = as_json("run", "--tree", "tree", "--python", python, cwd=tmp_path)
    assert list(outcomes(report).values()) == ["passed"] * 3
