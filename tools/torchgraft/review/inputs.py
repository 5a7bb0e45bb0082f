"""Collects what is under review: paths, or the files that a range of commits changes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.git import run_git
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.diffs.names import at_usual_level
from torchgraft.patching.diffs.reader import patch_bytes
from torchgraft.patching.folder import PATCH_SUFFIXES, PatchSet
from torchgraft.patching.placing.version import Version
from torchgraft.workspace.selectors import python_files
from torchgraft.workspace.upstream_layout import test_folders


@dataclass(frozen=True)
class Input:
    name: str
    content: bytes
    before: bytes | None = None  # its earlier version, if only the change is under review
    patches: PatchSet | None = None  # the set that it was given with, or whose series lists it
    # The files of a patch, as the patches before it have left them.
    earlier: Mapping[str, Version] = field(default_factory=dict)

    @property
    def is_patch(self) -> bool:
        return bool(self.patches) or self.name.lower().endswith(PATCH_SUFFIXES)


def is_reviewable(name: str) -> bool:
    return name.lower().endswith((".py", *PATCH_SUFFIXES))


def _series_of(file: Path, series: Path | None) -> PatchSet | None:
    """Returns the set of the nearest folder above a file whose series lists it."""
    file = Path(os.path.abspath(file))  # noqa: PTH100, as `..` must go but links stay
    sets = (PatchSet(folder, series) for folder in file.parents)
    return next((s for s in sets if s.series() and s.name(file) in s.names()), None)


def in_its_series(given: Input, series: Path | None = None) -> Input:
    """Returns a patch as a part of the series that lists it, if one in this checkout does."""
    if given.name.endswith(".py") or not (patches := _series_of(Path(given.name), series)):
        return given
    level = patches.level(name_in_set(given.name, patches))
    before = given.before and at_usual_level(given.before, level)
    return Input(given.name, at_usual_level(given.content, level), before, patches)


def name_in_set(file: str, patches: PatchSet) -> str:
    return Path(os.path.relpath(file, patches.folder)).as_posix()


def _files(path: Path, series: Path | None) -> dict[Path, PatchSet | None]:
    """Returns the files to review, each with the folder of patches that it was given with."""
    if path.is_dir():
        patches = PatchSet(path, series)
        python = {} if patches.series() else dict.fromkeys(map(path.joinpath, python_files(path)))
        return {patches.file(name): patches for name in patches.names()} | python
    if not path.is_file() or not (is_reviewable(path.name) or _series_of(path, series)):
        raise TorchgraftError(f"{path}: no such patch, Python file or folder.")
    return {path: None}


def _upstream_version(file: Path, upstream: Path) -> Path | None:
    """Returns upstream's Python file that has the same path from a folder of tests on."""
    if file.suffix != ".py":
        return None
    parts, tops = file.absolute().parts, {Path(name).parts[0] for name in test_folders(upstream)}
    candidates = (upstream.joinpath(*parts[n:]) for n, part in enumerate(parts) if part in tops)
    return next(filter(Path.is_file, candidates), None)


def path_inputs(
    paths: Sequence[Path], upstream: Path | None, series: Path | None = None
) -> Iterator[Input]:
    """Reads files and folders. A Python file that upstream has too is judged by how it differs."""
    sets = {file: patches for path in paths for file, patches in _files(path, series).items()}
    for file, patches in sets.items():
        name = Path(os.path.relpath(file)) if file.absolute().is_relative_to(Path.cwd()) else file
        try:
            content = patches.read(patches.name(file)) if patches else patch_bytes(file)
        except PatchError as error:
            raise TorchgraftError(f"{file}: {error}.") from error
        original = _upstream_version(file, upstream) if upstream else None
        before = original.read_bytes() if original and not original.samefile(file) else None
        given = Input(name.as_posix(), content, before, patches)
        yield given if patches else in_its_series(given, series)


def _git(*arguments: str) -> bytes:
    status, output, errors = run_git(Path.cwd(), *arguments, user_config=True)
    if status:
        raise TorchgraftError(f"--diff: git says: {errors.strip().splitlines()[0]}")
    return output


def _blob(object_id: str) -> bytes | None:
    """Reads a git object. An id of all zeros stands for no content."""
    return _git("cat-file", "blob", object_id) if object_id.strip("0") else None


def diff_inputs(
    revisions: str, paths: Sequence[Path], series: Path | None = None
) -> Iterator[Input]:
    """Reads the files that `git diff` lists: for `main...HEAD`, or one commit and the work tree."""
    if revisions.startswith("-"):
        raise TorchgraftError(f"--diff {revisions}: name commits, as in main...HEAD.")
    options = ["--raw", "-z", "--no-abbrev", "--relative", "--find-renames", "--diff-filter=d"]
    fields = iter(_git("diff", *options, revisions, "--", *map(str, paths)).split(b"\0")[:-1])
    for line in fields:
        _, mode, old, new, status = line.decode().split()
        names = [os.fsdecode(next(fields)) for _ in range(2 if status[0] in "RC" else 1)]
        is_wanted = is_reviewable(names[-1]) or _series_of(Path(names[-1]), series)
        if is_wanted and mode.startswith("100"):
            content = _blob(new)
            if content is None:  # the change is not committed
                content = Path(names[-1]).read_bytes()
            yield in_its_series(Input(names[-1], content, _blob(old)), series)
