"""`edit`, `refresh` and `status`."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from torchgraft.adapt.editing.placing import place_by_hand
from torchgraft.adapt.editing.refresh import open_for_edit, take_edits, tree_path
from torchgraft.adapt.editing.status import FileState, State, file_states
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.patching.folder import PatchSet
from torchgraft.upstream.applying import supply_patched_torch
from torchgraft.workspace.context import Context
from torchgraft.workspace.places import TreeOptions

_ReasonFlag = Annotated[str, Flag("Kept with the edit.", "WHY", "-m --reason")]
_PatchFlag = Annotated[str, Flag("The patch that takes the edit. A new name starts one.", "NAME")]


@dataclass(frozen=True, kw_only=True)
class EditOptions(TreeOptions):
    file: Annotated[str, Argument("As in test/test_nn.py.", "FILE")]
    reason: _ReasonFlag = ""
    patch: _PatchFlag = ""
    no_editor: Annotated[bool, Flag("Only print where the file is; refresh it later.")] = False


@dataclass(frozen=True, kw_only=True)
class RefreshOptions(TreeOptions):
    files: Annotated[tuple[str, ...], Argument("By default, all that is changed.", "FILE")] = ()
    reason: _ReasonFlag = ""
    patch: _PatchFlag = ""
    place: Annotated[
        tuple[str, ...],
        Flag("Put the hunk at line N of PATCH at LINE of its file.", "PATCH:N=LINE"),
    ] = ()


@dataclass(frozen=True)
class FileStates:
    """What `refresh` did with each file, or what `status` has to say of it."""

    files: list[FileState]

    @property
    def ok(self) -> bool:
        problems = (State.FAILED, State.WAITING, State.BROKEN, State.CONFLICT)
        return not any(each.status in problems for each in self.files)

    def as_json(self) -> dict[str, Any]:
        return {"files": [vars(each) for each in self.files]}


@dataclass(frozen=True)
class OpenedFile(FileStates):
    """What `edit` did. If no editor ran, `files` is empty: change `file`, and call `refresh`."""

    file: Path
    refresh_command: str

    def as_json(self) -> dict[str, Any]:
        return {"file": self.file, **super().as_json()}


def edit(options: EditOptions, context: Context) -> OpenedFile:
    places = options.places(context)
    path = tree_path(places, options.file)
    if places.release:
        supply_patched_torch(places, PatchSet.of(places), also=[path])
    opened = open_for_edit(places, path)
    later = places.command(
        "refresh", path, "--reason", "WHY", *(["--patch", options.patch] if options.patch else [])
    )
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR", "")
    if options.no_editor or not editor.strip():
        return OpenedFile([], opened, later)
    if subprocess.run([*shlex.split(editor), opened], check=False).returncode:
        raise TorchgraftError(f"{editor} failed. {opened} stays as it is; to take it: {later}")
    return OpenedFile(take_edits(places, [path], options.reason, options.patch), opened, later)


def refresh(options: RefreshOptions, context: Context) -> FileStates:
    places = options.places(context)
    if options.place and options.files:
        raise TorchgraftError("--place rewrites the patch that it names, so it takes no FILE.")
    if options.place:
        return FileStates(place_by_hand(places, options.place))
    return FileStates(take_edits(places, options.files, options.reason, options.patch))


def status(options: TreeOptions, context: Context) -> FileStates:
    return FileStates(file_states(options.places(context)))
