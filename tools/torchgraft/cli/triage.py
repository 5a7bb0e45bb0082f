"""Prints what `triage` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.diagnose.triage.triaging import TriageOptions, triage
from torchgraft.report.terminal import triage_lines


@command(TriageOptions)
@format_flag()
def main(options: TriageOptions, form: str) -> None:
    found = triage(options, terminal_context())
    lines = list(triage_lines(found, shown))
    if found.stored:
        lines.append(f"Causes: {shown(found.stored)}")
    finish(form, found.as_json(), lines, found.ok)
