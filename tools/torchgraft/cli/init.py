"""Prints what `init` did."""

import click

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.sync.init import InitOptions, init


@command(InitOptions)
@click.argument("folder", metavar="[DIR]", default=".", help="By default, the current folder.")
@format_flag()
def main(options: InitOptions, folder: str, form: str) -> None:
    made = init(options, terminal_context(folder))
    lines = [f"wrote {shown(path)}" for path in made.files]
    if made.found:
        lines.append(made.found)
    if made.has_merge_driver:
        lines.append("git merges patches with torchgraft in this clone.")
    if options.ci:
        lines.append("The workflows are for a release that follows a branch, such as main.")
    lines.append(f"Next: {'torchgraft doctor, and then ' if made.found else ''}torchgraft sync")
    finish(form, made.as_json(), lines)
