"""Makes git diffs, many in one call."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.patching.git import git_in

_OPTIONS = "--no-index --no-prefix --no-ext-diff --no-renames --no-color --text --abbrev=10"


def _header(path: str) -> bytes:
    if re.search(r'["\\\x00-\x1f]', path):
        raise TorchgraftError(f"{path!r}: a patch cannot name a file with such characters.")
    end = "\t" if " " in path else ""  # tells `patch` where the name ends
    return f"--- a/{path}{end}\n+++ b/{path}{end}\n".encode()


def make_diffs(changes: Mapping[str, tuple[bytes, bytes]]) -> dict[str, bytes]:
    """The diff of each path whose old and new content differ."""
    paths = [path for path, (old, new) in changes.items() if old != new]
    if not paths:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        for side, name in enumerate("ab"):
            Path(scratch, name).mkdir()
            for number, path in enumerate(paths):
                Path(scratch, name, str(number)).write_bytes(changes[path][side])
        git: Any = git_in(Path(scratch), user_config=False)
        status, output, errors = git.execute(
            ["git", "diff", *_OPTIONS.split(), "a", "b"],
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
        )
    if status != 1:
        raise TorchgraftError(f"git diff failed: {errors}")
    parts = re.split(rb"(?m)^diff --git a/(\d+) .*\n(index .*\n)--- .*\n\+\+\+ .*\n", output)
    diffs = {}
    for number, index, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        path = paths[int(number)]
        # Without the mode, the patch fits an executable file too.
        index = index.rsplit(b" ", 1)[0] + b"\n"
        diffs[path] = f"diff --git a/{path} b/{path}\n".encode() + index + _header(path) + hunks
    return diffs
