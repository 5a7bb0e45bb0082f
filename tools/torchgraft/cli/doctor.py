"""Prints what `doctor` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.sync.doctor import DoctorOptions, doctor


@command(DoctorOptions)
@format_flag()
def main(options: DoctorOptions, form: str) -> None:
    checkup = doctor(options, terminal_context())
    lines = []
    for each in checkup.checks:
        lines.append(f"{each.status:<8} {each.name}: {each.detail}")
        if each.fix:
            lines.append(f"{'':<8} -> {each.fix}")
    finish(form, checkup.as_json(), lines, checkup.ok)
