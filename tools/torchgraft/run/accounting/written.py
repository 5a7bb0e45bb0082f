"""The test classes that a file has on import, with those that it takes from other files."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from torchgraft.backends.vocabulary import CUDA
from torchgraft.run.accounting.reading import (
    Cuda,
    WrittenClass,
    WrittenFile,
    WrittenTest,
    written_file,
)
from torchgraft.source.source_tree import SourceTree

Classes = dict[str, WrittenClass]
_LONGEST_CHAIN = 6  # of classes that borrow from each other. Files may import each other too.


def content_of(file: Path) -> bytes:
    """Returns nothing for a file that cannot be read, as its own result says why."""
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _borrowed(test: WrittenTest, owner: WrittenClass) -> WrittenTest:
    decides = owner.cuda in (Cuda.YES, Cuda.NO) and test.cuda != Cuda.NO
    return replace(test, cuda=owner.cuda) if decides else test


class WrittenTests:
    """The tests in the files of one folder. Those that torch's own helpers define are not seen."""

    def __init__(self, root: Path, device_type: str = CUDA) -> None:
        self._root, self._device_type = root, device_type
        self._sources = SourceTree(root)
        self._file = cache(self._read)

    def _read(self, path: str) -> WrittenFile:
        return written_file(path, content_of(self._root / path), self._device_type)

    def _named(self, path: str, name: str, depth: int = 0) -> WrittenClass | None:
        """Returns the class that a file means by a name, with all the tests that it borrows."""
        file = self._file(path)
        if depth > _LONGEST_CHAIN:
            return None
        if own := file.classes.get(name):
            lenders = filter(None, (self._named(path, each, depth + 1) for each in own.borrows))
            tests = {n: _borrowed(test, own) for each in lenders for n, test in each.tests.items()}
            return replace(own, tests=tests | own.tests)
        if source := file.made_from.get(name):
            return self._named(path, source, depth + 1)
        head, dot, rest = name.partition(".")
        full = file.imports.get(head, "") + dot + rest
        module, _, original = full.rpartition(".")
        if head not in file.imports or full.startswith("torch."):
            return None
        other = self._sources.locate(path, module or ".")
        return self._named(other, original, depth + 1) if other else None

    def classes(self, path: str) -> Classes:
        file = self._file(path)
        names = [*file.classes, *(name for name in file.imports if "Test" in name)]
        found = ((name, self._named(path, name)) for name in names)
        return {name: each for name, each in found if each and each.tests}
