"""Prints what `report` did."""

import sys

import click

from torchgraft.cli.command import command
from torchgraft.cli.output import printable
from torchgraft.cli.terminal import terminal_context
from torchgraft.report.verb import ReportOptions, report


@command(ReportOptions)
def main(options: ReportOptions) -> None:
    made = report(options, terminal_context())
    for piece in () if options.out else made.pieces():
        print(printable(piece) if made.form == "text" else piece, end="")
    sys.stdout.flush()
    raise click.exceptions.Exit(0 if made.ok else 1)
