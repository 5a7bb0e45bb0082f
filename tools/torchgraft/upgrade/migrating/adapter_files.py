"""Writes the adapters of a migrated workspace."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from glob import escape
from pathlib import PurePosixPath
from typing import Any

import tomli_w

from torchgraft.adapt.settings.adapters import ADAPTER_FORMAT
from torchgraft.adapt.settings.file_settings import Preamble


def _folder_sizes(paths: Iterable[str]) -> Counter[PurePosixPath]:
    return Counter(folder for path in paths for folder in PurePosixPath(path).parents[:-1])


class AdapterFiles:
    def __init__(self, every_file: Collection[str]) -> None:
        self._sizes = _folder_sizes(every_file)

    def _selectors(self, paths: Collection[str]) -> list[str]:
        """Names the files. A folder of several stands for them, if it holds no others."""
        whole = {f for f, size in _folder_sizes(paths).items() if size == self._sizes[f] > 1}
        widest = (
            next((str(f) for f in reversed(PurePosixPath(path).parents) if f in whole), path)
            for path in paths
        )
        return sorted(set(map(escape, widest)))

    @staticmethod
    def _text(remark: str, tables: Iterable[dict[str, Any]]) -> bytes:
        parts = [f"\n[[adapt]]\n{tomli_w.dumps(table, multiline_strings=True)}" for table in tables]
        top = f"# {remark}\nversion = {ADAPTER_FORMAT.version}\n"
        return (top + "".join(parts)).encode(errors="replace") if parts else b""

    def tests(self, ruled: Collection[str], unruled: Collection[str], *, move: bool) -> bytes:
        """Returns the adapter that says in which files the rules work."""
        tables: list[dict[str, Any]] = []
        if ruled:
            tables.append(({"move": True} if move else {}) | {"tests": self._selectors(ruled)})
        if unruled:
            tables.append({"rules": [], "tests": self._selectors(unruled)})
        return self._text(
            "The files that had hand patches. With `rules = []`, the rules would undo their work.",
            tables,
        )

    def preambles(self, preambles: Mapping[str, Preamble]) -> bytes:
        """Returns the adapter with the shared statements: one table for each order that they come in."""
        files: dict[Preamble, list[str]] = {}
        for path, preamble in sorted(preambles.items()):
            files.setdefault(preamble, []).append(path)
        tables = (
            {
                key: lines
                for key, lines in zip(("preamble", "after_imports"), preamble, strict=True)
                if lines
            }
            | {"tests": self._selectors(files[preamble])}
            for preamble in sorted(files, key=lambda each: -len(files[each]))
        )
        return self._text(
            "The statements that several hand patches added. Their order matters.", tables
        )
