from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import project

if TYPE_CHECKING:
    from torchgraft.apis.suites.generate import Suite


def suite_lines(suites: Sequence["Suite"]) -> Iterator[str]:
    from torchgraft.apis.suites.generate import SuiteStatus

    for suite in suites:
        if suite.path and suite.status == SuiteStatus.GENERATED:
            tests = counted(suite.tests, "test")
            yield f"{suite.api}: {tests} in {shown(suite.path)}, with inputs from {suite.inputs}"
            if suite.gutted:
                noticed = f"{sum(suite.gutted.values())} of {counted(len(suite.gutted), 'way')}"
                yield f"  It fails if the API is gutted, in {noticed} tried."
        elif suite.spec:
            yield f"{suite.api}: no suite, as {suite.reason}. Fill in {shown(suite.spec)}"
        else:
            yield f"{suite.api}: {suite.status}: {suite.reason}"


def generate(
    names: Annotated[
        list[str] | None, Argument(metavar="NAME", help="By default, each that has a spec.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the suites.")] = None,
    specs: options.Specs = None,
    header: Annotated[
        Path | None, Option(metavar="FILE", help="A licence for the top of each suite.")
    ] = None,
    backends: options.CompileBackends = None,
    left_out: Annotated[
        bool, Option("--left-out", help="List the tests that do not apply, and why.")
    ] = False,
    python: options.Python = None,
    backend: options.Backend = None,
    release: options.Release = None,
    form: FormatOption = Format.TEXT,
    behaviour: Annotated[
        bool, Option("--behaviour", help="Short tests with literal values, even for an op.")
    ] = False,
    together: Annotated[
        bool, Option("--together", help="As --behaviour, with all the APIs in one file.")
    ] = False,
    repository: Annotated[
        Path | None, Option(metavar="DIR", help="A vendor's checkout, to put the files into.")
    ] = None,
    upstream: options.Upstream = None,
) -> None:
    """Write a suite of plain tests for each API."""
    made = project().api_generate(
        names,
        out=out,
        specs=specs,
        header=header,
        compile=backends,
        python=python,
        backend=backend,
        release=release,
        behaviour=behaviour,
        together=together,
        upstream=upstream,
        repository=repository,
    )
    lines = list(suite_lines(made.apis)) or [f"{made.specs} holds no spec."]
    if left_out:
        lines += [f"{s.api}: {test}: {why}" for s in made.apis for test, why in s.left_out.items()]
    finish(form, made.as_json(), lines, made.ok)
