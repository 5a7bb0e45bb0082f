"""The adapted tree on disk. It knows what was written there, so it never overwrites an edit."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.files import tree_files
from torchgraft.workspace.tables import read_json

TREE_VERSION = 1
_STATE = ".torchgraft"


def digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _read(path: str) -> bytes | None:
    """A link counts by where it points."""
    try:
        if os.path.islink(path):  # noqa: PTH114 (plain strings: this runs for every file)
            return b"link to " + os.fsencode(os.readlink(path))  # noqa: PTH115
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


class AdaptedTree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._state = root / _STATE
        self.written: dict[str, str] = {}
        if (self._state / "tree.json").is_file():
            top = read_json(self._state / "tree.json").check_version("tree", TREE_VERSION)
            self.written = dict(top.get("files", dict, {}))

    def read(self, path: str) -> bytes | None:
        return _read(f"{self.root}/{path}")

    def patched_torch_files(self) -> list[str]:
        return [path for path in self.written if path.startswith("torch/")]

    def is_edited(self, path: str) -> bool:
        """A file that was deleted is no edit: it is simply written again."""
        content = self.read(path)
        return content is not None and digest(content) != self.written.get(path)

    def edited_files(self) -> list[str]:
        return [path for path in self.written if self.is_edited(path)]

    def as_written(self, path: str, upstream: Path) -> bytes | None:
        """The content that an edit of `path` started from."""
        wanted = self.written.get(path)
        for content in (_read(f"{self._state}/patched/{wanted}"), _read(f"{upstream}/{path}")):
            if content is not None and digest(content) == wanted:
                return content
        return None

    def note_written(self, path: str, content: bytes) -> None:
        self.written[path] = digest(content)
        write_file(self._state / "patched" / self.written[path], content)

    def save(self) -> None:
        state = {"version": TREE_VERSION, "files": dict(sorted(self.written.items()))}
        write_file(self._state / "tree.json", json.dumps(state, indent=0))
        used = set(self.written.values())
        for copy in (self._state / "patched").glob("*"):
            if copy.name not in used:
                copy.unlink()

    def _put(self, path: str, content: bytes, origin: str, executable: bool | None) -> None:
        draft, target = f"{self._state}/draft", f"{self.root}/{path}"
        mode = os.lstat(origin).st_mode if os.path.lexists(origin) else 0o644
        if stat.S_ISLNK(mode):
            Path(draft).symlink_to(Path(origin).readlink())
        else:
            runs = mode & stat.S_IXUSR if executable is None else executable
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o777 if runs else 0o666), "wb") as file:  # noqa: PTH123
                file.write(content)
        os.replace(draft, target)  # noqa: PTH105

    def _prepare(self, upstream: Path, paths: list[str]) -> None:
        root, source = self.root.resolve(), upstream.resolve()
        if (
            root == source
            or root.is_relative_to(source / "test")
            or source.is_relative_to(root / "test")
        ):
            raise TorchgraftError(
                f"{self.root}: the adapted tree cannot share files with {upstream}."
            )
        for folder in sorted({path.rpartition("/")[0] for path in paths}):
            if not (root / folder).resolve().is_relative_to(root):
                raise TorchgraftError(f"{self.root / folder}: this link leaves the adapted tree.")
            (root / folder).mkdir(parents=True, exist_ok=True)
        (self._state / "patched").mkdir(parents=True, exist_ok=True)
        (self._state / "draft").unlink(missing_ok=True)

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
        """Makes it upstream's `test/` with `patched` on top. Returns the edited files it kept."""
        paths = [*tree_files(upstream, "test"), *patched]
        paths = [path for path in dict.fromkeys(paths) if patched.get(path, b"") is not None]
        self._prepare(upstream, paths)
        kept = []
        try:
            for path in paths:
                origin = f"{upstream}/{path}"
                wanted = patched.get(path) if path in patched else _read(origin)
                assert wanted is not None
                present = self.read(path)
                if present != wanted and present is not None and self.is_edited(path):
                    kept.append(path)
                    continue
                if present != wanted:
                    self._put(path, wanted, origin, executable.get(path))
                    if present is not None:
                        self._forget_bytecode(path)
                self.written[path] = digest(wanted)
                copy = self._state / "patched" / self.written[path] if path in patched else None
                if copy and not copy.exists():
                    self._put(f"{_STATE}/patched/{copy.name}", wanted, "", False)
            kept += self._drop(self.written.keys() - set(paths))
        finally:
            self.save()
        return kept

    def _forget_bytecode(self, path: str) -> None:
        # Python would trust it if the file changed within a second and kept its size.
        shutil.rmtree((self.root / path).with_name("__pycache__"), ignore_errors=True)
