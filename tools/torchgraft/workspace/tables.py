"""Checked reading of stored formats: types, unknown keys and versions."""

import json
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, overload

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.text import read_text

T = TypeVar("T")
_TYPE_NAMES: dict[type, str] = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}


@dataclass(frozen=True)
class Table:
    """A table of a TOML or JSON file, and where it stands, for messages."""

    values: Mapping[str, Any]
    where: str

    def error(self, cause: str) -> TorchgraftError:
        return TorchgraftError(f"{self.where}: {cause}")

    def allow(self, *known: str) -> "Table":
        for key in self.values:
            if key not in known:
                hint = did_you_mean(str(key), known) or f" Known keys: {', '.join(known)}."
                raise self.error(f"unknown key {key!r}.{hint}")
        return self

    def check_version(self, what: str, newest: int) -> "Table":
        version = self.get("version", int, 1)
        if version > newest:
            raise self.error(
                f"this is version {version} of the {what} format, and this torchgraft knows "
                f"versions up to {newest}. Upgrade torchgraft."
            )
        return self

    @overload
    def get(self, key: str, kind: type[T]) -> T | None: ...
    @overload
    def get(self, key: str, kind: type[T], default: T) -> T: ...
    def get(self, key: str, kind: type[Any], default: Any = None) -> Any:
        value = self.values.get(key)
        if value is None:
            return default
        if kind is float and type(value) is int:
            return float(value)
        if type(value) is not kind:
            raise self.error(f"{key} must be {_TYPE_NAMES[kind]}, not {repr(value)[:60]}.")
        return value

    def require(self, key: str, kind: type[T]) -> T:
        value = self.get(key, kind)
        if value is None or value == "":
            raise self.error(f"{key} is missing.")
        return value

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        value = self.get(key, str, default)
        if value.strip().lower() not in choices:
            raise self.error(f"{key} is {value!r}. Choose from: {', '.join(choices)}.")
        return value.strip().lower()

    def positive(self, key: str, default: float) -> float:
        value = self.get(key, float, default)
        if not value > 0:
            raise self.error(f"{key} must be above 0, not {value:g}.")
        return value

    def strings(self, key: str) -> tuple[str, ...]:
        """A list of texts. A single text counts as a list of one."""
        if isinstance(value := self.values.get(key), str):
            return (value,)
        items = self.get(key, list, [])
        for item in items:
            if not isinstance(item, str):
                raise self.error(f"{key} must hold text in quotes, not {repr(item)[:60]}.")
        return tuple(items)

    def table(self, key: str) -> "Table":
        return Table(self.get(key, dict, {}), f"{self.where}: [{key}]")

    def tables(self, key: str) -> list["Table"]:
        """An array of tables. A single table counts as an array of one."""
        if isinstance(self.values.get(key), dict):
            return [self.table(key)]
        return [
            as_table(item, f"{self.where}: [[{key}]] number {number}")
            for number, item in enumerate(self.get(key, list, []), start=1)
        ]


def as_table(value: object, where: str) -> Table:
    if not isinstance(value, dict):
        raise TorchgraftError(f"{where}: expected a table of keys, not {repr(value)[:60]}.")
    return Table(value, where)


def read_toml(path: Path) -> Table:
    try:
        return Table(tomllib.loads(read_text(path)), str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TorchgraftError(f"{path}: not valid TOML: {error}.") from error


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TorchgraftError(f"{where}: not valid JSON: {error}.") from error


def read_json(path: Path) -> Table:
    return as_table(parse_json(read_text(path), str(path)), str(path))


def toml_files(folder: Path) -> list[Path]:
    """The TOML files right in a folder, in name order."""
    if not folder.is_dir():
        return []
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() == ".toml" and not path.name.startswith(".")
    )
