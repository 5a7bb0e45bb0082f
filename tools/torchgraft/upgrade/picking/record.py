"""Writes a pick into the new set, with a record by which it is finished or undone."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.series import SERIES_NAME
from torchgraft.patching.unfinished import PICK_RECORD
from torchgraft.upgrade.output import unshare
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places
from torchgraft.workspace.records import FileFormat, read_json

# A set's files lie in three places, and are named as PLACE:NAME.
PATCHES, EDITS, SERIES = "patches:", "edits:", "series:"
_BYTES = "latin-1"  # JSON holds only text


@dataclass(frozen=True)
class Job:
    """What is picked into one set."""

    commits: list[str]
    source: str
    to: str
    old_set: str  # its path in the repository, as is the next
    old_series: str | None = None
    series: str | None = None  # from the new set's folder


@dataclass(frozen=True)
class Rewrite:
    """A file's content before the pick and after it. It is None if there is no file."""

    before: str | None = None
    after: str | None = None
    link: str | None = None  # where it led before


@dataclass(frozen=True)
class PickRecord:
    job: Job
    done: dict[str, str] = field(default_factory=dict)  # the status of each settled change
    files: dict[str, Rewrite] = field(default_factory=dict)
    unwritten: list[str] = field(
        default_factory=list
    )  # those that a kill may have left as they were
    version: int = 1


def read_record(folder: Path) -> PickRecord | None:
    file = folder / PICK_RECORD
    return read_json(file, PickRecord, FileFormat("pick")) if file.is_file() else None


class PickStore:
    """The new set on disk. Its record is written first, and so a kill loses nothing."""

    def __init__(self, new: Places, record: PickRecord) -> None:
        self.new, self.record = new, record

    def _file(self, key: str) -> Path:
        place, _, name = key.partition(":")
        if f"{place}:" == SERIES:
            return self.new.series or self.new.patches / SERIES_NAME
        if {"", ".."} & {*name.split("/")}:
            raise TorchgraftError(f"{self.new.patches / PICK_RECORD}: {name} is not in the set.")
        return (self.new.edits if f"{place}:" == EDITS else self.new.patches) / name

    def _read(self, key: str) -> str | None:
        file = self._file(key)
        return file.read_bytes().decode(_BYTES) if file.is_file() else None

    def _write(self, key: str, text: str | None, link: str | None = None) -> None:
        file = self._file(key)
        if key.startswith(PATCHES):  # other sets may share it
            unshare(self.new.patches, key.removeprefix(PATCHES))
        if text is None or link or (file.is_symlink() and key != SERIES):
            file.unlink(missing_ok=True)
        if link:
            file.symlink_to(link)
        elif text is not None:
            write_file(file, text.encode(_BYTES))

    def _save(self, record: PickRecord) -> None:
        self.record = record
        write_file(self.new.patches / PICK_RECORD, json.dumps(asdict(record), indent=1) + "\n")

    def announce(self, contents: Mapping[str, bytes | None], done: dict[str, str]) -> None:
        """Records what `write` will write. From now on, the set counts as unfinished."""
        files = dict(self.record.files)
        for key, content in contents.items():
            file = self._file(key)
            link = str(file.readlink()) if file.is_symlink() and key != SERIES else None
            first = files.get(key) or Rewrite(self._read(key), link=link)
            files[key] = replace(first, after=None if content is None else content.decode(_BYTES))
        self._save(replace(self.record, done=done, files=files, unwritten=list(contents)))

    def write(self) -> None:
        for key, each in self.record.files.items():
            if key in self.record.unwritten:
                self._write(key, each.after)
        if self.record.unwritten:
            self._save(replace(self.record, unwritten=[]))

    def done(self) -> dict[str, str]:
        """Returns the statuses so far. None holds if a file is as before, as after `git restore`."""
        files = self.record.files.items()
        is_undone = any(each.after != each.before == self._read(key) for key, each in files)
        return {} if is_undone else self.record.done

    def undo(self) -> list[Path]:
        """Puts back what the pick wrote. Returns the files that stay, as someone has changed them since."""
        self.write()
        kept = []
        for key, each in self.record.files.items():
            if self._read(key) in (each.after, None):
                self._write(key, each.before, each.link)
            elif self._read(key) != each.before:
                kept.append(self._file(key))
        return kept

    def close(self) -> None:
        (self.new.patches / PICK_RECORD).unlink(missing_ok=True)
