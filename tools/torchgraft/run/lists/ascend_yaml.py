"""Ascend's YAML, which chooses files: `whitelist` and `blacklist`, or `categories` and `exclude`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.run.lists.model import Lists, NamedPath
from torchgraft.workspace.limits import DEEPEST, LARGEST_YAML, MOST_YAML_ALIASES
from torchgraft.workspace.parsing import too_deep
from torchgraft.workspace.records import Words, convert
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where, briefly

# They say how Ascend's CI spreads a category over its machines.
_CI_KEYS = ("workers", "execution", "runner", "shards", "devices_per_proc")
_CATCH_ALL = "others"

if TYPE_CHECKING or not yaml.__with_libyaml__:
    _Base = yaml.SafeLoader
else:

    class _Base(yaml.composer.Composer, yaml.CSafeLoader):
        """libyaml's fast parser, under a composer whose steps can be watched."""

        def __init__(self, text):
            yaml.CSafeLoader.__init__(self, text)
            yaml.composer.Composer.__init__(self)


class _CheckedLoader(_Base):
    """A loader that refuses deep nesting and many aliases, which would exhaust stack or memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(read_text(path, LARGEST_YAML))
        self._path, self._depth, self._aliases = path, 0, 0
        self.lines: dict[str, int] = {}  # where each text first stands

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            self.lines.setdefault(event.value.strip(), line)
        elif isinstance(event, yaml.AliasEvent):
            self._aliases += 1
        elif self._depth >= DEEPEST:
            raise too_deep(self._path, line)
        if self._aliases > MOST_YAML_ALIASES:
            raise TorchgraftError(
                f"{self._path}: it is over the limit of {MOST_YAML_ALIASES} aliases."
            )
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:  # the loader would drop the first
                where = f"{self._path}: line {key.start_mark.line + 1}"
                raise TorchgraftError(f"{where}: {briefly(key.value)} comes twice. Join the two.")
            seen.add(key.value)
        return node


@dataclass(frozen=True)
class _Category:
    files: Words = ()
    paths: Words = ()


@dataclass(frozen=True)
class _PathLists:
    whitelist: Words = ()
    blacklist: Words = ()
    categories: dict[Any, dict[Any, Any] | None] = field(default_factory=dict)
    exclude: Words = ()


def _load(path: Path) -> tuple[Any, dict[str, int]]:
    try:
        loader = _CheckedLoader(path)
        top = loader.get_single_data()
    except (yaml.YAMLError, ValueError) as error:
        raise TorchgraftError(f"{path}: not valid YAML: {' '.join(str(error).split())}.") from error
    return top or {}, loader.lines


def _unread_keys(categories: list[dict[Any, Any]], path: Path, lines: dict[str, int]) -> list[str]:
    known = ("files", "paths", *_CI_KEYS)
    used = list(dict.fromkeys(str(key) for table in categories for key in table))
    causes = {
        key: f"the key {briefly(key)} is not read.{did_you_mean(key, known)}"
        for key in used
        if key not in known
    }
    if for_ci := [key for key in used if key in _CI_KEYS]:
        causes[for_ci[0]] = f"settings for Ascend's CI have no effect here: {', '.join(for_ci)}."
    return [f"{path}: line {lines.get(key, 1)}: {cause}" for key, cause in causes.items()]


def read_yaml(path: Path, lists: Lists) -> None:
    (stated, lines), where = _load(path), Where.file(path)
    top = convert(stated, _PathLists, where, also=())
    tables = {str(name): table or {} for name, table in top.categories.items()}
    categories = {
        name.lower(): convert(table, _Category, where.within("categories").within(name))
        for name, table in tables.items()
    }
    folders = [folder for each in categories.values() for folder in each.paths]
    allowed = [*top.whitelist, *(file for each in categories.values() for file in each.files)]
    refused = [*top.blacklist, *top.exclude]
    lists.named_paths += (
        NamedPath((each,), path, lines.get(each, 1)) for each in (*allowed, *folders, *refused)
    )
    # Ascend's scripts are told by a flag whether to scan everything. Only a full scan reads `paths`
    # and `exclude`, and only there has an empty `others` a use.
    if (others := categories.get(_CATCH_ALL)) and (folders or top.exclude or not others.files):
        folders = ["test"]
    if "categories" in stated and not (allowed or folders):
        raise where.error("no category has files or paths, so no test would run.", "categories")
    lists.whitelist += allowed
    lists.scanned += folders
    lists.blacklist += refused
    lists.warnings += _unread_keys(list(tables.values()), path, lines)
