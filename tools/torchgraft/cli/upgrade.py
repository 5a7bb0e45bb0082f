"""Prints what `upgrade` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.upgrade.summary import upgrade_lines, upgrade_markdown
from torchgraft.upgrade.verb import UpgradeOptions, upgrade


@command(UpgradeOptions)
@format_flag("markdown", help="markdown suits a pull request.")
def main(options: UpgradeOptions, form: str) -> None:
    done = upgrade(options, terminal_context())
    render = upgrade_markdown if form == "markdown" else upgrade_lines
    lines = (line for each in done.upgrades for line in render(each))
    finish(form, done.as_json(), lines, done.ok)
