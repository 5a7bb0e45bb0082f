"""Adapts a whole release, and measures how small and how tidy its patches are.

python benchmarks/adapt_size.py UPSTREAM RELEASE [--draw 40 --seed 1]

With --draw, it also prints the changes of that many freed tests, for a reviewer to read.
"""

import argparse
import ast
import difflib
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ruff import find_ruff_bin

from torchgraft.adapt.patches import AdaptResult, adapt_patches
from torchgraft.patching.hunks import patched_by
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, dotted
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import find_places

MOST_LINES_PER_TEST = 2.8
# A patch that needs nothing else defines this itself.
STANDS_ALONE = ("device_type", "accelerator_type")
# As near to PyTorch's isort and usort as ruff comes.
IMPORT_ORDER = (
    "lint.isort = { known-first-party = ['torch', 'functorch', 'torchgen'], order-by-type = false, "
    "lines-after-imports = 2, combine-as-imports = true, extra-standard-library = ['typing_extensions'] }"
)


def refused(folder: Path, *arguments: str) -> set[str]:
    command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--output-format=json", "."]
    found = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)
    return {Path(each["filename"]).stem for each in found}


def defined(content: bytes) -> set[str]:
    top = ast.parse(content).body
    names = {node.name for node in top if isinstance(node, Function)}
    return names | {dotted(node.targets[0]) for node in top if isinstance(node, ast.Assign)}


def code_of(path: str, content: bytes, test: str) -> list[str]:
    file = SourceFile(path, content)
    node = next(unit.node for unit in file.outline.units if unit.name == test)
    return content.decode().splitlines()[file.first_line(node) - 1 : node.end_lineno]


def print_drawn(
    result: AdaptResult, versions: dict[str, list[bytes]], count: int, seed: int
) -> None:
    freed = [each for each in result.tests("freed") if each["path"] in versions]
    for each in random.Random(seed).sample(freed, count):
        path, test = each["path"], each["test"]
        sides = (code_of(path, content, test) for content in versions[path])
        lines = list(difflib.unified_diff(*sides, n=2, lineterm=""))[2:]
        print(f"== {path}::{test}", *lines or ["(only what it uses has changed)"], sep="\n")


def main(upstream: Path, release: str, draw: int, seed: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        result = adapt_patches(find_places(release, upstream, Path(name, "patches")), write=False)
        patches = {file.path: file.patch for file in result.files if file.patch}
        versions = {}
        for number, (path, patch) in enumerate(patches.items()):
            old = (upstream / path).read_bytes() if (upstream / path).exists() else b""
            versions[path] = [old, patched_by(old, patch)]
            for side, content in zip("ab", versions[path], strict=True):
                write_file(Path(name, side, f"{number}.py"), content)
        checks = {
            "formatted": ("format", "--check"),
            "in import order": ("check", "--select=I001", "--config", IMPORT_ORDER),
        }
        broken = []
        for label, arguments in checks.items():
            before, after = (refused(Path(name, side), *arguments) for side in "ab")
            lost = [list(patches)[int(number)] for number in sorted(after - before)]
            print(f"{len(patches) - len(before)} files were {label}, and {len(lost)} no longer are")
            broken += lost
    new_names = Counter(n for old, new in versions.values() for n in defined(new) - defined(old))
    pasted = [name for name, files in new_names.items() if files > 1 and name not in STANDS_ALONE]
    added = sum(len(re.findall(rb"(?m)^\+(?!\+\+ )", patch)) for patch in patches.values())
    freed = len(result.tests("freed"))
    print(*broken, f"helpers in more than one file: {', '.join(pasted) or 'none'}", sep="\n")
    print(f"{len(patches)} patches add {added} lines for {freed} freed tests: {added / freed:.2f}")
    print(dict(Counter(each.get("capability", "outright") for each in result.tests("freed"))))
    print_drawn(result, versions, draw, seed)
    return int(bool(broken or pasted or added / freed > MOST_LINES_PER_TEST))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=lambda name: Path(name).absolute())
    parser.add_argument("release")
    parser.add_argument("--draw", type=int, default=0)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(main(**vars(parser.parse_args())))
