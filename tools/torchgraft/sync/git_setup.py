"""Tells git of the merge driver. git never copies its config, so each clone needs this once."""

import shlex
import shutil
import sys
from pathlib import Path

from torchgraft.patching.diffs.git import run_git
from torchgraft.sync.init import MERGE_DRIVER


def enable_merge_driver(root: Path) -> bool:
    """False if the workspace is in no git repository."""
    if not shutil.which("git"):
        return False
    # If the driver cannot start, git would leave our side with no marker, as if it were merged.
    driver = f"{shlex.quote(sys.executable).replace('%', '%%')} -m torchgraft"
    as_text = "! grep -q '^>>>>>>> theirs$' %A && git merge-file -L ours -L base -L theirs %A %O %B"
    command = f"{driver} merge-driver %O %A %B %P || {{ {as_text}; }}"
    setting = ("config", "--local", f"merge.{MERGE_DRIVER}.driver", command)
    return not run_git(root, *setting, user_config=True)[0]
