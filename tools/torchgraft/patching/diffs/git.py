"""Runs git through GitPython."""

import os
import shutil
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError

# A hook that runs torchgraft sets these, and they would aim git at the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR GIT_DIFF_OPTS"
)


def run_git(folder: Path, *arguments: str, user_config: bool) -> tuple[int, bytes, str]:
    """Its status, its output and its errors.

    Fetching wants the user's config, for proxies and credentials. A diff must not vary by it.
    """
    if not shutil.which("git"):
        raise TorchgraftError("git is not on PATH. Install it, and try again.")
    from git import Git  # slow to import

    for name in _REPOSITORY_VARIABLES.split():
        os.environ.pop(name, None)
    git: Any = Git(folder)
    git.update_environment(GIT_TERMINAL_PROMPT="0")
    if not user_config:
        git.update_environment(
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_CEILING_DIRECTORIES=str(folder.parent),
        )
    status, output, errors = git.execute(
        ["git", *arguments],
        with_extended_output=True,
        with_exceptions=False,
        stdout_as_string=False,
        strip_newline_in_stdout=False,
    )
    return status, output, errors
