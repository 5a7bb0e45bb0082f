"""Runs git."""

import os
import shutil
import subprocess
from pathlib import Path

from torchgraft.errors import TorchgraftError

# A hook that runs torchgraft sets these, and they would aim git at the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR GIT_DIFF_OPTS"
)


def run_git(
    folder: Path, *arguments: str, user_config: bool, stdin: bytes = b""
) -> tuple[int, bytes, str]:
    """Returns git's status, its output and its errors.

    Fetching wants the user's config, for proxies and credentials. A diff must not vary by it.
    """
    if not shutil.which("git"):
        raise TorchgraftError("git is not on PATH. Install it, and try again.")
    for name in _REPOSITORY_VARIABLES.split():
        os.environ.pop(name, None)
    variables = {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "C", "LC_ALL": "C"}
    if not user_config:
        variables |= {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(folder.parent),
        }
    done = subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env=os.environ | variables,
        input=stdin,
        capture_output=True,
        check=False,
    )
    return done.returncode, done.stdout, os.fsdecode(done.stderr).removesuffix("\n")
