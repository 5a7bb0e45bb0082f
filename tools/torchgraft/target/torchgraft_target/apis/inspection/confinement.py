"""Keeps a process that runs unknown calls from writing outside its scratch folder."""

import ctypes
import os
import struct
import sys
import tempfile
from pathlib import Path
from typing import Any

from ...processes import own_children

_PLACES = ("HOME", "TMPDIR", "XDG_CACHE_HOME", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR")
# A docstring's example may download and run code, as those of torch.hub do.
_REFUSED = ("socket.connect", "socket.getaddrinfo", "socket.bind", "os.system")
# For each event that changes the disk, which of its arguments are paths.
_CHANGES = {
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr"), (0,)),
    "os.symlink": (1,),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# From linux/landlock.h. The numbers of the calls are the same on all architectures.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_NO_NEW_PRIVILEGES = 38


def _restrict_in_kernel(scratch: Path) -> None:
    # Landlock also stops writes from C++ and from other programs. Linux has it since 5.13.
    libc = ctypes.CDLL(None)
    if sys.platform != "linux" or (version := libc.syscall(_CREATE_RULESET, None, 0, 1)) < 1:
        return
    of_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    rights = of_files | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), ctypes.c_size_t(8), 0)
    for path, allowed in ((scratch, rights), (os.devnull, of_files)):
        handle = os.open(path, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0)
        os.close(handle)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _changed_paths(event: str, arguments: tuple[Any, ...]) -> list[str]:
    places = (0,) if event == "open" and arguments[2] & _WRITING else _CHANGES.get(event, ())
    return [os.fsdecode(arguments[n]) for n in places if not isinstance(arguments[n], int)]


def confine(scratch: Path) -> None:
    """Forbids this process to write outside `scratch`. That cannot be undone."""
    os.chdir(scratch)
    os.environ.update(dict.fromkeys(_PLACES, str(scratch)), GLOO_SOCKET_IFNAME="lo")
    tempfile.tempdir, sys.dont_write_bytecode = str(scratch), True
    inside = f"{os.path.realpath(scratch)}/"

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        is_signal = event in ("os.kill", "os.killpg")
        if event in _REFUSED or (is_signal and arguments[0] not in (os.getpid(), *own_children)):
            raise PermissionError(f"{event} is not allowed while calls are tried")
        for path in _changed_paths(event, arguments):
            if path != os.devnull and not f"{os.path.realpath(path)}/".startswith(inside):
                raise PermissionError(f"{path} is outside the scratch folder")

    _restrict_in_kernel(scratch)
    sys.addaudithook(check)
