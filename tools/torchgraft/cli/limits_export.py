"""Prints what `limits export` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.diagnose.limits.exporting import ExportOptions, export


@command(ExportOptions)
@format_flag()
def main(options: ExportOptions, form: str) -> None:
    done = export(options, terminal_context())
    counts = f"{counted(len(done.limits), 'limit')} and the names of {counted(done.tests, 'test')}"
    finish(form, done.as_json(), [f"Wrote {counts} to {shown(done.file)}."])
