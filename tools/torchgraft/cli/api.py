from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from torchgraft.cli import options
from torchgraft.cli.api_find import find
from torchgraft.cli.api_replay import replay
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, shown, working

if TYPE_CHECKING:
    from torchgraft.apis.generate import Suite

app = Typer(help="Validate single APIs.", no_args_is_help=True, rich_markup_mode=None)
app.command()(find)
app.command()(replay)


def suite_lines(suites: Sequence["Suite"]) -> Iterator[str]:
    for suite in suites:
        if suite.path and suite.status == "generated":
            yield f"{suite.api}: {counted(suite.tests, 'test')} in {shown(suite.path)}"
        else:
            yield f"{suite.api}: {suite.status}: {suite.reason}"


@app.command()
def generate(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="By default, each that has a spec.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the suites.")] = None,
    python: options.Python = None,
    backend: options.Backend = None,
    release: options.Release = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Write a suite of plain tests for each API."""
    from torchgraft.apis.generate import chosen_specs, generate_suites
    from torchgraft.workflows.running import choose_profile, choose_target
    from torchgraft.workspace.layout import Workspace

    workspace = Workspace.find()
    out = out or Workspace.require(instead="--out").release(release).suites
    specs = chosen_specs(names or (), workspace.api_specs if workspace else None)
    with working("asking torch for the APIs"):
        target = choose_target(workspace, release, python)
        suites = generate_suites(specs, target, choose_profile(workspace, backend), out)
    top = {"torch": target.torch_version, "apis": [vars(suite) for suite in suites]}
    finish(form, top, suite_lines(suites) if suites else ["adapters/apis holds no spec."])
