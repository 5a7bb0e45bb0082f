"""Prints what `run` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.report.terminal import run_lines
from torchgraft.run.options import RunOptions
from torchgraft.run.verb import run


@command(RunOptions)
@format_flag()
def main(options: RunOptions, form: str) -> None:
    result = run(options, terminal_context())
    lines = list(run_lines(result))
    if result.stored:
        lines.append(f"Results: {shown(result.stored)}")
    if result.is_rerun:
        lines.append("The run that these tests are part of keeps its own results.")
    if result.recorded_in:
        lines.append(
            f"Recorded {counted(result.recorded, 'failure')} in {shown(result.recorded_in)}."
        )
    finish(form, result.as_json(), lines, result.ok)
