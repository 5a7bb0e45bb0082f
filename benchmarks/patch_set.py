"""Applies and upgrades a real set of patches, beside GNU patch and `git merge-file`.

python benchmarks/patch_set.py OLD_UPSTREAM NEW_UPSTREAM PATCHES
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from timing import TORCHGRAFT, cost, parse_time
from torchgraft.patching.folder import patch_files
from torchgraft.patching.patchset import PatchedTree

LOOP = 'cp -r "$1" "$2" && cd "$2" && shift 2 && for p; do patch -p1 -f -s --no-backup-if-mismatch < "$p"; done'


def merge_file_alone(patched: PatchedTree, new: Path, scratch: Path) -> tuple[int, float]:
    start, clean = time.perf_counter(), 0
    for path, content in patched.files.items():
        if content is not None and (new / path).is_file():
            (scratch / "edited").write_bytes(content)
            command = [
                "git",
                "merge-file",
                "-q",
                scratch / "edited",
                patched.upstream / path,
                new / path,
            ]
            clean += not subprocess.run(command, check=False).returncode
    return clean, time.perf_counter() - start


def main(old: Path, new: Path, patches: Path) -> None:
    patched = PatchedTree(old)
    applied = patched.apply_folder(patches)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ours = cost(
            [
                *TORCHGRAFT,
                "apply",
                "--upstream",
                old,
                "--patches",
                patches,
                "--out",
                scratch / "ours",
            ]
        )
        gnu = cost(["sh", "-c", LOOP, "-", old, scratch / "gnu", *patch_files(patches)])
        differing = [
            p
            for p in patched.files
            if (scratch / "ours" / p).read_bytes() != (scratch / "gnu" / p).read_bytes()
        ]
        print(
            f"apply: {sum(not each.error for each in applied)} of {len(applied)}; unlike GNU patch: {differing}"
        )
        print(f"apply: {ours.seconds:.2f} s, {ours.seconds / gnu.seconds:.2f} of cp and GNU patch")

        p, out, start = parse_time(new), scratch / "out", time.perf_counter()
        ends = ["--from", old, "--to", new, "--patches", patches, "--out", out]
        done = subprocess.run(
            [*TORCHGRAFT, "upgrade", *ends, "--format", "json"], capture_output=True, check=False
        )
        seconds, files = time.perf_counter() - start, json.loads(done.stdout)["files"]
        check = ["git", "--git-dir=/dev/null", "apply", "--check", "--whitespace=nowarn"]
        refused = sum(
            subprocess.run([*check, f], cwd=new, check=False).returncode != 0
            for f in patch_files(out)
        )
        print(
            f"upgrade: {dict(Counter(file['status'] for file in files))}, {refused} refused by git"
        )
        print(f"upgrade: {seconds / p:.2f} P (P = {p:.1f} s)")
        clean, seconds = merge_file_alone(patched, new, scratch)
        print(f"git merge-file: {clean} clean, {seconds / p:.2f} P")


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:4]))
