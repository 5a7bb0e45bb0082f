from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish
from torchgraft.cli.refresh import state_lines
from torchgraft.cli.terminal import project


def status(
    upstream: options.Upstream = None,
    patches: options.Patches = None,
    out: options.TreeOut = None,
    release: options.Release = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Show hand edits, open conflicts, broken patches and a stale tree."""
    from torchgraft.adapt.editing.status import State

    states = project().status(upstream=upstream, patches=patches, out=out, release=release)
    own = [state for state in states.files if state.status != State.HAND_MADE]
    lines = list(state_lines(own)) if own else ["No hand edits."]
    if hand_made := len(states.files) - len(own):
        lines.append(f"Hand-made patches touch {counted(hand_made, 'file')}.")
    finish(form, states.as_json(), lines, states.ok)
