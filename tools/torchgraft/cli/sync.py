"""Prints what `sync` did."""

from dataclasses import replace

from torchgraft.cli.adapt import adapt_lines
from torchgraft.cli.api_generate import suite_lines
from torchgraft.cli.apply import apply_lines
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.fetch import fetch_line
from torchgraft.cli.output import finish, print_lines, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.report.terminal import run_lines
from torchgraft.sync.verb import Prepared, SyncOptions, sync


def _print_prepared(ready: Prepared) -> None:
    print_lines([fetch_line(ready.fetched), *adapt_lines(ready.adapted)])
    print_lines([*apply_lines(ready.applied), *suite_lines(ready.suites), ""])


@command(SyncOptions)
@format_flag()
def main(options: SyncOptions, form: str) -> None:
    """It redoes only what changed."""
    before_tests = _print_prepared if form == "text" else None
    synced = sync(replace(options, before_tests=before_tests), terminal_context())
    lines = [*run_lines(synced.tested.run, shown), f"Report: {shown(synced.tested.report)}"]
    if synced.tested.reused:
        lines.insert(
            0, "Nothing changed since the last run, which is shown. --force runs it again."
        )
    finish(form, synced.as_json(), lines, synced.ok)
