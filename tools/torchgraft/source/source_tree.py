"""Finds the file of a module that a test imports."""

from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes

HELPERS = "torch.testing._internal"


class SourceTree:
    """The files of an upstream folder, each parsed at most once and only when it is needed.

    Of torch itself, only the helpers in `torch.testing._internal` are found.
    """

    def __init__(
        self, root: Path, without: Collection[str] = (), installed: Path | None = None
    ) -> None:
        """The paths in `without` count as missing. `installed` is the folder that torch is installed in."""
        self._root, self._without, self._installed = root, without, installed
        self._files: dict[str, SourceFile | None] = {}
        self._located: dict[tuple[str, str], str | None] = {}

    def _on_disk(self, path: str) -> Path | None:
        file = self._root / path
        if self._installed and path.startswith("torch/") and not file.is_file():
            file = self._installed / path
        return file if path not in self._without and file.is_file() else None

    def size(self, path: str) -> int:
        return found.stat().st_size if (found := self._on_disk(path)) else 0

    def file(self, path: str) -> SourceFile | None:
        """Returns the parsed file, or None if it is missing or cannot be parsed."""
        if path not in self._files:
            found = self._on_disk(path)
            try:
                self._files[path] = SourceFile(path, source_bytes(found)) if found else None
            except (OSError, UnreadableSource):
                self._files[path] = None
        return self._files[path]

    def locate(self, importer: str, module: str) -> str | None:
        """Returns the path of a module, as the file `importer` writes it. No file is read."""
        is_torchs = module.partition(".")[0] == "torch"  # the same for every importer
        folder = "" if is_torchs else importer.rpartition("/")[0]
        if (key := (folder, module)) not in self._located:
            candidates = _candidates(PurePosixPath(folder), module)
            self._located[key] = next(filter(self._on_disk, candidates), None)
        return self._located[key]


def module_splits(full: str) -> Iterator[tuple[str, str]]:
    """Yields each way to read a dotted name as a module and a name inside it, the longest module first."""
    parts = full.lstrip(".").split(".")
    dots = full[: len(full) - len(full.lstrip("."))]
    for length in range(len(parts) - 1, -1, -1):
        if module := dots + ".".join(parts[:length]):
            yield module, ".".join(parts[length:])


def _candidates(folder: PurePosixPath, module: str) -> Iterator[str]:
    name = module.lstrip(".")
    level = len(module) - len(name)
    folders = [folder, *folder.parents]
    if level:
        folders = folders[level - 1 : level]
    elif f"{name}.".startswith(f"{HELPERS}."):
        folders = [PurePosixPath()]
    elif name.partition(".")[0] == "torch":
        return
    else:
        folders.append(PurePosixPath("src"))  # where many projects keep their package
    # Test files put their own folder, or one above it, on the path.
    for each in folders:
        place = each / name.replace(".", "/")
        if name:
            yield f"{place}.py"
        yield str(place / "__init__.py")
