from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import project
from torchgraft.errors import TorchgraftError


def merge_driver(
    files: Annotated[
        list[Path] | None, Argument(metavar="BASE OURS THEIRS PATH", help="git passes these.")
    ] = None,
    install: Annotated[bool, Option("--install", help="Make git use it in this clone.")] = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Merge two versions of a patch or a hand edit, for git."""
    if install and not files:
        written = project().install_merge_driver()
        lines = [f"wrote {path.name}. Commit it." for path in written]
        finish(
            form, {"files": written}, [*lines, "git merges patches with torchgraft in this clone."]
        )
    if install or not files or len(files) != 4:
        raise TorchgraftError("git runs this with four files. To set that up, pass only --install.")
    from torchgraft.adapt.editing.merge_driver import merge_versions

    cause = merge_versions(*files)
    lines = [f"{files[-1]}: {cause}. `torchgraft status` names the next step."] if cause else []
    finish(form, {"conflict": cause or None}, lines, not cause)
