"""The names that test files import from each other. Those must not go away."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgraft.source.parsing import source_bytes

_FROM = re.compile(rb"from (?!torch\b)([\w.]+) import +(\([^)]*\)|.*)")
_PLAIN = re.compile(rb"\n[ \t]*import (?!torch\b)([\w.]+)")
_WORD = re.compile(rb"\w+")


def _imports(data: bytes, stems: set[bytes]) -> Iterator[tuple[bytes, list[bytes]]]:
    modules = [match[1].rpartition(b".")[2] for match in _PLAIN.finditer(data)]
    for match in _FROM.finditer(data):
        names = _WORD.findall(data if match[2].startswith(b"*") else match[2])
        yield match[1].rpartition(b".")[2], names
        modules += names[:50]
    for module in stems.intersection(modules):
        yield module, re.findall(re.escape(module) + rb"\.(\w+)", data)


def exported_names(root: Path, files: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each file's stem. Files that share a stem share an answer, which errs on the safe side."""
    stems = {Path(path).stem.encode(errors="replace") for path in files}
    found: dict[bytes, set[bytes]] = {}
    for path in files:
        data = source_bytes(root / path) if (root / path).is_file() else b""
        for module, names in _imports(data, stems):
            if module in stems:
                found.setdefault(module, set()).update(names)
    return {
        m.decode(): tuple(sorted(name.decode() for name in names)) for m, names in found.items()
    }
