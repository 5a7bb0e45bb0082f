"""Installs the script with which a shell completes verbs and flags."""

import os
from pathlib import Path

import click
from click.shell_completion import get_completion_class
from platformdirs import user_config_path, user_data_path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.atomic import write_file


def install_completion(command: click.Command) -> Path:
    """Writes the script to where the user's shell looks for it, and returns that path."""
    places = {
        "bash": user_data_path("bash-completion") / "completions/torchgraft",
        "fish": user_config_path("fish") / "completions/torchgraft.fish",
        "zsh": Path.home() / ".zfunc/_torchgraft",
    }
    shell = Path(os.environ.get("SHELL", "")).name
    if not (shell in places and (completion := get_completion_class(shell))):
        raise TorchgraftError(f"SHELL names {shell!r}. Completion needs {', '.join(places)}.")
    script = completion(command, {}, "torchgraft", "_TORCHGRAFT_COMPLETE").source()
    write_file(places[shell], script)
    return places[shell]
