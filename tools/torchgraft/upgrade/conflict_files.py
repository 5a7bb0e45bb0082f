"""Keeps a new set's conflicts on disk: a file to resolve for each, and an untouched copy."""

import contextlib
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.merging.lines import (
    conflict_sides,
    has_markers,
    with_target_side,
    without_conflicts,
)
from torchgraft.patching.saved_text import saved_like
from torchgraft.patching.unfinished import (
    ASKED_FOLDER,
    CONFLICT_SUFFIX,
    asked_conflicts,
    conflict_patches,
    conflict_subject,
)
from torchgraft.source.soundness import edit_problem
from torchgraft.upgrade.carrying import Carried, Conflict
from torchgraft.upgrade.drafting import PATCH_ADVICE
from torchgraft.upgrade.resolutions import Resolutions
from torchgraft.workspace.atomic import write_file


def _problem(subject: str, asked: bytes, resolved: bytes) -> str:
    if PATCH_ADVICE.encode() in asked:
        return ""  # it is tried with the other patches, and may be emptied to drop it
    if not resolved.strip() and without_conflicts(asked).strip():
        return "it is empty, which would remove every test. Delete it to start anew"
    if not subject.endswith(".py"):
        return ""
    return edit_problem(subject, with_target_side(asked), resolved)


class ConflictFiles:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._asked = {name: self._copy(name).read_bytes() for name in asked_conflicts(out)}

    def _file(self, name: str) -> Path:
        return self._out / (name + CONFLICT_SUFFIX)

    def _copy(self, name: str) -> Path:
        return self._out / ASKED_FOLDER / (name + ".txt")

    def _resolution(self, name: str) -> bytes | None:
        """Returns the content of a conflict's file once it has no markers, which resolves it."""
        text = self._file(name).read_bytes() if self._file(name).is_file() else None
        return None if text is None or has_markers(text) else text

    def learn(self, resolutions: Resolutions) -> None:
        for name, asked in self._asked.items():
            if (resolved := self._resolution(name)) is not None:
                resolved = saved_like(resolved, asked)
                if problem := _problem(conflict_subject(name), asked, resolved):
                    raise TorchgraftError(f"{self._file(name)}: {problem}.")
                resolutions.record(asked, resolved)

    def _is_as_asked(self, name: str, conflict: Conflict) -> bool:
        return conflict_sides(self._asked[name]) == conflict_sides(conflict.text)

    def name(self, results: Sequence[Carried]) -> None:
        """Names each conflict's file. One keeps the file that it had, as someone may be resolving it."""
        conflicts = [(each.patch, conflict) for each in results for conflict in each.marked]
        free, patches = list(self._asked), conflict_patches(self._out)
        for only_the_same in (True, False):
            for patch, conflict in (each for each in conflicts if not each[1].name):
                own = (
                    name
                    for name in free
                    if (conflict_subject(name), patches.get(name, patch))
                    == (conflict.subject, patch)
                    and (not only_the_same or self._is_as_asked(name, conflict))
                )
                conflict.name = next(own, "")
                free = [name for name in free if name != conflict.name]
        taken = set(self._asked)
        for _, conflict in (each for each in conflicts if not each[1].name):
            names = (conflict.subject + (f".{n}" if n > 1 else "") for n in count(1))
            conflict.name = next(name for name in names if name not in taken)
            taken.add(conflict.name)

    def _write_one(self, owner: Carried, conflict: Conflict) -> None:
        file = self._file(conflict.name)
        if (resolved := self._resolution(conflict.name)) is not None:
            write_file(earlier := file.with_name(f"{file.name}.earlier"), resolved)
            cause = f"your resolution does not settle this conflict, and is kept in {earlier.name}"
            owner.conflicts[0] += f"; {cause}"
        elif file.is_file() and file.read_bytes() != self._asked.get(
            conflict.name, file.read_bytes()
        ):
            return  # someone has begun to resolve it
        write_file(self._copy(conflict.name), conflict.text)
        write_file(file, conflict.text)

    def write(self, results: Sequence[Carried]) -> None:
        for each in results:
            for conflict in each.marked:
                self._write_one(each, conflict)
        for name in self._asked.keys() - {c.name for each in results for c in each.marked}:
            self._file(name).unlink(missing_ok=True)
            self._copy(name).unlink()
            with contextlib.suppress(OSError):  # only folders that are empty now
                os.removedirs(self._file(name).parent)
