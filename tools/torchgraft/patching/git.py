"""Runs git through GitPython."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from torchgraft.errors import TorchgraftError

if TYPE_CHECKING:
    from git import Git

# A hook that runs torchgraft sets these, and they would aim git at the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR GIT_DIFF_OPTS"
)


def git_in(folder: Path, *, user_config: bool) -> "Git":
    """Fetching wants the user's config, for proxies and credentials. A diff must not vary by it."""
    if not shutil.which("git"):
        raise TorchgraftError("git is not on PATH. Install it, and try again.")
    from git import Git  # slow to import

    for name in _REPOSITORY_VARIABLES.split():
        os.environ.pop(name, None)
    git = Git(folder)
    git.update_environment(GIT_TERMINAL_PROMPT="0")
    if not user_config:
        git.update_environment(
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_CEILING_DIRECTORIES=str(folder.parent),
        )
    return git
