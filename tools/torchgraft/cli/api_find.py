"""Prints what `api find` did."""

from collections.abc import Iterator

from torchgraft.apis.verbs.find import BEST_HITS, ApiTests, FindOptions, find
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish
from torchgraft.cli.terminal import terminal_context


def _lines(found: ApiTests, everything: bool) -> Iterator[str]:
    shown = found.tests if everything else found.tests[:BEST_HITS]
    yield from (f"{hit.via:<11}{hit.runs_on:<11}{hit.id}" for hit in shown)
    if found.unconfirmed is None:
        more = "; --all shows them" if shown != found.tests else ""
        yield counted(len(found.tests), "test") + more
        return
    yield from (f"unconfirmed: {each.hit.id}: {each.reason}" for each in found.unconfirmed)
    tried = counted(len(found.tests) + len(found.unconfirmed), "test")
    more = f"; --all runs the other {found.not_run:,}" if found.not_run else ""
    yield f"{len(found.tests):,} of {tried} confirmed{more}"


@command(FindOptions)
@format_flag()
def main(options: FindOptions, form: str) -> None:
    found = find(options, terminal_context())
    finish(form, found.as_json(), _lines(found, options.all))
