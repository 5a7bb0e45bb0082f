"""The user's cache: target interpreters, fetched trees and simulator builds."""

import hashlib
import os
from pathlib import Path

import platformdirs

from torchgraft.workspace.locking import locked as locked


def cache_folder(kind: str) -> Path:
    root = os.environ.get("TORCHGRAFT_CACHE") or platformdirs.user_cache_dir("torchgraft")
    folder = Path(root).expanduser().absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
