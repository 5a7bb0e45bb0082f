"""Prints what `refresh` did."""

from collections.abc import Iterator, Sequence

from torchgraft.adapt.editing.status import FileState, State
from torchgraft.adapt.editing.verbs import RefreshOptions, refresh
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context


def state_lines(states: Sequence[FileState]) -> Iterator[str]:
    changed = [state for state in states if state.status != State.UNCHANGED]
    for state in changed:
        yield f"{state.status}: {state.path}" + (f": {state.detail}" if state.detail else "")
    if not changed:
        yield "No edit to take, and no patch to rewrite."


@command(RefreshOptions)
@format_flag()
def main(options: RefreshOptions, form: str) -> None:
    """With no FILE, it also rewrites hand-made patches as git would."""
    states = refresh(options, terminal_context())
    finish(form, states.as_json(), state_lines(states.files), states.ok)
