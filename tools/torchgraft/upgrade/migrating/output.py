"""Writes the workspace's files, and never over other work."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.adapted_tree import digest
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.config import CONFIG_NAME
from torchgraft.workspace.layout import Release
from torchgraft.workspace.records import FileFormat, read_json

_RECORD_FORMAT = FileFormat("migration")


@dataclass(frozen=True)
class _Record:
    files: dict[str, list[str]] = field(default_factory=dict)  # the hashes that each may have


class NewWorkspace:
    """The folder to write. It may hold an earlier migration, as long as nobody has changed that."""

    def __init__(self, release: Release) -> None:
        self.root, self._release = release.workspace.root, release
        self.notes = self.root / ".migrate"
        self._record = self.notes / "written.json"
        is_there = self._record.is_file()
        self._written = read_json(self._record, _Record, _RECORD_FORMAT).files if is_there else {}

    def _is_ours(self, name: str) -> bool:
        file = self.root / name
        is_plain = file.is_file() and not file.is_symlink()
        return is_plain and digest(file.read_bytes()) in self._written.get(name, ())

    def _refuse(self, file: Path) -> TorchgraftError:
        return TorchgraftError(
            f"{file} is not as `migrate` wrote it, and nothing is overwritten. "
            "Move it away, or name another folder with --out."
        )

    def _present(self) -> Iterator[Path]:
        """Yields the files that decide what the workspace does."""
        yield from self.root.glob(CONFIG_NAME)
        for folder in (self.root / "adapters", self._release.patches):
            yield from (
                path
                for path in sorted(folder.rglob("[!.]*"))
                if path.is_symlink() or not path.is_dir()
            )

    def check(self, patches: Path) -> None:
        """Raises if the folder holds other work, or if writing it would change the hand patches."""
        if self.root.exists() and not self.root.is_dir():
            raise TorchgraftError(f"{self.root} is a file. --out names a folder.")
        old, release = patches.resolve(), self._release
        written = (release.patches, release.upstream, release.build, release.workspace.adapters)
        for folder in (each.resolve() for each in written):
            if folder.is_relative_to(old) or old.is_relative_to(folder):
                raise TorchgraftError(
                    f"{folder} would be written, which changes {patches}. Name another folder with --out."
                )
        for file in self._present():
            if not self._is_ours(file.relative_to(self.root).as_posix()):
                raise self._refuse(file)
        write_file(self.notes / ".gitignore", "*\n")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields an empty folder. Its name is always the same, as the rules' cache goes by it."""
        folder = self.notes / "draft"
        shutil.rmtree(folder, ignore_errors=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _save(self, hashes: Mapping[str, list[str]]) -> None:
        write_file(self._record, json.dumps({"version": _RECORD_FORMAT.version, "files": hashes}))

    def write(self, files: Mapping[str, bytes]) -> None:
        """Writes the files, and removes those of an earlier migration that are no longer wanted."""
        for name, content in files.items():
            file = self.root / name
            if file.exists() and not self._is_ours(name) and file.read_bytes() != content:
                raise self._refuse(file)
        hashes = {name: [digest(content)] for name, content in files.items()}
        # After a kill, a file may be of either migration. Without its config it is no workspace.
        self._save(
            {n: [*self._written.get(n, ()), *hashes.get(n, ())] for n in {*self._written, *hashes}}
        )
        for name in filter(self._is_ours, (CONFIG_NAME, *self._written.keys() - files.keys())):
            (self.root / name).unlink()
        for name in sorted(files, key=lambda name: name == CONFIG_NAME):
            write_file(self.root / name, files[name])
        self._save(hashes)
