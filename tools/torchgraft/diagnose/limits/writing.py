"""Adds to a limits file. All that a person wrote there stays as it is."""

import json
import re
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path

import tomli_w

from torchgraft.run.limits.model import LIMITS_FORMAT, Limit
from torchgraft.workspace.appending import with_entries
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.text import read_text

_LONGEST_LINE = 100
_GUESS = re.compile(r"""(guess["']?[ \t]*=[ \t]*)true""")


def _line(key: str, value: object) -> str:
    """Keeps a short list on one line, which tomli-w does not."""
    short = f"{key} = {json.dumps(value, ensure_ascii=False)}"
    fits = isinstance(value, list) and len(short) <= _LONGEST_LINE
    return f"{short}\n" if fits else tomli_w.dumps({key: value})


def _entry(limit: Limit) -> str:
    return "".join(_line(key, value) for key, value in limit.as_toml().items())


def _with_confirmed(text: str, names: Collection[str]) -> str:
    """Sets `guess = false` in the limits of these names, and changes no other character."""
    # With its offset in place of each `true`, the parser tells which limit a match belongs to.
    entries = tomllib.loads(_GUESS.sub(lambda m: f"{m[1]}{m.start()}", text))["limit"]
    entries = entries if isinstance(entries, list) else [entries]
    offsets = {entry["guess"] for entry in entries if entry["name"].strip() in names}
    return _GUESS.sub(lambda m: f"{m[1]}false" if m.start() in offsets else m[0], text)


def update_limits(path: Path, new: Sequence[Limit], confirmed: Collection[str]) -> None:
    if path.exists() and not (new or confirmed):
        return
    text = read_text(path) if path.exists() else f"version = {LIMITS_FORMAT.version}\n"
    if confirmed:
        text = _with_confirmed(text, confirmed)
    text = with_entries(text, "limit", map(_entry, new), path)
    write_file(path, text.encode(errors="backslashreplace"))
