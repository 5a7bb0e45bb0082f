"""How many imitated kernel bugs triage names, from a script that asserts nothing and from a test.

python benchmarks/triage_bugs.py BUGS PYTHON OUT [scripts] [tests]

BUGS is a folder as for matrix_bugs.py. Each bug also has a `script.py`, a `test_case.py`, and
perhaps in `line` the script's line. For a backward op, either of its two lines counts.
"""

import argparse
import os
import sys
from pathlib import Path

from timing import answer


def named_in_script(bug: Path, python: str, out: Path) -> bool:
    causes = answer("triage", bug / "script.py", "--python", python, "--out", out)["causes"]
    line = (bug / "line").read_text().strip() if (bug / "line").exists() else ""
    lines = [f":{each['line']}" for each in causes] + [each["backward_at"] for each in causes]
    is_placed = not line or any(each.endswith(f":{line}") for each in lines)
    return is_placed and [each["op"] for each in causes] == [(bug / "op").read_text().strip()]


def named_in_test(bug: Path, python: str, out: Path) -> bool:
    answer("run", "test_case.py", "--tree", bug, "--python", python, "--out", out, "-j1")
    causes = answer("triage", out, "--again")["causes"]
    return [(each["op"], bool(each["repro"])) for each in causes] == [
        ((bug / "op").read_text().strip(), True)
    ]


PARTS = {"scripts": named_in_script, "tests": named_in_test}


def main(bugs: Path, python: str, out: Path, parts: list[str]) -> int:
    folders, missed = sorted(each.parent for each in bugs.absolute().glob("*/op")), []
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(bugs.absolute())])
    )
    for part in parts or PARTS:
        known = len(missed)
        for bug in folders:
            os.environ["REAL_BUG"] = bug.name
            if not PARTS[part](bug, python, out.absolute() / part / bug.name):
                missed.append(bug.name)
                print(f"  missed: {bug.name}", flush=True)
        print(f"{part}: {len(folders) - len(missed) + known} of {len(folders)} named")
    return bool(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bugs", type=Path)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*")
    sys.exit(main(**vars(parser.parse_args())))
