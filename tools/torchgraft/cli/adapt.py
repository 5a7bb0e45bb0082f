"""Prints what `adapt` did."""

import sys
from collections.abc import Iterator

import click

from torchgraft.adapt.census import census
from torchgraft.adapt.patches import AdaptResult, AdaptStatus
from torchgraft.adapt.sites.reasons import advice_for
from torchgraft.adapt.verb import AdaptOptions, Verification, adapt
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish, warn
from torchgraft.cli.terminal import terminal_context


def _census_lines(result: AdaptResult) -> Iterator[str]:
    rows = census({file.path: file.output for file in result.files})
    width = max((len(row.folder) for row in rows), default=0)
    if rows:
        yield f"{'folder':<{max(width, 6)}}  freed  moved   left  commonest reason for leaving"
    for row in rows:
        reason = next((f"{why} ({count})" for why, count in row.reasons.items()), "")
        yield f"{row.folder:<{max(width, 6)}} {row.freed:6} {row.moved:6} {row.left:6}  {reason}".rstrip()


def adapt_lines(result: AdaptResult, verb: str = "written") -> Iterator[str]:
    for file in result.files:
        if file.reason:
            label = "FAILED" if file.status == AdaptStatus.FAILED else "note"
            yield f"{label}: {file.path}: {file.reason}"
    patches = len([file for file in result.files if file.status == AdaptStatus.ADAPTED])
    outdated = [file for file in result.files if file.outdated]
    sites = sum(len(file.output.left) for file in result.files)
    asking = sum(len(file.output.capabilities) for file in result.files)
    by_capability = f" ({asking:,} by capability)" if asking else ""
    yield (
        f"{counted(patches, 'patch')} for {counted(len(result.files), 'file')} "
        f"({len(outdated):,} {verb}): "
        f"{counted(len(result.tests('freed')), 'test')} freed{by_capability}, {len(result.tests('moved')):,} moved, "
        f"{counted(sites, 'site')} left"
    )


def _verification_lines(verified: Verification) -> Iterator[str]:
    yield from (f"{each.decision}: {each.test}: {each.reason}" for each in verified.decisions)
    where = (
        "the simulated device, which is no proof for hardware"
        if verified.simulated
        else "the device"
    )
    yield f"{counted(verified.held, 'rewritten test')} held on {where}"


@command(AdaptOptions)
@click.option("--left", is_flag=True, help="List each site left, why, and what you can do.")
@format_flag()
def main(options: AdaptOptions, left: bool, form: str) -> None:
    result = adapt(options, terminal_context())
    if form == "json":
        patches_text = {"diff": result.diff.decode(errors="replace")} if options.diff else {}
        finish(form, patches_text | result.as_json(), (), result.ok)
    if options.diff:
        sys.stdout.buffer.write(result.diff)  # as it is, so that it can be piped to `git apply`
        warn(f"{file.path}: {file.reason}" for file in result.files if file.reason)
        finish(form, {}, (), result.ok)
    lines = list(_census_lines(result))
    if result.verification:
        lines += _verification_lines(result.verification)
    if left:
        lines += [
            f"{file.path}:{line}: {why.rstrip('.')}. {advice_for(why)}"
            for file in result.files
            for line, _, why in file.output.left
        ]
    if options.check:
        lines += [f"out of date: {path}" for path in result.outdated]
    lines += adapt_lines(result, "out of date" if options.check else "written")
    finish(form, {}, lines, result.ok)
