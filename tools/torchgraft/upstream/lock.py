"""The lock: where a release's tests came from, and their hash."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import tomli_w

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.trees import changed_files
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places
from torchgraft.workspace.records import FileFormat, Parsed, Text, Words, read_toml

LOCK_FORMAT = FileFormat("lock")


def _hash_of_shape(shape: str) -> Parsed:
    def checked(text: str) -> str:
        if not re.fullmatch(shape, text):
            raise ValueError("is no hash. Restore the file, or delete it and fetch again")
        return text

    return Parsed(Text, checked)


_Sha256 = Annotated[str, _hash_of_shape("[0-9a-f]{64}")]
_Commit = Annotated[str, _hash_of_shape("[0-9a-f]{40}|[0-9a-f]{64}")]


@dataclass(frozen=True)
class Lock:
    release: Text
    kind: Text  # git, conda-forge or folder
    source: Text
    tree: _Sha256
    ref: str | None = None
    commit: _Commit | None = None
    build: str | None = None
    extras: _Sha256 | None = None  # the hash of what tests read beside their folders
    test_folders: Words = ()  # this and the next are as the config had them
    leave_out: Words = ()


def read_lock(path: Path) -> Lock | None:
    return read_toml(path, Lock, LOCK_FORMAT) if path.exists() else None


def files_unlike_lock(places: Places) -> list[str]:
    """Returns the files of a fetched upstream folder that are not as its lock says."""
    release = places.fetched_for
    if not (release and (lock := read_lock(release.lock))):
        return []
    source = release.workspace.root / (release.config.source or lock.source)
    is_own_source = source.resolve() == release.upstream.resolve()
    return [] if is_own_source else changed_files(release.upstream, lock.tree)


def check_as_locked(places: Places) -> None:
    """Refuses tests that differ from the lock, as a patch made over them would fit no one else's."""
    if changed := files_unlike_lock(places):
        more = f", and {len(changed) - 1:,} more files too" if changed[1:] else ""
        raise TorchgraftError(
            f"{places.upstream / changed[0]} differs from what the lock names{more}. Edits belong "
            "in the adapted tree. To restore upstream's tests, and keep a copy of the changed ones: "
            f"torchgraft fetch {places.name}"
        )


def write_lock(path: Path, lock: Lock) -> None:
    values = {key: value for key, value in asdict(lock).items() if value not in (None, ())}
    body = tomli_w.dumps({"version": LOCK_FORMAT.version, **values})
    write_file(path, f"# Written by `torchgraft fetch`. Commit it.\n{body}")
