"""Merges patches and hand edits for git. It merges the adapted files, and not the diffs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument
from torchgraft.patching.diffs.canonical import canonical_patch
from torchgraft.patching.diffs.header import (
    HAND_EDIT,
    Origin,
    header_rules,
    header_states,
    header_value,
    joined_items,
    origin_of,
    with_header,
)
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.git_conflicts import Fork, from_markers, has_git_markers, with_git_markers
from torchgraft.patching.hand_edits import unmarked_edits
from torchgraft.patching.patchset import PatchedTree
from torchgraft.patching.reconciling import result_name
from torchgraft.patching.series import USUAL_LEVEL
from torchgraft.upstream.lock import files_unlike_lock
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Release, Workspace
from torchgraft.workspace.places import release_places


@dataclass(frozen=True, kw_only=True)
class MergeOptions:
    files: Annotated[tuple[Path, ...], Argument("git passes BASE OURS THEIRS PATH.", "FILE")] = ()


def _tree_before(patch: Path, sides: tuple[bytes, ...]) -> PatchedTree:
    """Returns upstream with those patches of the same files that apply before this one."""
    workspace = Workspace.require(patch.parent)
    if (
        not patch.parent.is_relative_to(folder := workspace.root / "patches")
        or patch.parent == folder
    ):
        raise TorchgraftError("it is in no release's folder of patches")
    places = release_places(Release(workspace, patch.relative_to(folder).parts[0]))
    if files_unlike_lock(places):
        raise TorchgraftError(f"{places.upstream} is not as locked")
    tree = PatchedTree(places.upstream)
    if any(origin_of(side, patch) == Origin.HAND for side in sides if side):
        patches = PatchSet.of(places)
        own = patches.name(patch)
        if patches.level(own) != USUAL_LEVEL:
            raise TorchgraftError("its series applies it with another -p than -p1")
        paths, names = set(patches.paths(own)), patches.names()
        for name in names[: names.index(own)] if own in names else ():
            if paths.intersection(patches.paths(name)):
                tree.apply_named(patches, name)
    return tree


def _with_joined_header(diff: bytes, name: Path, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    sides = (base, ours, theirs)
    old, first, second = (header_value(side, "options") for side in sides)
    if first != second and (not base or old not in (first, second)):
        raise PatchError("each side was made with other options")
    options = json.loads((second if first == old else first) or "{}")
    rules = joined_items(*map(header_rules, sides))
    if any(
        HAND_EDIT in header_rules(side) or origin_of(side, name) == Origin.EDITED
        for side in (ours, theirs)
    ):
        rules.append(HAND_EDIT)
    states = joined_items(*(header_states(side) or [result_name(side)] for side in sides))
    release = header_value(ours, "release")
    return with_header(diff, release, rules, options, states if HAND_EDIT in rules else ())


def _joined_patch(name: Path, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    sides = (base, ours, theirs)
    if any(map(has_git_markers, sides)):
        raise PatchError("one side holds the markers of an earlier merge")
    applied = _tree_before(name, sides).apply_fork(name.name, Fork(*sides))
    if applied.error:
        raise PatchError(applied.error)
    if not (patch := canonical_patch(applied.messages, applied.changes)):
        raise PatchError("together, the two sides change nothing")
    if any(origin_of(side, name) == Origin.HAND for side in (ours, theirs)):
        return patch
    return _with_joined_header(patch, name, *sides)


def merge_driver(options: MergeOptions, context: Context) -> str:
    """Writes the merge over our version. If it leaves markers there, it returns the cause."""
    if len(options.files) != 4:
        raise TorchgraftError("git runs this with four files. To set that up, pass only --install.")
    base, ours, theirs, name = options.files
    old, first, second = (file.read_bytes() for file in (base, ours, theirs))
    try:
        if name.suffix == ".edit":
            merged = unmarked_edits(Fork(*map(from_markers, (old, first, second))))
        else:
            merged = _joined_patch(name.absolute(), old, first, second)
    except (PatchError, TorchgraftError, ValueError) as error:
        write_file(ours, with_git_markers(old, first, second))
        return str(error).removesuffix(".")
    write_file(ours, merged)
    return ""
