from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchgraft.cli.options import Format, FormatOption, Release
from torchgraft.cli.output import counted, finish
from torchgraft.cli.terminal import project


def history(
    folder: Annotated[
        Path | None, Argument(metavar="DIR", help="A results folder; by default, the release's.")
    ] = None,
    add: Annotated[
        list[Path] | None,
        Option(metavar="RESULTS", help="Import a results file, or a folder of shards."),
    ] = None,
    keep: Annotated[
        int | None, Option(min=1, metavar="N", help="Remove all but N runs of each kind.")
    ] = None,
    release: Release = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """List, import or prune the runs that a night is judged against."""
    from torchgraft.report.history.wording import run_line

    kept = project().history(folder, add=add, keep=keep, release=release)
    added = [f"Imported {counted(len(add), 'run')}."] if add else []
    removed = [f"Removed {counted(kept.removed, 'run')}."] if keep else []
    finish(form, kept.as_json(), [*map(run_line, kept.runs), *added, *removed])
