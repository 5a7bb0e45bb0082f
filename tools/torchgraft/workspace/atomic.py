"""Writes that a kill or a full disk cannot leave half done."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error.

    A link stays a link, and the file keeps its permissions.
    """
    real = Path(os.path.realpath(path)) if path.is_symlink() else path
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)
    except OSError as error:
        if error.filename in (None, str(draft)):  # the draft's name tells the user nothing
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def write_file(path: Path, content: bytes | str) -> bool:
    """Returns whether anything changed. An equal file keeps its time stamp."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data:
        return False
    with replacing(path) as file:
        file.write(data)
    return True


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.old")


def recover_folder(folder: Path) -> None:
    """Brings back a folder whose replacement was killed between its two renames."""
    if _set_aside(folder).exists() and not folder.exists():
        _set_aside(folder).rename(folder)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `folder`. The caller holds a lock on it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    recover_folder(folder)
    prefix = f".{folder.name}.draft-"
    for leftover in folder.parent.iterdir():
        if leftover.name.startswith(prefix) or leftover == _set_aside(folder):
            shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        yield draft
        if os.path.lexists(folder):
            folder.rename(_set_aside(folder))
        draft.rename(folder)
    shutil.rmtree(_set_aside(folder), ignore_errors=True)
