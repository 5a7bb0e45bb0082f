from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, test_progress, warn, working

_SHOWN = 30


def find(
    name: Annotated[str, Argument(metavar="NAME", help="As in torch.nn.Linear.")],
    everything: Annotated[
        bool, Option("--all", help=f"Show or confirm all, and not the best {_SHOWN}.")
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
    from torchgraft.apis.find import find_tests
    from torchgraft.upstream.interpreters import release_target
    from torchgraft.upstream.target import find_python, inspect_target
    from torchgraft.workspace.layout import Workspace
    from torchgraft.workspace.places import release_places, unpatched_places

    own = None if upstream else Workspace.require(instead="--upstream").release(release)
    with working("reading the tests"):
        places = release_places(own) if own else unpatched_places(upstream or Path(), release)
        target = inspect_target(find_python(python)) if python else own and release_target(own)
        found = find_tests(name, places.upstream, target.torch_folder if target else None)
    warn(found.warnings)
    hits = found.tests
    shown = hits if everything else hits[:_SHOWN]
    summary = counted(len(hits), "test") + "; --all shows them" * (shown != hits)
    top: dict[str, Any] = {"api": name, "warnings": found.warnings}
    doubts = []
    if confirm:
        from torchgraft.workflows.confirming import confirm_hits
        from torchgraft.workflows.running import choose_bench, choose_target

        workspace = Workspace.find()
        target = target or choose_target(workspace, release, python)
        with test_progress() as progress:
            bench = choose_bench(workspace, target, backend, timeout, jobs, progress=progress)
            seen = confirm_hits(name, shown, places, bench)
        others = [each for each in seen if not each.calls]
        top["unconfirmed"] = [{**vars(e.hit), "calls": e.calls, "reason": e.reason} for e in others]
        top["not_run"] = len(hits) - len(shown)
        doubts = [f"unconfirmed: {each.hit.id}: {each.reason}" for each in others]
        hits = shown = [each.hit for each in seen if each.calls]
        summary = f"{len(hits):,} of {counted(len(seen), 'test')} confirmed"
        summary += f"; --all runs the other {top['not_run']:,}" * bool(top["not_run"])
    lines = [*(f"{hit.via:<11}{hit.runs_on:<11}{hit.id}" for hit in shown), *doubts, summary]
    finish(form, top | {"tests": [vars(hit) for hit in hits]}, lines)
