"""Prints what `apply` did."""

from collections.abc import Iterator

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.patching.apply import ApplyResult
from torchgraft.upstream.applying import ApplyOptions, apply


def apply_lines(result: ApplyResult) -> Iterator[str]:
    for patch in result.patches:
        yield from (f"warning: {patch.patch}: {warning}" for warning in result.warnings(patch))
    outside = [patch for patch in result.patches if patch.outside]
    for patch in outside:
        yield f"outside: {patch.patch}: {', '.join(patch.outside)}"
    if names := result.unlisted:
        more = f", nor {len(names) - 1:,} more" if names[1:] else ""
        yield f"warning: the series does not name {names[0]}{more}. Only those in it are applied."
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
    idle = len([patch for patch in outside if patch.outside == patch.paths])
    if idle:
        yield f"{counted(idle, 'patch')} for files that the upstream folder does not hold: not applied"
    done = len(result.patches) - len(failed) - idle
    yield f"applied {done:,} of {counted(len(result.patches), 'patch')} in {shown(result.tree)}"


@command(ApplyOptions)
@format_flag()
def main(options: ApplyOptions, form: str) -> None:
    result = apply(options, terminal_context())
    finish(form, result.as_json(), apply_lines(result), result.ok)
