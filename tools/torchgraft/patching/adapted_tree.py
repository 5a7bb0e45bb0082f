"""Keeps the adapted tree on disk. It records what it wrote, so it never overwrites an edit."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.extras import extra_files
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.records import FileFormat, read_json
from torchgraft.workspace.upstream_layout import (
    files_of_tests,
    is_under,
    note_test_folders,
    present_folders,
    python_files_of_tests,
    test_folders,
)

TREE_FORMAT = FileFormat("tree")
_STATE = ".torchgraft"
_FILES_AT_A_TIME = 500
_LINK = b"link to "


def digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _load(path: str) -> tuple[bytes | None, int]:
    """Returns a file's content and mode, or a link's target. It runs for every file, so it must be quick."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return None, 0
    except OSError:
        if not Path(path).is_symlink():
            raise
        return _LINK + bytes(Path(path).readlink()), stat.S_IFLNK
    with io.FileIO(descriptor) as file:
        return file.readall(), os.fstat(descriptor).st_mode


def _read(path: str) -> bytes | None:
    return _load(path)[0]


def _create(path: str, content: bytes, mode: int) -> None:
    if stat.S_ISLNK(mode):
        Path(path).symlink_to(os.fsdecode(content.removeprefix(_LINK)))
        return
    descriptor = os.open(
        path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if mode & stat.S_IXUSR else 0o666
    )
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Source:
    """What `apply` wrote a tree from."""

    upstream: str = ""  # as seen from the root
    stamp: str = ""  # of upstream and the patches. Empty unless the tree was all that they give


@dataclass(frozen=True)
class _TreeFile(Source):
    patches: str = ""
    series: str = ""
    files: dict[str, Any] = field(default_factory=dict)


