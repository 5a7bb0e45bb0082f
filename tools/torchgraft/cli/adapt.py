import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, warn
from torchgraft.cli.terminal import project

if TYPE_CHECKING:
    from torchgraft.adapt.patches import AdaptResult
    from torchgraft.adapt.verb import Verification


def _census_lines(result: "AdaptResult") -> Iterator[str]:
    from torchgraft.adapt.census import census

    rows = census({file.path: file.output for file in result.files})
    width = max((len(row.folder) for row in rows), default=0)
    if rows:
        yield f"{'folder':<{max(width, 6)}}  freed  moved   left  commonest reason for leaving"
    for row in rows:
        reason = next((f"{why} ({count})" for why, count in row.reasons.items()), "")
        yield f"{row.folder:<{max(width, 6)}} {row.freed:6} {row.moved:6} {row.left:6}  {reason}".rstrip()


def adapt_lines(result: "AdaptResult", verb: str = "written") -> Iterator[str]:
    from torchgraft.adapt.patches import AdaptStatus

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


def _verification_lines(verified: "Verification") -> Iterator[str]:
    yield from (f"{each.decision}: {each.test}: {each.reason}" for each in verified.decisions)
    where = (
        "the simulated device, which is no proof for hardware"
        if verified.simulated
        else "the device"
    )
    yield f"{counted(verified.held, 'rewritten test')} held on {where}"


def adapt(
    selectors: options.Selectors = None,
    upstream: options.Upstream = None,
    patches: options.Patches = None,
    release: options.Release = None,
    move: Annotated[bool, Option("--move", help="Move CPU tests to the device too.")] = False,
    verify: Annotated[
        bool, Option("--verify", help="Run each changed test, and take back what fails.")
    ] = False,
    check: Annotated[bool, Option("--check", help="Write nothing; fail if out of date.")] = False,
    diff: Annotated[bool, Option("--diff", help="Write nothing; print the patches.")] = False,
    merge: Annotated[
        bool, Option("--merge", help="Add the rules' changes to hand-made patches.")
    ] = False,
    left: Annotated[bool, Option("--left", help="List each site left, and why.")] = False,
    python: options.Python = None,
    backend: options.Backend = None,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    form: FormatOption = Format.TEXT,
    keep_cpu: Annotated[
        bool, Option("--keep-cpu", help="As --move, but the tests also keep their run on the CPU.")
    ] = False,
    undo: Annotated[
        list[str] | None,
        Option("--undo", metavar="SELECTOR", help="Take back the rules' changes to these tests."),
    ] = None,
) -> None:
    """Write patches by rule."""
    result = project().adapt(
        selectors,
        upstream=upstream,
        patches=patches,
        release=release,
        move=move,
        keep_cpu=keep_cpu,
        undo=undo,
        verify=verify,
        check=check,
        diff=diff,
        merge=merge,
        python=python,
        backend=backend,
        jobs=jobs,
        timeout=timeout,
    )
    if form == Format.JSON:
        patches_text = {"diff": result.diff.decode(errors="replace")} if diff else {}
        finish(form, patches_text | result.as_json(), (), result.ok)
    if diff:
        sys.stdout.buffer.write(result.diff)  # as it is, so that it can be piped to `git apply`
        warn(f"{file.path}: {file.reason}" for file in result.files if file.reason)
        finish(form, {}, (), result.ok)
    lines = list(_census_lines(result))
    if result.verification:
        lines += _verification_lines(result.verification)
    if left:
        lines += [f"{f.path}:{n}: {why}" for f in result.files for n, _, why in f.output.left]
    if check:
        lines += [f"out of date: {path}" for path in result.outdated]
    lines += adapt_lines(result, "out of date" if check else "written")
    finish(form, {}, lines, result.ok)
