"""Prints what `history` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.report.history.verb import HistoryOptions, history
from torchgraft.report.history.wording import run_line


@command(HistoryOptions)
@format_flag()
def main(options: HistoryOptions, form: str) -> None:
    kept = history(options, terminal_context())
    added = [f"Imported {counted(len(options.add), 'run')}."] if options.add else []
    removed = [f"Removed {counted(kept.removed, 'run')}."] if options.keep else []
    finish(form, kept.as_json(), [*map(run_line, kept.runs), *added, *removed])
