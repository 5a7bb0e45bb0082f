from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish
from torchgraft.cli.terminal import project
from torchgraft.defaults import BEST_HITS

if TYPE_CHECKING:
    from torchgraft.apis.verbs.find import ApiTests


def _lines(found: "ApiTests", everything: bool) -> Iterator[str]:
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


def find(
    name: Annotated[str, Argument(metavar="NAME", help="As in torch.nn.Linear.")],
    everything: Annotated[
        bool, Option("--all", help=f"Show or confirm all, and not the best {BEST_HITS}.")
    ] = False,
    confirm: Annotated[
        bool, Option("--confirm", help="Run them, and keep those that really call it.")
    ] = False,
    upstream: options.Upstream = None,
    release: options.Release = None,
    python: options.Python = None,
    backend: options.Backend = None,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """List the upstream tests that exercise an API."""
    found = project().api_find(
        name,
        all=everything,
        confirm=confirm,
        upstream=upstream,
        release=release,
        python=python,
        backend=backend,
        jobs=jobs,
        timeout=timeout,
    )
    finish(form, found.as_json(), _lines(found, everything))
