"""Applies and upgrades a real set of patches, beside GNU patch and `git merge-file`.

python benchmarks/patch_set.py OLD_UPSTREAM NEW_UPSTREAM PATCHES
"""

import ast
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

from timing import TORCHGRAFT, answer, cost, spread
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree

LOOP = 'cp -r "$1" "$2" && cd "$2" && shift 2 && for p; do patch -p1 -f -s --no-backup-if-mismatch < "$p"; done'
ROUNDS = 5


def time_apply(old: Path, patches: Path, scratch: Path) -> None:
    ours, gnu, times = scratch / "ours", scratch / "gnu", []
    for _ in range(ROUNDS):
        for tree in (ours, gnu):
            shutil.rmtree(tree, ignore_errors=True)
        commands = (
            [*TORCHGRAFT, "apply", "--upstream", old, "--patches", patches, "--out", ours],
            ["sh", "-c", LOOP, "-", old, gnu, *map(patches.joinpath, PatchSet(patches).names())],
        )
        times.append([cost(command).seconds for command in commands])
    for label, seconds in zip(("apply", "cp and GNU patch"), zip(*times, strict=True), strict=True):
        print(f"{label}: {spread(seconds)}")


def three_way_merges(patched: PatchedTree, new: Path, scratch: Path) -> dict[str, bytes]:
    """Each file that `git merge-file` carries with no conflict."""
    merges = {}
    for path, content in patched.files.items():
        if content is not None and (new / path).is_file():
            (scratch / "edited").write_bytes(content)
            sides = (scratch / "edited", patched.upstream / path, new / path)
            done = subprocess.run(
                ["git", "merge-file", "-p", *sides], capture_output=True, check=False
            )
            merges |= {} if done.returncode else {path: done.stdout}
    return merges


def meaning(path: str, content: bytes) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(content)) if path.endswith(".py") else content
    except SyntaxError:
        return content


def apply_directly(new: Path, patches: Path, merges: dict[str, bytes]) -> None:
    tree = PatchedTree(new)
    accepted = sum(not each.error for each in tree.apply_set(PatchSet(patches)))
    differing = [
        path
        for path, content in tree.files.items()
        if content and merges.get(path, content) != content
        if meaning(path, content) != meaning(path, merges[path])
    ]
    print(
        f"apply to the new release: {accepted} accepted; unlike a clean three-way merge: {differing}"
    )


def time_upgrade(old: Path, new: Path, patches: Path, out: Path) -> None:
    start = time.perf_counter()
    files = answer("upgrade", "--from", old, "--to", new, "--patches", patches, "--out", out)[
        "files"
    ]
    seconds = time.perf_counter() - start
    check = ["git", "--git-dir=/dev/null", "apply", "--check", "--whitespace=nowarn"]
    refused = sum(
        subprocess.run([*check, file], cwd=new, check=False).returncode != 0
        for file in map(out.joinpath, PatchSet(out).names())
    )
    print(f"upgrade: {dict(Counter(file['status'] for file in files))}, {refused} refused by git")
    print(f"upgrade: {seconds:.1f} s")


def main(old: Path, new: Path, patches: Path) -> None:
    patched = PatchedTree(old)
    applied = patched.apply_set(PatchSet(patches))
    failed = [f"{each.patch}: {each.error}" for each in applied if each.error]
    print(f"apply: {len(applied) - len(failed)} of {len(applied)}", *failed, sep="\n  ")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        time_apply(old, patches, scratch)
        gnu = {path: (scratch / "gnu" / path).read_bytes() for path in patched.files}
        print(f"apply: unlike GNU patch: {[p for p in gnu if gnu[p] != patched.files[p]]}")
        time_upgrade(old, new, patches, scratch / "out")
        start = time.perf_counter()
        merges = three_way_merges(patched, new, scratch)
        print(f"git merge-file: {len(merges)} clean, {time.perf_counter() - start:.1f} s")
        apply_directly(new, patches, merges)


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:4]))
