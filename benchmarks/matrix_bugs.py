"""How many imitations of real kernel bugs the default matrix finds, and what triggers it states.

python benchmarks/matrix_bugs.py BUGS PYTHON OUT [NAME...] [--fixed]

BUGS is a folder that torch loads as a plug-in, and that puts in the bug which REAL_BUG names.
Each bug has a folder there, with the files `entry` (of OpInfo), `dtypes` and `op`. With `--fixed`,
REAL_BUG_FIXED turns the bug off, and nothing may be found. Read the triggers yourself.
"""

import argparse
import os
import sys
from pathlib import Path

from timing import answer

BAD = ("wrong", "unsupported", "crash")


def is_found(bug: Path, python: str, out: Path) -> bool:
    os.environ["REAL_BUG"] = bug.name
    entries, dtypes, op = ((bug / name).read_text().split() for name in ("entry", "dtypes", "op"))
    flags = ("--dtype", ",".join(dtypes), "--python", python, "--out", out / bug.name, "-j1")
    bad = [cell for cell in answer("matrix", *entries, *flags)["cells"] if cell["status"] in BAD]
    print(f"{bug.name} ({' '.join(op)}): {'found' if bad else 'not found'}")
    for cell in bad:
        blamed = ", ".join(sorted({str(each["op"]) for each in cell.get("blames", ())}))
        where = f"{cell['op']}:{cell['dtype']}, {cell['failed']} of {cell['tried']}"
        print(f"    {where}, blames {blamed or 'no op'}: {cell['trigger']}", flush=True)
    return bool(bad)


def main(bugs: Path, python: str, out: Path, names: list[str], fixed: bool) -> int:
    paths = filter(None, (str(bugs.absolute()), os.environ.get("PYTHONPATH")))
    os.environ |= {"PYTHONPATH": os.pathsep.join(paths), "REAL_BUG_FIXED": "1" * fixed}
    folders = [bugs / name for name in names] or sorted(p.parent for p in bugs.glob("*/entry"))
    found = sum(is_found(folder, python, out) for folder in folders)
    print(f"found {found} of {len(folders)}, target {'none' if fixed else '80%'}")
    return int(found > 0 if fixed else found < 0.8 * len(folders))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bugs", type=Path)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--fixed", action="store_true")
    sys.exit(main(**vars(parser.parse_args())))
