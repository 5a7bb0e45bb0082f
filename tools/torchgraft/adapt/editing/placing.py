"""`refresh --place`: a person says where a hunk belongs, and its patch is rewritten to say so."""

import re
from collections.abc import Sequence

from torchgraft.adapt.editing.status import FileState, State
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.patching.diffs.canonical import canonical_patch
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import parse_patch
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import Places

_CHOICE = re.compile(r"(.+):(\d{1,9})=(-?\d{1,9})")


def _chosen(places: Places, choices: Sequence[str]) -> dict[str, dict[int, int]]:
    patches = PatchSet.of(places)
    files = {name: patches.file(name) for name in patches.names()}
    chosen: dict[str, dict[int, int]] = {}
    for choice in choices:
        if not (found := _CHOICE.fullmatch(choice)):
            raise TorchgraftError(
                f"--place {choice}: give the patch, the line of the hunk's @@ in it, and the line "
                "of the file at which the hunk starts, as in fix.patch:5=120."
            )
        name, header_line = found[1], int(found[2])
        if name not in files:
            raise TorchgraftError(
                f"--place {choice}: {places.patches} has no such patch.{did_you_mean(name, files)}"
            )
        try:
            diffs = parse_patch(patches.read(name)).files
        except PatchError as error:
            raise TorchgraftError(f"{files[name]}: {error}.") from error
        if all(hunk.header_line != header_line for diff in diffs for hunk in diff.hunks):
            raise TorchgraftError(
                f"--place {choice}: no hunk starts at line {header_line} of {name}."
            )
        chosen.setdefault(name, {})[header_line] = int(found[3])
    return chosen


def place_by_hand(places: Places, choices: Sequence[str]) -> list[FileState]:
    """Rewrites the patches that choices such as `PATCH:LINE=LINE` name, and no others."""
    with locked(places.patches):
        chosen, states = _chosen(places, choices), []
        patches = PatchSet.of(places)
        for each in PatchedTree(places.upstream, chosen=chosen).apply_set(patches):
            if each.patch in chosen and each.error:
                states.append(FileState(each.paths[0], State.FAILED, each.failure(places.command)))
            elif each.patch in chosen:
                patches.write(each.patch, canonical_patch(each.messages, each.changes))
                states.append(FileState(each.paths[0], State.REFRESHED))
        return states
