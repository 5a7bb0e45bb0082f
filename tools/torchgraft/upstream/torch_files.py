"""Gives an upstream folder the files of the installed torch that patches target."""

from collections.abc import Sequence
from pathlib import Path

from torchgraft.patching.patchset import patch_files, patched_paths
from torchgraft.upstream.interpreters import release_target
from torchgraft.upstream.target import Target
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.layout import Release
from torchgraft.workspace.limits import LARGEST_PATCH, size_problem


def named_torch_files(folder: Path) -> set[str]:
    readable = (file for file in patch_files(folder) if not size_problem(file, LARGEST_PATCH))
    candidates = (file for file in readable if b"torch/" in file.read_bytes())
    return {path for file in candidates for path in patched_paths(file, folder)}


def supply_torch_files(
    release: Release, target: Target | None = None, also: Sequence[str] = ()
) -> None:
    """For the patches of every release, as `upgrade` may carry them to this one."""
    named = named_torch_files(release.patches.parent)
    wanted = [
        p for p in {*named, *also} if p.startswith("torch/") and not (release.upstream / p).exists()
    ]
    if not wanted:
        return
    installed = (target or release_target(release)).torch_folder.parent
    for path in wanted:
        if (installed / path).is_file():
            write_file(release.upstream / path, (installed / path).read_bytes())