class AdaptedTree:
    """A folder of adapted tests, with the digest of each file as it was written."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._state = root / _STATE
        self.written: dict[str, str] = {}
        self._patches = ""  # the folder that it was written from, as seen from the root
        self._series = ""  # the file that --series named
        self.source = Source()
        if (self._state / "tree.json").is_file():
            stored = read_json(self._state / "tree.json", _TreeFile, TREE_FORMAT)
            self.written, self._patches, self._series = stored.files, stored.patches, stored.series
            self.source = Source(stored.upstream, stored.stamp)

    def relative(self, folder: Path) -> str:
        return os.path.relpath(folder.resolve(), self.root.resolve())

    @property
    def patches(self) -> Path | None:
        """The folder that it was written from, if that is known."""
        return (self.root / self._patches).resolve() if self._patches else None

    @property
    def series(self) -> Path | None:
        return (self.root / self._series).resolve() if self._series else None

    @property
    def upstream(self) -> Path | None:
        return (self.root / self.source.upstream).resolve() if self.source.upstream else None

    def saved_at(self) -> int:
        return (self._state / "tree.json").stat().st_mtime_ns

    def was_patched(self, path: str) -> bool:
        return (self._state / "patched" / self.written.get(path, "-")).exists()

    def note_patches(self, folder: Path, series: Path | None) -> None:
        self._patches, self._series = self.relative(folder), self.relative(series) if series else ""

    def other_patches(self, folder: Path) -> Path | None:
        """Returns the folder that the tree was written from, if that is another one and still exists."""
        source = self.patches
        return source if source and source.exists() and source != folder.resolve() else None

    def read(self, path: str) -> bytes | None:
        return _read(f"{self.root}/{path}")

    def patched_torch_files(self) -> list[str]:
        return [path for path in self.written if path.startswith("torch/")]

    def is_edited(self, path: str) -> bool:
        """Tells whether a file differs from what was written. A deleted one is simply written again."""
        content = self.read(path)
        return content is not None and digest(content) != self.written.get(path)

    def edited_files(self) -> list[str]:
        return [path for path in self.written if self.is_edited(path)]

    def new_files(self) -> list[str]:
        """Returns the Python files that were added. Tests leave other kinds of file behind."""
        return [path for path in python_files_of_tests(self.root) if path not in self.written]

    def as_written(self, path: str, upstream: Path) -> bytes | None:
        """Returns the content that an edit of `path` started from."""
        wanted = self.written.get(path)
        for content in (_read(f"{self._state}/patched/{wanted}"), _read(f"{upstream}/{path}")):
            if content is not None and digest(content) == wanted:
                return content
        return None

    def outdated(
        self, upstream: Path, patched: Mapping[str, bytes | None], paths: Iterable[str]
    ) -> list[str]:
        """Returns those of `paths` that were written from other patches, or from another upstream."""
        wanted = ((p, patched[p] if p in patched else _read(f"{upstream}/{p}")) for p in paths)
        return [
            path
            for path, content in wanted
            if self.written.get(path) != (None if content is None else digest(content))
        ]

    def note_written(self, path: str, content: bytes) -> None:
        self.written[path], self.source = digest(content), Source(self.source.upstream)
        write_file(self._state / "patched" / self.written[path], content)

    def save(self) -> None:
        state = {
            "version": TREE_FORMAT.version,
            "patches": self._patches,
            "series": self._series,
            **asdict(self.source),
            "files": dict(sorted(self.written.items())),
        }
        write_file(self._state / "tree.json", json.dumps(state, indent=0))
        used = set(self.written.values())
        for copy in (self._state / "patched").glob("*"):
            if copy.name not in used:
                copy.unlink()

    def _put(self, path: str, content: bytes, mode: int) -> None:
        _create(f"{self._state}/draft", content, mode)
        (self._state / "draft").replace(self.root / path)

    def _prepare(self, upstream: Path) -> None:
        root, source = self.root.resolve(), upstream.resolve()
        if root == source or any(
            root.is_relative_to(source / name) or source.is_relative_to(root / name)
            for name in test_folders(upstream)
        ):
            raise TorchgraftError(
                f"{self.root}: the adapted tree cannot share files with {upstream}."
            )
        (self._state / "patched").mkdir(parents=True, exist_ok=True)
        (self._state / "draft").unlink(missing_ok=True)
        shutil.rmtree(self._state / "first", ignore_errors=True)

    def _make_folders(self, under: Path, paths: list[str]) -> None:
        root = self.root.resolve()
        for folder in sorted({path.rpartition("/")[0] for path in paths}):
            if not (under / folder).resolve().is_relative_to(root):
                raise TorchgraftError(f"{under / folder}: this link leaves the adapted tree.")
            (under / folder).mkdir(parents=True, exist_ok=True)

    def _write_first(
        self, load: Callable[[str], tuple[bytes, int]], folder: str, paths: list[str]
    ) -> None:
        """Writes a new folder aside and renames it into place, as there is nothing in it to keep."""
        draft = self._state / "first"

        def written(path: str) -> str:
            content, mode = load(path)
            _create(f"{draft}/{path}", content, mode)
            return digest(content)

        self._make_folders(draft, paths)
        digests = on_all_cores(written, paths, chunk=_FILES_AT_A_TIME)
        self._make_folders(self.root, [folder])
        (draft / folder).rename(self.root / folder)
        shutil.rmtree(draft)
        self.written |= zip(paths, digests, strict=True)

    def _update(self, load: Callable[[str], tuple[bytes, int]], paths: list[str]) -> Iterator[str]:
        """Writes the files that differ. It leaves those that were edited, and yields them."""
        self._make_folders(self.root, paths)
        for path in paths:
            content, mode = load(path)
            present = self.read(path)
            if present not in (content, None) and self.is_edited(path):
                yield path
                continue
            if present != content:
                self._put(path, content, mode)
                # Python would trust its bytecode if the file kept its size and its second.
                shutil.rmtree((self.root / path).with_name("__pycache__"), ignore_errors=True)
            self.written[path] = digest(content)

    def _keep_copies(self, patched: Mapping[str, bytes | None]) -> None:
        """Keeps a copy of each patched file. `as_written` checks them, so a cut-off one does no harm."""
        folder = f"{self._state}/patched"
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
        for path, content in patched.items():
            if content is not None and sizes.get(name := self.written[path]) != len(content):
                Path(folder, name).write_bytes(content)

    def _drop(self, paths: set[str]) -> Iterator[str]:
        for path in sorted(paths):
            if self.is_edited(path):
                yield path
                continue
            del self.written[path]
            if (self.root / path).parent.resolve().is_relative_to(self.root.resolve()):
                (self.root / path).unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    (self.root / path).parent.rmdir()

    def write(
        self, upstream: Path, patched: Mapping[str, bytes | None], executable: Mapping[str, bool]
    ) -> list[str]:
        """Writes upstream's tests with `patched` on top. Returns the edited files that it kept."""
        paths = [*files_of_tests(upstream), *extra_files(upstream), *patched]
        paths = [path for path in dict.fromkeys(paths) if patched.get(path, b"") is not None]

        def load(path: str) -> tuple[bytes, int]:
            content, mode = _load(f"{upstream}/{path}")
            if path in executable:
                mode = stat.S_IXUSR * executable[path]
            return patched.get(path, content) or b"", mode

        self._prepare(upstream)
        self.source = Source(self.relative(upstream))
        folders = test_folders(upstream)
        new = [name for name in folders if not os.path.lexists(self.root / name)]
        rest = [path for path in paths if not is_under(path, new)]
        try:
            for name in new:
                if first := [path for path in paths if is_under(path, [name])]:
                    self._write_first(load, name, first)
            kept = [*self._update(load, rest), *self._drop(self.written.keys() - set(paths))]
            self._keep_copies({path: text for path, text in patched.items() if path not in kept})
            note_test_folders(self.root, present_folders(self.root, folders))
        finally:
            self.save()
        return kept
