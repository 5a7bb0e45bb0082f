"""Writes the adapted tree: upstream's tests with a folder of patches applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.patching.patchset import Applied, PatchedTree, open_conflicts
from torchgraft.workspace.cache import locked
from torchgraft.workspace.places import check_upstream


@dataclass(frozen=True)
class ApplyResult:
    tree: Path
    patches: list[Applied]
    kept_edits: list[str]  # changed by hand and not refreshed, so left as they are
    open_conflicts: Sequence[str] = ()  # files that lack their patch until an upgrade is finished

    @property
    def ok(self) -> bool:
        return not any(patch.error for patch in self.patches)

    def as_json(self) -> dict[str, Any]:
        files = [
            {
                "path": path,
                "patch": patch.patch,
                "status": "failed" if patch.error else "applied",
                "warnings": [*patch.warnings, *filter(None, [patch.error])],
                **({"error": patch.error} if patch.error else {}),
            }
            for patch in self.patches
            for path in patch.paths
        ]
        return {
            "tree": self.tree,
            "kept_edits": self.kept_edits,
            "open_conflicts": list(self.open_conflicts),
            "files": files,
        }


def apply_patches(upstream: Path, patches: Path, out: Path, *, strict: bool = False) -> ApplyResult:
    """A file whose patch fails is written as upstream has it. `upstream` never changes."""
    if not patches.exists():
        raise TorchgraftError(
            f"{patches}: no such folder of patches. Check --patches, or run `torchgraft adapt`."
        )
    tree = PatchedTree(check_upstream(upstream), strict=strict)
    applied = tree.apply_folder(patches)
    with locked(out):
        adapted = AdaptedTree(out)
        adapted.note_patches(patches)
        kept = adapted.write(upstream, tree.files, tree.executable)
    return ApplyResult(out, applied, kept, open_conflicts(patches))
