"""Prints what `merge-driver` did."""

import click

from torchgraft.adapt.editing.git_setup import NoOptions, install_merge_driver
from torchgraft.adapt.editing.merge_driver import MergeOptions, merge_driver
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.errors import TorchgraftError


@command(MergeOptions)
@click.option("--install", is_flag=True, help="Make git use it in this clone.")
@format_flag()
def main(options: MergeOptions, install: bool, form: str) -> None:
    files = options.files
    if install and files:
        raise TorchgraftError("--install takes no file. git passes those when it merges.")
    if install:
        written = install_merge_driver(NoOptions(), terminal_context())
        lines = [f"wrote {path.name}. Commit it." for path in written]
        lines.append("git merges patches with torchgraft in this clone.")
        finish(form, {"files": written}, lines)
    cause = merge_driver(options, terminal_context())
    lines = [f"{files[-1]}: {cause}. `torchgraft status` names the next step."] if cause else []
    finish(form, {"conflict": cause or None}, lines, not cause)
