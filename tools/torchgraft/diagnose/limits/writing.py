"""Adds to a limits file. All that a person wrote there stays as it is."""

from collections.abc import Collection, Sequence
from pathlib import Path

import tomlkit

from torchgraft.run.limits.model import LIMITS_FORMAT, Limit
from torchgraft.workspace.appending import with_entries
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.text import read_text

_LONGEST_LINE = 100


def _entry(limit: Limit) -> str:
    entry = tomlkit.document()
    for key, value in limit.as_toml().items():
        is_long = isinstance(value, list) and len(f"{key} = {value}") > _LONGEST_LINE
        entry[key] = tomlkit.item(value).multiline(True) if is_long else value
    return entry.as_string()


def _with_confirmed(text: str, names: Collection[str]) -> str:
    document = tomlkit.parse(text)
    entries = document.get("limit", [])
    for entry in entries if isinstance(entries, list) else [entries]:
        if entry["name"].strip() in names:
            entry["guess"] = False  # a comment on its line stays
    return document.as_string()


def update_limits(path: Path, new: Sequence[Limit], confirmed: Collection[str]) -> None:
    if path.exists() and not (new or confirmed):
        return
    text = read_text(path) if path.exists() else f"version = {LIMITS_FORMAT.version}\n"
    if confirmed:
        text = _with_confirmed(text, confirmed)
    text = with_entries(text, "limit", map(_entry, new), path)
    write_file(path, text.encode(errors="backslashreplace"))
