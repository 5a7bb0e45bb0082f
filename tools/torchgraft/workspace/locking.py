"""Locks that sit with what they guard, so that they hold between users. None is left behind."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# The lock is this file in a folder of its own. So git never sees one, even after a kill.
_FILE, _TEXT = ".gitignore", b"*\n"
# Another user's lock can be opened only a moment after it was made.
_TRIES, _PAUSE = 20, 0.05


def _open(folder: Path) -> int | None:
    """Opens the lock's file. Returns None where nothing can be written."""
    for _ in range(_TRIES):
        try:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o777)
        except FileNotFoundError:  # the last holder is tidying up
            continue
        except OSError:
            return None
        with suppress(FileNotFoundError, PermissionError):
            return os.open(folder / _FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
        time.sleep(_PAUSE)
    return None


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _tidy(folder: Path, made: list[Path]) -> None:
    with suppress(OSError):
        (folder / _FILE).unlink()
        for each in (folder, *made):
            each.rmdir()  # only if it is empty


def _lock_beside(path: Path, held: ExitStack) -> None:
    folder = path.parent / f".{path.name[:50]}.lock"
    made = [parent for parent in folder.parents if not os.path.lexists(parent)]
    while (descriptor := _open(folder)) is not None:
        with ExitStack() as attempt:
            attempt.callback(os.close, descriptor)
            with suppress(OSError):
                os.fchmod(descriptor, 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, folder / _FILE):  # or its last holder has removed it
                attempt.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may share it
                attempt.callback(_tidy, folder, made)
                with suppress(OSError):  # the disk may be full
                    os.pwrite(descriptor, _TEXT, 0)
                held.enter_context(attempt.pop_all())
                return


def _lock_itself(folder: Path, held: ExitStack) -> None:
    """Locks the folder itself, for users who may write into it but not beside it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits until no other command works on `path`, which need not exist."""
    with ExitStack() as held:
        _lock_beside(path.resolve(), held)
        _lock_itself(path, held)
        yield
