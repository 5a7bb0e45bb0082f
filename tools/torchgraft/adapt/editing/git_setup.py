"""Tells git of the merge driver. git never copies its config, so each clone needs this once."""

import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.git import run_git
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.context import Context

_MERGE_DRIVER = "torchgraft"
_IGNORED = ("/build/", "/upstream_tests/*/")
_MERGED = ("/patches/**/*.patch", "/patches/**/*.diff", "/adapters/edits/**/*.edit")


@dataclass(frozen=True)
class NoOptions:
    pass


def add_lines(file: Path, lines: Iterable[str]) -> list[Path]:
    """Adds the lines that the file lacks. Returns the file if it changed."""
    text = file.read_bytes() if file.exists() else b""
    present = set(map(bytes.strip, text.splitlines()))
    if not (missing := [line for line in map(str.encode, lines) if line not in present]):
        return []
    separator = b"\n" if text and not text.endswith(b"\n") else b""
    write_file(file, text + separator + b"\n".join(missing) + b"\n")
    return [file]


def write_attributes(folder: Path) -> list[Path]:
    """Names the files for the merge driver. A clone that lacks the driver merges them as text."""
    return add_lines(
        folder / ".gitattributes", (f"{each} merge={_MERGE_DRIVER}" for each in _MERGED)
    )


def write_git_files(folder: Path) -> list[Path]:
    """Adds a workspace's lines to `.gitignore` and `.gitattributes`. Returns those that changed."""
    return [*add_lines(folder / ".gitignore", _IGNORED), *write_attributes(folder)]


def enable_merge_driver(root: Path) -> bool:
    """Sets the driver in git's config. Returns False if the workspace is in no repository."""
    if not shutil.which("git"):
        return False
    # If the driver cannot start, git would leave our side with no marker, as if it were merged.
    driver = f"{shlex.quote(sys.executable).replace('%', '%%')} -m torchgraft"
    as_text = "! grep -q '^>>>>>>> theirs$' %A && git merge-file -L ours -L base -L theirs %A %O %B"
    command = f"{driver} merge-driver %O %A %B %P || {{ {as_text}; }}"
    setting = ("config", "--local", f"merge.{_MERGE_DRIVER}.driver", command)
    return not run_git(root, *setting, user_config=True)[0]


def install_merge_driver(options: NoOptions, context: Context) -> list[Path]:
    """Returns the files that it wrote, which are to be committed."""
    root = context.required_workspace().root
    if not enable_merge_driver(root):
        raise TorchgraftError(f"{root} is in no git repository. Run `git init` first.")
    return write_attributes(root)
