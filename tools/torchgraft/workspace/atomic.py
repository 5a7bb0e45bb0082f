"""Writes that a kill or a full disk cannot leave half done."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def _take_permissions(old: Path, new: Path) -> None:
    """Gives `new` the mode of `old`, and its group and owner as far as this user may."""
    if old.exists():
        for owner in (-1, old.stat().st_uid):
            with suppress(OSError):
                os.chown(new, owner, old.stat().st_gid)
        shutil.copymode(old, new)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` if the block ends without an error.

    A link stays a link, and the file keeps its permissions. A device or a pipe is only written to.
    """
    if path.is_char_device() or path.is_fifo():
        with path.open("wb") as file:
            yield file
        return
    real = Path(os.path.realpath(path)) if path.is_symlink() else path
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            _take_permissions(real, draft)
            yield file
        draft.replace(real)
    except OSError as error:
        if error.filename in (None, str(draft)):  # the draft's name tells the user nothing
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def write_file(path: Path, content: bytes | str) -> bool:
    """Writes a file atomically, unless it has that content. Returns whether anything changed."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data:
        return False
    with replacing(path) as file:
        file.write(data)
    return True


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.old")


def _remove(folder: Path) -> None:
    """Removes a folder, or a link without what it leads to."""
    if folder.is_symlink():
        folder.unlink()
    else:
        shutil.rmtree(folder)


def recover_folder(folder: Path) -> None:
    """Brings back a folder whose replacement was killed between its two renames."""
    if _set_aside(folder).exists() and not folder.exists():
        _set_aside(folder).rename(folder)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that then takes the place of `folder`. The caller holds its lock."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    recover_folder(folder)
    prefix = f".{folder.name}.draft-"
    for leftover in folder.parent.iterdir():
        if leftover.name.startswith(prefix) or leftover == _set_aside(folder):
            _remove(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        yield draft
        _take_permissions(folder, draft)
        if os.path.lexists(folder):
            folder.rename(_set_aside(folder))
        draft.rename(folder)
    with suppress(OSError):
        _remove(_set_aside(folder))
