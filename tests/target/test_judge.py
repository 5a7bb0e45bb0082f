from pathlib import Path

from support import as_json, outcomes, write


def test_what_the_judge_blames(tmp_path, python):
    checks = Path(__file__).with_name("judge_checks.py").read_bytes()
    write(tmp_path, {"tree/test_checks.py": checks})
    report = as_json("run", "--tree", "tree", "--python", python, cwd=tmp_path)
    assert set(outcomes(report).values()) == {"passed"}
