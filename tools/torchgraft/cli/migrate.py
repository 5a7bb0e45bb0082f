"""Prints what `migrate` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.upgrade.migrating.summary import migration_markdown
from torchgraft.upgrade.migrating.verb import MigrateOptions, migrate


@command(MigrateOptions)
@format_flag("markdown", help="The text is Markdown already, and suits a pull request.")
def main(options: MigrateOptions, form: str) -> None:
    done = migrate(options, terminal_context())
    finish(form, done.as_json(), migration_markdown(done), done.ok)
