from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from torchgraft.cli.options import Format
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import project


class SummaryFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def upgrade(
    source: Annotated[
        str | None, Option("--from", metavar="R|DIR", help="By default, the config's release.")
    ] = None,
    targets: Annotated[
        list[str] | None, Option("--to", metavar="R|DIR", help="Repeat it for several releases.")
    ] = None,
    patches: Annotated[Path | None, Option(metavar="DIR", help="The old set, which stays.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the new set.")] = None,
    in_place: Annotated[
        bool, Option("--in-place", help="Write the new set where --patches has the old one.")
    ] = False,
    expectations: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A list of tests to carry into --out.")
    ] = None,
    go_on: Annotated[
        bool, Option("--continue", help="Take up the conflicts that are resolved now.")
    ] = False,
    form: Annotated[
        SummaryFormat, Option("--format", help="markdown suits a pull request.")
    ] = SummaryFormat.TEXT,
) -> None:
    """Carry patches and hand edits to another release."""
    from torchgraft.upgrade.summary import upgrade_lines, upgrade_markdown

    done = project().upgrade(
        from_=source,
        to=targets,
        patches=patches,
        out=out,
        in_place=in_place,
        expectations=expectations,
        continue_=go_on,
    )
    render = upgrade_markdown if form == SummaryFormat.MARKDOWN else upgrade_lines
    lines = (line for each in done.upgrades for line in render(each))
    finish(
        Format.JSON if form == SummaryFormat.JSON else Format.TEXT, done.as_json(), lines, done.ok
    )
