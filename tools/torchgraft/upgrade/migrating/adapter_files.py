"""Writes the adapters of a migrated workspace."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from glob import escape
from pathlib import PurePosixPath
from typing import Any, TypeVar

import tomli_w

from torchgraft.adapt.settings.adapters import ADAPTER_FORMAT
from torchgraft.adapt.settings.file_settings import Preamble, Substitution

Value = TypeVar("Value")


def _preamble_keys(preamble: Preamble) -> dict[str, Any]:
    by_module: dict[str, list[str]] = {}
    for module, text in preamble.after_import_of:
        by_module.setdefault(module, []).append(text)
    keys = preamble._asdict() | {"after_import_of": by_module}
    return {"preamble" if key == "top" else key: value for key, value in keys.items() if value}


def _substitution_keys(substitutions: tuple[Substitution, ...]) -> dict[str, Any]:
    return {
        "substitutions": [
            {key: value for key, value in vars(each).items() if value is not False}
            for each in substitutions
        ]
    }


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
        whole = {"version": ADAPTER_FORMAT.version, "adapt": list(tables)}
        text = f"# {remark}\n{tomli_w.dumps(whole)}" if whole["adapt"] else ""
        return text.encode(errors="replace")

    def tests(
        self,
        ruled: Collection[str],
        unruled: Collection[str],
        named: Collection[str],
        *,
        move: bool,
    ) -> bytes:
        """Returns the adapter that says in which files the rules work, and which tests must move."""
        tables: list[dict[str, Any]] = [
            ({"move": True} if move else {}) | {"tests": self._selectors(ruled)},
            {"move": True, "tests": sorted(named)},
            {"rules": [], "tests": self._selectors(unruled)},
        ]
        remark = (
            "The files that had hand patches. With `rules = []`, the rules would undo their work."
        )
        return self._text(remark, (table for table in tables if table["tests"]))

    def _grouped(
        self, values: Mapping[str, Value], keys: Callable[[Value], dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """Yields one table for all files that have the same value, the largest first."""
        files: dict[Value, list[str]] = {}
        for path, value in sorted(values.items()):
            files.setdefault(value, []).append(path)
        for value in sorted(files, key=lambda each: -len(files[each])):
            yield keys(value) | {"tests": self._selectors(files[value])}

    def shared(
        self,
        preambles: Mapping[str, Preamble],
        substitutions: Mapping[str, tuple[Substitution, ...]],
    ) -> bytes:
        """Returns the adapter with the shared statements: one table for each order that they come in."""
        tables = (
            *self._grouped(preambles, _preamble_keys),
            *self._grouped(substitutions, _substitution_keys),
        )
        return self._text(
            "What several hand patches had in common. The order of statements matters.", tables
        )
