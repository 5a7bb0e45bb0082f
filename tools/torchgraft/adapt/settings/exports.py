"""Finds the names that test files import from each other, which a patch must not remove."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgraft.source.parsing import source_bytes
from torchgraft.source.quick_scan import spelt_imports, spelt_words


def _used_names(content: bytes, stems: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields the stem of each module that a file imports, with the names that it uses of it."""
    whole = set()
    for module, names in spelt_imports(content):
        if module.partition(".")[0] != "torch":
            stem = module.rpartition(".")[2]
            whole.update(names or [stem])
            if stem in stems and names:
                yield stem, spelt_words(content) if names == ["*"] else names
    for stem in stems & whole:
        attributes = re.findall(re.escape(stem.encode()) + rb"\.(\w+)", content)
        yield stem, [name.decode() for name in attributes]


def exported_names(root: Path, files: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Returns, by a file's stem, the names that other files take from it.

    Files that share a stem share an answer, which errs on the safe side.
    """
    stems = {Path(path).stem for path in files}
    found: dict[str, set[str]] = {}
    for file in filter(Path.is_file, (root / path for path in files)):
        for stem, names in _used_names(source_bytes(file), stems):
            found.setdefault(stem, set()).update(names)
    return {stem: tuple(sorted(names)) for stem, names in found.items()}
