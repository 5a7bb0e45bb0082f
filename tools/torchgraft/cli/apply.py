from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from torchgraft.cli.options import Format, FormatOption, Patches, Release, TreeOut, Upstream
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import project

if TYPE_CHECKING:
    from torchgraft.patching.apply import ApplyResult


def apply_lines(result: "ApplyResult") -> Iterator[str]:
    for patch in result.patches:
        yield from (f"warning: {patch.patch}: {warning}" for warning in result.warnings(patch))
    failed = [patch for patch in result.patches if patch.error]
    yield from (f"FAILED: {result.failure(patch)}" for patch in failed)
    if any(patch.unclear or "does not fit" in patch.error for patch in failed):
        yield "Were they made for another release? `torchgraft upgrade` carries them over."
    yield from (f"FAILED: the upgrade is not finished. {step}" for step in result.unfinished)
    for path in result.kept_edits:
        step = "To put it into the patch"
        if path in result.behind:
            step = "It lacks a later change of its patch or of upstream. To merge the two"
        yield f"kept your edit of {path}. {step}: {result.command('refresh', path)}"
    done = len(result.patches) - len(failed)
    yield f"applied {done:,} of {counted(len(result.patches), 'patch')} in {shown(result.tree)}"


def apply(
    upstream: Upstream = None,
    patches: Patches = None,
    out: TreeOut = None,
    strict: Annotated[bool, Option("--strict", help="Refuse repairs, offsets and fuzz.")] = False,
    release: Release = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Write upstream's tests with the patches applied."""
    result = project().apply(
        upstream=upstream, patches=patches, out=out, strict=strict, release=release
    )
    finish(form, result.as_json(), apply_lines(result), result.ok)
