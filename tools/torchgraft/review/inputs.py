"""Collects what is under review: paths, or the files that a range of commits changes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.git import run_git
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.reader import patch_bytes
from torchgraft.patching.folder import PATCH_SUFFIXES, patch_files
from torchgraft.patching.placing.version import Version
from torchgraft.workspace.selectors import python_files


@dataclass(frozen=True)
class Input:
    name: str
    content: bytes
    before: bytes | None = None  # its earlier version, if only the change is under review
    folder: Path | None = None  # the set that it was given with
    # The files of a patch, as the patches before it have left them.
    earlier: Mapping[str, Version] = field(default_factory=dict)

    @property
    def is_patch(self) -> bool:
        return self.name.lower().endswith(PATCH_SUFFIXES)


def is_reviewable(name: str) -> bool:
    return name.lower().endswith((".py", *PATCH_SUFFIXES))


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted([*patch_files(path), *(path / name for name in python_files(path))], key=str)
    if not path.is_file() or not is_reviewable(path.name):
        raise TorchgraftError(f"{path}: no such patch, Python file or folder.")
    return [path]


def _upstream_version(file: Path, upstream: Path) -> Path | None:
    """Returns upstream's Python file that has the same path from a folder `test` on."""
    if file.suffix != ".py":
        return None
    parts = file.absolute().parts
    candidates = (upstream.joinpath(*parts[n:]) for n, part in enumerate(parts) if part == "test")
    return next(filter(Path.is_file, candidates), None)


def path_inputs(paths: Sequence[Path], upstream: Path | None) -> Iterator[Input]:
    """Reads files and folders. A Python file that upstream has too is judged by how it differs."""
    folders = {file: path if path != file else None for path in paths for file in _files(path)}
    for file, folder in folders.items():
        name = Path(os.path.relpath(file)) if file.absolute().is_relative_to(Path.cwd()) else file
        try:
            content = patch_bytes(file)
        except PatchError as error:
            raise TorchgraftError(f"{file}: {error}.") from error
        original = _upstream_version(file, upstream) if upstream else None
        before = original.read_bytes() if original and not original.samefile(file) else None
        yield Input(name.as_posix(), content, before, folder)


def _git(*arguments: str) -> bytes:
    status, output, errors = run_git(Path.cwd(), *arguments, user_config=True)
    if status:
        raise TorchgraftError(f"--diff: git says: {errors.strip().splitlines()[0]}")
    return output


def _blob(object_id: str) -> bytes | None:
    """Reads a git object. An id of all zeros stands for no content."""
    return _git("cat-file", "blob", object_id) if object_id.strip("0") else None


def diff_inputs(revisions: str, paths: Sequence[Path]) -> Iterator[Input]:
    """Reads the files that `git diff` lists: for `main...HEAD`, or one commit and the work tree."""
    if revisions.startswith("-"):
        raise TorchgraftError(f"--diff {revisions}: name commits, as in main...HEAD.")
    options = ["--raw", "-z", "--no-abbrev", "--relative", "--find-renames", "--diff-filter=d"]
    fields = iter(_git("diff", *options, revisions, "--", *map(str, paths)).split(b"\0")[:-1])
    for line in fields:
        _, mode, old, new, status = line.decode().split()
        names = [os.fsdecode(next(fields)) for _ in range(2 if status[0] in "RC" else 1)]
        if is_reviewable(names[-1]) and mode.startswith("100"):
            content = _blob(new)
            if content is None:  # the change is not committed
                content = Path(names[-1]).read_bytes()
            yield Input(names[-1], content, _blob(old))
