"""Prints what `matrix` did."""

from pathlib import Path

import click

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.diagnose.matrix.filling import MatrixOptions, matrix
from torchgraft.diagnose.matrix.forms import matrix_lines
from torchgraft.diagnose.matrix.stored import CompareOptions, JoinOptions, compare, join
from torchgraft.errors import TorchgraftError


@command(MatrixOptions)
@click.option(
    "--join", "shards", multiple=True, metavar="DIR", help="Try nothing, and join these shards."
)
@click.option(
    "--compare", "pair", nargs=2, metavar="A B", help="What differs between two matrices."
)
@format_flag()
def main(
    options: MatrixOptions, shards: tuple[str, ...], pair: tuple[str, str] | None, form: str
) -> None:
    if (pair or shards) and (options.ops or options.dtypes or (pair and (shards or options.out))):
        raise TorchgraftError("--compare and --join take whole matrices, and do not go together.")
    if pair:
        changes = compare(CompareOptions(first=pair[0], second=pair[1]), terminal_context())
        finish(form, changes.as_json(), changes.lines(), changes.ok)
    if shards:
        made = join(
            JoinOptions(shards=tuple(map(Path, shards)), out=options.out), terminal_context()
        )
    else:
        made = matrix(options, terminal_context())
    lines = list(matrix_lines(made, shown))
    if made.stored:
        lines.append(f"Heat map: {shown(made.stored.with_suffix('.html'))}")
    finish(form, made.as_json(), lines, made.ok)
