"""Writes the adapted tree: upstream's tests with a folder of patches applied."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.patching.adapted_tree import AdaptedTree, Source
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import Applied, PatchedTree
from torchgraft.patching.unfinished import (
    conflict_patches,
    conflict_subject,
    open_conflicts,
    unfinished_steps,
)
from torchgraft.workspace.extras import extras_stamp
from torchgraft.workspace.files import tree_stamp
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import check_upstream
from torchgraft.workspace.upstream_layout import test_folders


@dataclass(frozen=True)
class ApplyResult:
    tree: Path
    patches: list[Applied]
    kept_edits: list[str]  # changed by hand and not refreshed, so left as they are
    open_conflicts: Sequence[str] = ()  # files that lack their patch until an upgrade is finished
    behind: Sequence[str] = ()  # kept edits that lack a later change to their patch or upstream
    flags: Sequence[str] = ()  # what a command needs to find the same folders
    unfinished: Sequence[str] = ()  # what an upgrade of the patches has left to do
    unlisted: Sequence[str] = ()  # patches of the folder that its own series does not name

    def command(self, *words: str) -> str:
        return shlex.join(["torchgraft", *words, *self.flags])

    @property
    def ok(self) -> bool:
        return not (self.unfinished or any(patch.error for patch in self.patches))

    def warnings(self, patch: Applied) -> list[str]:
        if patch.error or not patch.merged:
            return patch.warnings
        advice = self.command("refresh", *patch.paths[:1])
        return [f"it holds git's conflict markers, and its sides merge. To store that: {advice}"]

    def failure(self, patch: Applied) -> str:
        return f"{patch.patch}: {patch.error.removesuffix('.')}{patch.advice(self.command)}"

    def as_json(self) -> dict[str, Any]:
        files = [
            {
                "path": path,
                "patch": patch.patch,
                "status": patch.status(path),
                "warnings": [*self.warnings(patch), *filter(None, [patch.error])],
                **({"error": patch.error + patch.advice(self.command)} if patch.error else {}),
            }
            for patch in self.patches
            for path in patch.paths
        ]
        return {
            "tree": self.tree,
            "kept_edits": self.kept_edits,
            "open_conflicts": list(self.open_conflicts),
            "unfinished": list(self.unfinished),
            "unlisted": list(self.unlisted),
            "files": files,
        }


def source_stamp(upstream: Path, patches: PatchSet) -> str:
    """Returns a hash that changes whenever `apply` would write another tree."""
    stamp = hashlib.sha256(tree_stamp(upstream, *test_folders(upstream), "torch").encode())
    stamp.update(extras_stamp(upstream).encode())
    for name in patches.names():
        content = b""
        with suppress(PatchError):
            content = patches.read(name)
        stamp.update(b"%b\0%d\0%b" % (os.fsencode(name), len(content), content))
    return stamp.hexdigest()


def apply_patches(
    upstream: Path, patches: Path, out: Path, *, strict: bool = False, series: Path | None = None
) -> ApplyResult:
    """Writes the adapted tree into `out`. A file whose patch fails is written as upstream has it."""
    if not patches.exists():
        raise TorchgraftError(
            f"{patches}: no such folder of patches. Check --patches, or run `torchgraft adapt`."
        )
    tree = PatchedTree(check_upstream(upstream), strict=strict)
    patch_set = PatchSet(patches, series)
    stamp = source_stamp(upstream, patch_set)
    applied = tree.apply_set(patch_set)
    with locked(out):
        adapted = AdaptedTree(out)
        adapted.note_patches(patches, series)
        kept = adapted.write(upstream, tree.files, tree.executable)
        behind = adapted.outdated(upstream, tree.files, kept)
        if not (behind or any(each.error for each in applied)):
            adapted.source = Source(adapted.source.upstream, stamp)
            adapted.save()
    flags = ("--upstream", str(upstream), "--patches", str(patches), "--out", str(out))
    steps = [f"{name}: {step}" for name, step in unfinished_steps(patches).items()]
    conflicts = list(dict.fromkeys(map(conflict_subject, open_conflicts(patches)))) if steps else []
    # A series keeps the place of a patch that waits for a conflict.
    waiting = set(conflict_patches(patches).values()) - set(patch_set.present()) if steps else ()
    applied = [each for each in applied if each.patch not in waiting]
    forgotten = [] if series else patch_set.unmentioned()
    return ApplyResult(out, applied, kept, conflicts, behind, flags, steps, forgotten)
