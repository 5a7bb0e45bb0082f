"""Prints what `limits infer` did."""

from collections.abc import Iterator

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.diagnose.limits.inferring import InferOptions, InferredLimits, infer
from torchgraft.report.terminal import first_few


def _lines(found: InferredLimits) -> Iterator[str]:
    lists = {
        "Limits, by the tests or cells that each explains": [
            f"{len(each.ids):,} x {each.limit.name}"
            + (" (a guess)" if each.limit.guess else "")
            + ("" if each.is_new else " (already in the file)")
            for each in found.limits
        ],
        "Guesses that are now confirmed": found.confirmed,
        "Limits whose op was seen to work, and never to fail": found.stale,
    }
    for title, items in lists.items():
        if items:
            yield from (f"{title}:", *first_few(items, 25))
    if found.unexplained:
        yield from ("Unexplained:", *first_few(found.unexplained, 10))
    added = counted(len([each for each in found.limits if each.is_new]), "limit")
    yield f"Explained: {found.explained:,}. Unexplained: {len(found.unexplained):,}."
    yield f"Added {added} to {shown(found.file)}."


@command(InferOptions)
@format_flag()
def main(options: InferOptions, form: str) -> None:
    found = infer(options, terminal_context())
    finish(form, found.as_json(), _lines(found))
