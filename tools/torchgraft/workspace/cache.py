"""The user's cache: target interpreters, fetched trees and simulator builds."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from torchgraft.workspace.atomic import write_file


def cache_folder(kind: str) -> Path:
    root = os.environ.get("TORCHGRAFT_CACHE") or platformdirs.user_cache_dir("torchgraft")
    folder = Path(root).expanduser().absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def remembered(kind: str, name: str, compute: Callable[[], object]) -> Any:
    """Returns what `compute` gives, which is kept as JSON in the cache and so computed once."""
    file = cache_folder(kind) / f"{name}.json"
    if not file.is_file():
        write_file(file, json.dumps(compute()))
    return json.loads(file.read_bytes())
