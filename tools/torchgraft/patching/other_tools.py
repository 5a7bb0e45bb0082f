"""Tries a patch with `patch -p1` and `git apply`, which a vendor's CI uses instead of torchgraft."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchgraft.patching.diffs.git import run_git
from torchgraft.patching.diffs.model import ADDED, REMOVED, FileDiff

GNU_PATCH, GIT_APPLY = "patch -p1", "git apply"
_USUAL_CONTEXT = 3
Files = Mapping[str, bytes | None]


@dataclass(frozen=True)
class Disagreement:
    tool: str
    refusal: str = ""  # what the tool said. Empty if it took the patch, and gave another file


def has_even_context(diff: FileDiff, before: bytes) -> bool:
    """Tells whether each hunk has as many unchanged lines above as below, or lies at an end.

    Other tools take a hunk with less context on one side for one at that end of the file.
    """
    for hunk in diff.hunks:
        above, below = hunk.context
        most = max(above, below, 1)
        is_whole_above = above == most or not hunk.old_start
        is_whole_below = below == most or hunk.old_start + len(hunk.old_lines) >= before.count(
            b"\n"
        )
        if not (is_whole_above and is_whole_below):
            return False
    return True


def is_in_gits_form(diff: FileDiff, data: bytes, length: int) -> bool:
    """Tells whether git would write the diff so, and every tool reads it alike.

    `length` counts the file's lines.
    """
    shift = done = 0
    for hunk in diff.hunks:
        (above, below), end = hunk.context, hunk.old_start + len(hunk.old_lines)
        is_padded = (above == _USUAL_CONTEXT or not hunk.old_start) and (
            below == _USUAL_CONTEXT or end == length
        )
        if not is_padded or hunk.old_start < done or hunk.new_start != hunk.old_start + shift:
            return False
        done, shift = end, shift + len(hunk.side(without=REMOVED)) - len(hunk.side(without=ADDED))
    names = f"--- a/{diff.path}\n+++ b/{diff.path}\n".encode(errors="surrogateescape")
    return names in data


def stand_in_for(diff: FileDiff) -> bytes:
    """Returns a file that has the lines which a diff expects, for when the real one is not at hand."""
    lines: list[bytes] = []
    for hunk in diff.hunks:
        lines += (b"line %d\n" % row for row in range(len(lines), min(hunk.old_start, 1_000_000)))
        lines += hunk.side(without=ADDED)
    return b"".join(lines)


def _gnu_patch(tree: Path, patch: Path) -> str:
    # --unified keeps it from taking any text for a script of `ed`.
    command = ["patch", "-p1", "--force", "--unified", "--get=0", "--quiet", "--input", str(patch)]
    english = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, cwd=tree, capture_output=True, check=False, env=english)
    said = (done.stderr or done.stdout).decode(errors="replace")
    said = said.rpartition("-----\n")[2]  # above such a rule, it only quotes the patch
    return (said or f"status {done.returncode}") if done.returncode else ""


def _git_apply(tree: Path, patch: Path) -> str:
    status, _, errors = run_git(tree, "apply", "--whitespace=nowarn", str(patch), user_config=False)
    return (errors or f"status {status}") if status else ""


def _tried(
    name: str, tool: Callable[[Path, Path], str], data: bytes, before: Files, after: Files
) -> Disagreement | None:
    with tempfile.TemporaryDirectory() as scratch:
        tree, patch = Path(scratch, "tree"), Path(scratch, "patch")
        patch.write_bytes(data)
        tree.mkdir()
        for path, content in before.items():
            if content is not None:
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                (tree / path).write_bytes(content)
        if refusal := tool(tree, patch):
            return Disagreement(name, refusal.strip().splitlines()[0].removeprefix("error: "))
        found = {p: (tree / p).read_bytes() if (tree / p).is_file() else None for p in after}
    return None if found == after else Disagreement(name)


def disagreements(data: bytes, before: Files, after: Files) -> list[Disagreement]:
    """Returns the tools that do not make `after` of `before`. GNU patch is asked only if it is installed."""
    tools = {GNU_PATCH: _gnu_patch} if shutil.which("patch") else {}
    found = (
        _tried(*each, data, before, after) for each in (tools | {GIT_APPLY: _git_apply}).items()
    )
    return list(filter(None, found))
