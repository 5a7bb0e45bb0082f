from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import project

if TYPE_CHECKING:
    from torchgraft.adapt.editing.status import FileState


def state_lines(states: Sequence["FileState"]) -> Iterator[str]:
    from torchgraft.adapt.editing.status import State

    changed = [state for state in states if state.status != State.UNCHANGED]
    for state in changed:
        yield f"{state.status}: {state.path}" + (f": {state.detail}" if state.detail else "")
    if not changed:
        yield "No edit to take, and no patch to rewrite."


def refresh(
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="By default, all that is changed.")
    ] = None,
    reason: options.Reason = "",
    upstream: options.Upstream = None,
    patches: options.Patches = None,
    out: options.TreeOut = None,
    release: options.Release = None,
    form: FormatOption = Format.TEXT,
    place: Annotated[
        list[str] | None,
        Option(metavar="PATCH:N=LINE", help="Put the hunk at line N of PATCH at LINE of its file."),
    ] = None,
) -> None:
    """Put edits of the adapted tree into the patches.

    With no FILE, it also rewrites hand-made patches as git would.
    """
    states = project().refresh(
        files,
        reason=reason,
        upstream=upstream,
        patches=patches,
        out=out,
        release=release,
        place=place,
    )
    finish(form, states.as_json(), state_lines(states.files), states.ok)
