"""Generates suites for Python APIs that a vendor has merged tests of, and grades both alike.

python benchmarks/api_behaviour.py PYTHON MERGED OUT [--seed N] [--count N] [--timed N]

MERGED is a folder of merged API tests, each of which names its APIs in its docstring. The suites
are made from those names alone. The grades are those of `api validate --suite` on the simulator.
"""

import argparse
import ast
import random
import re
from pathlib import Path
from statistics import mean, median

from timing import TORCHGRAFT, answer, cost
from torchgraft.apis.inspection import graded
from torchgraft.backends.profile import load_profile
from torchgraft.run.preparing import choose_target
from torchgraft.simulator.launch import with_python_path
from torchgraft.target.torchgraft_target.questions import Grade
from torchgraft.upstream.target import TARGET_CODE, ask

_IN_PYTHON = """
import json, sys
from torchgraft_target.apis.grading.own_code import own_functions
from torchgraft_target.apis.inspection.subject import InspectedApi
def has_code(name):
    try:
        return own_functions(InspectedApi.named(name).value)
    except Exception:
        return False
print(json.dumps({"names": list(filter(has_code, sys.argv[1:]))}))
"""
# The search was built with these at hand.
_KNOWN = re.compile("_maybe_broadcast|module_load|_get_device_index|emit_itt|_functorch")


def population(python: str, merged: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(merged.absolute().rglob("*.py")):
        text = ast.get_docstring(ast.parse(file.read_bytes())) or ""
        for name in re.findall(r"\btorch(?:\.\w+)+", text):
            files.setdefault(name, file)
    found = ask(Path(python), _IN_PYTHON, *sorted(files), env=with_python_path({}, [TARGET_CODE]))
    return {name: files[name] for name in found["names"] if not _KNOWN.search(name)}


def report(side: str, grades: list[Grade]) -> None:
    for kind in vars(Grade()):
        found = [vars(each)[kind].values() for each in grades if vars(each)[kind]]
        reached, total = sum(map(sum, found)), sum(map(len, found))
        print(f"{side}: {reached} of {total} {kind}; the mean API has {mean(map(mean, found)):.0%}")


def main(python: str, merged: Path, out: Path, seed: int, count: int, timed: int) -> None:
    files = population(python, merged)
    names = random.Random(seed).sample(list(files), count)
    generate = ("api", "generate", "--out", out, "--specs", out / "specs", "--python", python)
    ratios = [
        cost([*TORCHGRAFT, *generate, name]).seconds / cost([python, "-c", "import torch"]).seconds
        for name in names[:timed]
    ]
    paths = {e["api"]: Path(e["path"]) for e in answer(*generate, *names)["apis"] if e["path"]}
    (empty := out.absolute() / "no_suite.txt").touch()  # it gets the totals of an API that has none
    due = [(name, each.get(name, empty).absolute()) for each in (files, paths) for name in names]
    proofs = graded(due, choose_target(None, None, python), load_profile("sim"))
    theirs, ours, as_good = proofs[:count], proofs[count:], 0
    for name, pair in zip(names, zip(ours, theirs, strict=True), strict=True):
        mine, other = ([e["reached"] for e in each.grade.counts().values()] for each in pair)
        as_good += name in paths and all(a >= b for a, b in zip(mine, other, strict=True))
        totals = [each["total"] for each in pair[0].grade.counts().values()]
        print(name, mine, "against", other, "of", totals, pair[1].reason, pair[0].failures or "")
    report("generated", [each.grade for each in ours])
    report("merged", [each.grade for each in theirs])
    print(
        f"{len(paths)} of {count} have a suite, and {as_good} are at least as good in every count"
    )
    print(
        f"the median suite has {median(p.read_text().count(chr(10)) for p in paths.values())} lines"
    )
    if timed:
        print(f"the median API takes {median(ratios):.1f} times as long as `import torch`")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("merged", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--timed", type=int, default=0, help="APIs to generate one at a time")
    main(**vars(parser.parse_args()))
