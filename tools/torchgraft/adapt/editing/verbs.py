"""`edit`, `refresh` and `status`."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.adapt.editing.refresh import open_for_edit, refresh, tree_path
from torchgraft.adapt.editing.status import FileState, State
from torchgraft.errors import TorchgraftError
from torchgraft.upstream.applying import supply_patched_torch
from torchgraft.workspace.places import Places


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
    """`files` is empty if no editor ran. Then change `file` yourself, and call `refresh`."""

    file: Path
    refresh_command: str

    def as_json(self) -> dict[str, Any]:
        return {"file": self.file, **super().as_json()}


def edit_file(places: Places, name: str, reason: str, *, no_editor: bool) -> OpenedFile:
    path = tree_path(places, name)
    if places.release:
        supply_patched_torch(places, places.patches, also=[path])
    opened = open_for_edit(places, path)
    later = places.command("refresh", path, "--reason", "WHY")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR", "")
    if no_editor or not editor.strip():
        return OpenedFile([], opened, later)
    if subprocess.run([*shlex.split(editor), opened], check=False).returncode:
        raise TorchgraftError(f"{editor} failed. {opened} stays as it is; to take it: {later}")
    return OpenedFile(refresh(places, [path], reason), opened, later)
