"""Adapts a whole release, and looks for files that are broken by it. Needs pyflakes.

python benchmarks/adapt_soundness.py UPSTREAM RELEASE [--move] [--python PY]

With --python, each adapted file is also imported, on the CPU and on the simulator.
"""

import argparse
import ast
import gc
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pyflakes.checker import Checker

from torchgraft.adapt.patches import adapt_patches
from torchgraft.adapt.settings.exports import exported_names
from torchgraft.patching.apply import apply_patches
from torchgraft.run.selection import is_test_file
from torchgraft.source.syntax import statements
from torchgraft.upstream.target import find_python, inspect_target
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import find_places
from vendor_collection import uncollectable

FAULTS = ("UndefinedName", "UndefinedLocal", "UnusedImport")


def facts(path: Path) -> tuple[Counter[str], list[str]]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(path.read_bytes())
        compile(tree, path, "exec")
    messages = [each for each in Checker(tree).messages if type(each).__name__ in FAULTS]
    functions = (node for node in statements(tree.body) if isinstance(node, ast.FunctionDef))
    names = sorted(node.name for node in functions if node.name.startswith("test"))
    # Some messages hold a line number, which every patch shifts.
    return Counter(f"{type(each).__name__} {each.message_args[0]}" for each in messages), names


def problems(old: Path, new: Path) -> list[str]:
    gc.freeze()
    (faults, names), (new_faults, new_names) = (
        facts(old) if old.exists() else (Counter(), []),
        facts(new),
    )
    return [*(new_faults - faults), *(["it defines other tests"] if names != new_names else [])]


def import_problems(upstream: Path, tree: Path, paths: list[str], python: str) -> list[str]:
    target, out, found = inspect_target(find_python(python)), tree.with_name("results"), []
    for backend in ("cpu", "sim"):
        after = uncollectable(tree, list(filter(is_test_file, paths)), target, out, backend)
        failed = sorted({name.partition("::")[0] for name in after})
        before = uncollectable(upstream, failed, target, out, backend) if failed else {}
        found += [
            f"{name}: on {backend}: {why}" for name, why in after.items() if name not in before
        ]
        print(f"{backend}: {len(before)} cannot be imported here even unadapted")
    return found


def main(upstream: Path, release: str, move: bool, python: str | None) -> int:
    with tempfile.TemporaryDirectory() as name:
        patches, tree = Path(name, "patches"), Path(name, "tree")
        result = adapt_patches(find_places(release, upstream, patches), move=move)
        found = [f"{file.path}: {file.reason}" for file in result.files if file.status == "failed"]
        paths = [file.path for file in result.files if file.patch]
        check = ["git", "--git-dir=/dev/null", "apply", "--check", "--whitespace=nowarn"]
        for path in paths:
            if subprocess.run(
                [*check, patches / f"{path}.patch"], cwd=upstream, check=False
            ).returncode:
                found.append(f"{path}: git refuses its patch")
        apply_patches(upstream, patches, tree)
        exported = exported_names(upstream, [file.path for file in result.files])
        with ProcessPoolExecutor() as pool:
            answers = pool.map(
                problems, *([root / path for path in paths] for root in (upstream, tree))
            )
            found += [
                f"{path}: {text}"
                for path, texts in zip(paths, answers, strict=True)
                for text in texts
                # Another file reads it from there.
                if not (
                    text.startswith("Unused")
                    and text.rpartition(".")[2] in exported.get(Path(path).stem, ())
                )
            ]
        found += import_problems(upstream, tree, paths, python) if python else []
        # An adapted tree has only those of torch's helpers that are patched.
        for helper in (upstream / "torch").rglob("*.py"):
            if not (copy := tree / helper.relative_to(upstream)).exists():
                write_file(copy, helper.read_bytes())
        again = adapt_patches(
            find_places(release, tree, Path(name, "again")), paths, move=move, write=False
        )
        found += [
            f"{file.path}: a second pass changes it: {file.patch.partition(b'@@')[2][:600]!r}"
            for file in again.files
            if file.patch
        ]
    left = [reason for file in result.files for _, _, reason in file.output.left]
    print(*found, sep="\n")
    print(
        f"{len(paths)} patches, {len(result.tests('freed'))} tests freed, {len(result.tests('moved'))} moved, "
        f"{len(left)} sites left ({left.count('')} with no reason), {len(found)} problems"
    )
    return int(bool(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=lambda name: Path(name).absolute())
    parser.add_argument("release")
    parser.add_argument("--move", action="store_true")
    parser.add_argument("--python")
    sys.exit(main(**vars(parser.parse_args())))
