"""Prints what `pick` did."""

from collections.abc import Iterator

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown, warn
from torchgraft.cli.terminal import terminal_context
from torchgraft.upgrade.picking.verb import Picked, PickOptions, pick


def _lines(picked: Picked, idle: str) -> Iterator[str]:
    commit, waiting = None, list[str]()
    for each in picked.changes:
        if commit != each.change.commit:
            commit = each.change.commit
            yield f"{commit.short} {commit.subject}"
        paths = dict.fromkeys(filter(None, (each.change.path, each.merge.new_path)))
        into = f", in {', '.join(each.patches)}" if each.patches else ""
        yield f"  {each.status}: {' -> '.join(paths)}{into}"
        yield from (f"    {text}" for text in (*each.merge.notes, *each.merge.conflicts))
        waiting += map(shown, picked.conflict_files(each))
    counts = ", ".join(f"{count:,} {status}" for status, count in picked.counts.items() if count)
    yield f"{shown(picked.new.patches)}: {counts or idle}"
    if waiting:
        yield f"Resolve the markers in {', '.join(waiting)}, then: torchgraft pick --continue"
        yield "To do without these changes, pass --skip instead. To undo the pick, pass --abort."


@command(PickOptions)
@format_flag()
def main(options: PickOptions, form: str) -> None:
    done = pick(options, terminal_context())
    warn(done.warnings)
    idle = "the pick is undone" if options.abort else "nothing to pick"
    lines = (line for each in done.picks for line in _lines(each, idle))
    finish(form, done.as_json(), lines, done.ok)
