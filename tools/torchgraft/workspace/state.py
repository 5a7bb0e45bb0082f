"""Where the user's own results and decisions are kept if there is no workspace. It is no cache."""

import shutil
from pathlib import Path

import platformdirs

from torchgraft.workspace.cache import cache_folder, cache_key


def state_folder(kind: str, owner: Path) -> Path:
    """Returns a folder for what belongs to `owner`, which may be a checkout or read-only."""
    key = cache_key(str(owner.resolve()))
    folder = Path(platformdirs.user_state_dir("torchgraft"), kind, key)
    # Version 1 kept it in the cache.
    if not folder.exists() and (earlier := cache_folder(kind) / key).is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(earlier, folder)
    return folder
