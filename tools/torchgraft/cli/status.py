"""Prints what `status` did."""

from torchgraft.adapt.editing.status import State
from torchgraft.adapt.editing.verbs import status
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish
from torchgraft.cli.refresh import state_lines
from torchgraft.cli.terminal import terminal_context
from torchgraft.workspace.places import TreeOptions


@command(TreeOptions)
@format_flag()
def main(options: TreeOptions, form: str) -> None:
    states = status(options, terminal_context())
    own = [state for state in states.files if state.status != State.HAND_MADE]
    lines = list(state_lines(own)) if own else ["No hand edits."]
    if hand_made := len(states.files) - len(own):
        lines.append(f"Hand-made patches touch {counted(hand_made, 'file')}.")
    finish(form, states.as_json(), lines, states.ok)
