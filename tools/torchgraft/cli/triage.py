from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption, Language
from torchgraft.cli.output import finish, shown
from torchgraft.cli.run import Executor
from torchgraft.cli.terminal import project


def triage(
    results: Annotated[
        Path | None, Argument(metavar="RESULTS", help="A results file, or the folder of a run.")
    ] = None,
    release: options.Release = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="By default, triage/ beside the results.")
    ] = None,
    lang: Annotated[Language, Option(help="The language of the bug reports.")] = Language.en,
    seconds: Annotated[
        float | None, Option(min=0.001, metavar="S", help="Stop then; the next triage goes on.")
    ] = None,
    examine_all: Annotated[
        bool, Option("--examine-all", help="Compare the ops of every failure with the CPU.")
    ] = False,
    again: Annotated[
        bool, Option("--again", help="Forget what an earlier triage of this run found.")
    ] = False,
    shard: Annotated[str, Option(metavar="I/N", help="Triage one of N parts.")] = "",
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    executor: Annotated[Executor | None, Option(help="By default, that of the run.")] = None,
    python: options.Python = None,
    tree: Annotated[
        Path | None, Option(metavar="DIR", help="Where the run's tests are, if they have moved.")
    ] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Find the op behind each failure, and write a script that shows it."""
    from torchgraft.report.terminal import triage_lines

    found = project().triage(
        results,
        release=release,
        out=out,
        lang=lang,
        seconds=seconds,
        examine_all=examine_all,
        again=again,
        shard=shard,
        jobs=jobs,
        timeout=timeout,
        executor=executor,
        python=python,
        tree=tree,
    )
    lines = list(triage_lines(found, shown))
    if found.stored:
        lines.append(f"Causes: {shown(found.stored)}")
    finish(form, found.as_json(), lines, found.ok)
