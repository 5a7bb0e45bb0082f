"""Prints what `edit` did."""

from torchgraft.adapt.editing.verbs import EditOptions, edit
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown
from torchgraft.cli.refresh import state_lines
from torchgraft.cli.terminal import terminal_context


@command(EditOptions)
@format_flag()
def main(options: EditOptions, form: str) -> None:
    """It opens $VISUAL or $EDITOR."""
    opened = edit(options, terminal_context())
    if opened.files:
        lines = list(state_lines(opened.files))
    else:
        lines = [f"Edit {shown(opened.file)}, then: {opened.refresh_command}"]
    finish(form, opened.as_json(), lines, opened.ok)
