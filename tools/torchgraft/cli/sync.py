from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from torchgraft.cli import options
from torchgraft.cli.adapt import adapt_lines
from torchgraft.cli.api_generate import suite_lines
from torchgraft.cli.apply import apply_lines
from torchgraft.cli.fetch import fetch_line
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import finish, print_lines, shown
from torchgraft.cli.terminal import project
from torchgraft.defaults import TRIAGE_SECONDS

if TYPE_CHECKING:
    from torchgraft.sync.steps import Prepared


def _print_prepared(ready: "Prepared") -> None:
    print_lines([fetch_line(ready.fetched), *adapt_lines(ready.adapted)])
    print_lines([*apply_lines(ready.applied), *suite_lines(ready.suites), ""])


def sync(
    release: options.Release = None,
    python: options.Python = None,
    backend: options.Backend = None,
    jobs: options.Jobs = None,
    force: Annotated[
        bool, Option("--force", help="Run the tests even if nothing changed.")
    ] = False,
    form: FormatOption = Format.TEXT,
    triage_seconds: Annotated[
        float, Option(min=0, metavar="S", help="Time to find the causes of failures; 0 for none.")
    ] = TRIAGE_SECONDS,
    commit: Annotated[
        str | None, Option(metavar="REF", help="For a branch; by default, torch's own commit.")
    ] = None,
    no_patches: Annotated[
        bool, Option("--no-patches", help="Run the tests as upstream has them.")
    ] = False,
    device_only: options.DeviceOnly = False,
    hw_classification: options.HardwareClasses = None,
    shard: Annotated[str, Option(metavar="I/N", help="Run one of N even parts.")] = "",
    join: Annotated[
        Path | None, Option(metavar="DIR", help="Run nothing; triage and report these shards.")
    ] = None,
    faults: options.Faults = None,
) -> None:
    """Fetch, adapt, apply, generate, run and report.

    It redoes only what changed.
    """
    from torchgraft.report.terminal import run_lines

    before_tests = _print_prepared if form == Format.TEXT else None
    synced = project().sync(
        release=release,
        python=python,
        backend=backend,
        jobs=jobs,
        force=force,
        triage_seconds=triage_seconds,
        before_tests=before_tests,
        commit=commit,
        no_patches=no_patches,
        device_only=device_only,
        hw_classification=hw_classification,
        shard=shard,
        join=join,
        faults=faults,
    )
    lines = [*run_lines(synced.tested.run, shown), f"Report: {shown(synced.tested.report)}"]
    if synced.tested.reused:
        lines.insert(
            0, "Nothing changed since the last run, which is shown. --force runs it again."
        )
    finish(form, synced.as_json(), lines, synced.ok)
