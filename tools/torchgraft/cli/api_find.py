from typing import Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, warn, working

_SHOWN = 30


def find(
    name: Annotated[str, Argument(metavar="NAME", help="As in torch.nn.Linear.")],
    everything: Annotated[
        bool, Option("--all", help=f"Show all, and not the best {_SHOWN}.")
    ] = False,
    upstream: options.Upstream = None,
    release: options.Release = None,
    python: options.Python = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """List the upstream tests that exercise an API, best first."""
    from torchgraft.apis.find import find_tests
    from torchgraft.upstream.interpreters import release_target
    from torchgraft.upstream.target import find_python, inspect_target
    from torchgraft.workspace.layout import Workspace
    from torchgraft.workspace.places import check_upstream, release_places

    own = None if upstream else Workspace.require(instead="--upstream").release(release)
    with working("reading the tests"):
        folder = release_places(own).upstream if own else upstream
        assert folder
        target = inspect_target(find_python(python)) if python else own and release_target(own)
        found = find_tests(name, check_upstream(folder), target.torch_folder if target else None)
    warn(found.warnings)
    shown = found.tests if everything else found.tests[:_SHOWN]
    lines = [f"{hit.via:<11}{hit.runs_on:<11}{hit.id}" for hit in shown]
    lines.append(counted(len(found.tests), "test") + "; --all shows them" * (shown != found.tests))
    top = {"api": name, "tests": [vars(hit) for hit in found.tests], "warnings": found.warnings}
    finish(form, top, lines)
