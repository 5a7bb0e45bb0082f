from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import project

if TYPE_CHECKING:
    from torchgraft.diagnose.limits.inferring import InferredLimits


def _lines(found: "InferredLimits") -> Iterator[str]:
    from torchgraft.report.terminal import first_few

    lists = {
        "Limits, by the tests or cells that each explains": [
            f"{len(each.ids):,} x {each.limit.name}"
            + (" (a guess)" if each.limit.guess else "")
            + ("" if each.is_new else " (already in the file)")
            for each in found.limits
        ],
        "Guesses that are now confirmed": found.confirmed,
        "Limits whose op was seen to work, and never to fail": found.stale,
    }
    for title, items in lists.items():
        if items:
            yield from (f"{title}:", *first_few(items, 25))
    if found.unexplained:
        yield from ("Unexplained:", *first_few(found.unexplained, 10))
    added = counted(len([each for each in found.limits if each.is_new]), "limit")
    yield f"Explained: {found.explained:,}. Unexplained: {len(found.unexplained):,}."
    yield f"Added {added} to {shown(found.file)}."


def infer(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT", help="A folder of `matrix`, `triage` or `run`, or a skip list."),
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Add to it; by default, limits/BACKEND.toml.")
    ] = None,
    release: options.Release = None,
    python: options.Python = None,
    backend: options.Backend = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Propose the fewest limits that explain what failed."""
    found = project().limits_infer(inputs, out=out, release=release, python=python, backend=backend)
    finish(form, found.as_json(), _lines(found))
