"""Files that a verb writes anew each time, and that a person may have edited since."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.records import read_json


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _digest_of(file: Path) -> str | None:
    return _digest(file.read_bytes()) if file.is_file() else None


def _keep_edited(file: Path) -> str:
    names = (f"{file.stem}-edited{number or ''}{file.suffix}" for number in count())
    copy = next(path for path in map(file.with_name, names) if not path.exists())
    shutil.copy2(file, copy)
    return f"{file} had been edited. That text is now in {copy.name}."


def replace_generated(folder: Path, owner: str, files: Mapping[str, str]) -> list[str]:
    """Writes `files`, by their paths in `folder`, and removes those that `owner` wrote last time.

    One that no verb wrote as it is stays. If its name is needed, it is copied to NAME-edited.
    Returns a warning for each such copy.
    """
    record = folder / f".{owner}.files"
    records = {each: read_json(each, dict[str, str]) for each in folder.glob(".*.files")}
    earlier = records.get(record, {})
    contents = {name: text.encode(errors="backslashreplace") for name, text in files.items()}
    digests = {name: _digest(content) for name, content in contents.items()}
    for name in earlier.keys() - contents.keys():
        is_inside = (folder / name).resolve().is_relative_to(folder.resolve())
        if is_inside and _digest_of(folder / name) == earlier[name]:
            (folder / name).unlink()
    warnings = []
    for name, content in contents.items():
        written = {None, digests[name], *(each.get(name) for each in records.values())}
        if _digest_of(folder / name) not in written:
            if earlier.get(name) == digests[name]:  # there is nothing new to say
                continue
            warnings.append(_keep_edited(folder / name))
        write_file(folder / name, content)
    write_file(record, json.dumps(digests))
    return warnings
