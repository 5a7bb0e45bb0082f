"""Reads what an unfinished upgrade or pick leaves in the new set: its record, and its conflicts."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.git_conflicts import has_git_markers, merge_sides, versions_of
from torchgraft.workspace.records import FileFormat, parse_record, read_json
from torchgraft.workspace.where import Where

RECORD_FORMAT = FileFormat("upgrade")
RECORD = ".upgrade/state.json"
PICK_RECORD = ".upgrade/pick.json"
ASKED_FOLDER = ".upgrade/asked"
# It is there from the first change to the set until the last.
WRITING_MARK = ".upgrade/writing"
CONFLICT_SUFFIX = ".conflict"


@dataclass(frozen=True)
class UpgradeRecord:
    arguments: dict[str, Any] = field(default_factory=dict)
    written: dict[str, list[str]] = field(default_factory=dict)  # the digests of each file
    conflicts: dict[str, str] = field(default_factory=dict)  # the patch that waits for each


def upgrade_records(folder: Path) -> list[UpgradeRecord]:
    """Reads the upgrade's record, or both sides of it if two people's upgrades met in a merge."""
    file = folder / RECORD
    if not file.is_file():
        return []
    if not has_git_markers(data := file.read_bytes()):
        return [read_json(file, UpgradeRecord, RECORD_FORMAT)]
    try:
        sides = [side.decode(errors="replace") for side in merge_sides(versions_of(file, data))]
    except PatchError as error:
        raise TorchgraftError(f"{file}: {error}.") from error
    return [parse_record(side, UpgradeRecord, Where(str(file)), RECORD_FORMAT) for side in sides]


def conflict_patches(folder: Path) -> dict[str, str]:
    """Returns, for the name of each conflict, the patch that waits for it."""
    records = upgrade_records(folder)
    return {name: patch for each in records for name, patch in each.conflicts.items()}


def conflict_subject(name: str) -> str:
    """Returns the file or patch in conflict. The name of a second conflict in one file ends in `.2`."""
    return re.sub(r"\.\d+$", "", name)


def asked_conflicts(folder: Path) -> list[str]:
    """Returns the names of the conflicts of which an upgrade has kept an unresolved copy."""
    asked = folder / ASKED_FOLDER
    copies = sorted(asked.rglob("*.txt"))
    return [file.relative_to(asked).as_posix().removesuffix(".txt") for file in copies]


def open_conflicts(folder: Path) -> list[str]:
    """Returns the names of the conflicts that an upgrade has left in this set."""
    names = (file.relative_to(folder).as_posix() for file in folder.rglob(f"*{CONFLICT_SUFFIX}"))
    present = {name.removesuffix(CONFLICT_SUFFIX) for name in names}
    # `git clean` removes conflict files. Another branch lacks them too, but has its own patches.
    if removed := set(asked_conflicts(folder)) - present:
        waiting = conflict_patches(folder)
        patches = PatchSet(folder)
        patched = {path for name in patches.present() for path in patches.paths(name)}
        removed = {
            name
            for name in removed
            if not ((folder / waiting[name]).exists() if name in waiting else name in patched)
        }
    return sorted(present | removed)


def unfinished_steps(folder: Path) -> dict[str, str]:
    """Returns what an upgrade or pick has left to do in this set, by the name of each conflict. Empty if nothing."""
    verb, flag = ("pick", "--patches") if (folder / PICK_RECORD).exists() else ("upgrade", "--out")
    go_on = shlex.join(["torchgraft", verb, "--continue", flag, os.path.relpath(folder)])
    if (folder / WRITING_MARK).exists():
        return {"test": f"an upgrade was stopped while it wrote the patches. To finish it: {go_on}"}
    steps = {}
    for name in open_conflicts(folder):
        file = Path(os.path.relpath(folder), f"{name}{CONFLICT_SUFFIX}")
        step = (
            f"resolve {file}, then"
            if file.exists()
            else "its conflict file is gone. To get it back"
        )
        steps[name] = f"{step}: {go_on}"
    return steps or (
        {"test": f"a pick was stopped. To finish it: {go_on}"} if verb == "pick" else {}
    )


def check_no_pick(folder: Path) -> None:
    """Raises if a pick is unfinished, as an upgrade would remove its conflict files."""
    if (folder / PICK_RECORD).exists():
        check_finished(folder)


def check_finished(folder: Path) -> None:
    if steps := unfinished_steps(folder):
        name, step = next(iter(steps.items()))
        more = f" ({len(steps):,} conflicts are open)" if len(steps) > 1 else ""
        verb = "pick" if (folder / PICK_RECORD).exists() else "upgrade"
        raise TorchgraftError(f"{folder}: its {verb} is not finished{more}. {name}: {step}")
