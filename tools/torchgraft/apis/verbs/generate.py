"""`api generate`: writes a suite of plain tests for each API."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.apis.specs import Spec
from torchgraft.apis.suites.generate import (
    Suite,
    SuiteStatus,
    as_behaviour,
    chosen_specs,
    generate_suites,
    with_compile_backends,
)
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.run.preparing import choose_profile, choose_target
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Workspace


@dataclass(frozen=True, kw_only=True)
class GenerateOptions:
    names: Annotated[tuple[str, ...], Argument("By default, each that has a spec.", "NAME")] = ()
    out: Annotated[Path | None, Flag("The folder for the suites.", "DIR")] = None
    repository: Annotated[
        Path | None, Flag("A vendor's checkout, to put the files into.", "DIR")
    ] = None
    specs: Annotated[Path | None, Flag("API specs; by default, adapters/apis.", "DIR")] = None
    header: Annotated[Path | None, Flag("A licence for the top of each suite.", "FILE")] = None
    compile: flags.Compile = ()
    behaviour: Annotated[bool, Flag("Short tests with literal values, even for an op.")] = False
    together: Annotated[bool, Flag("As --behaviour, with all the APIs in one file.")] = False
    upstream: flags.Upstream = None
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None


@dataclass(frozen=True)
class ApiSuites:
    apis: list[Suite]
    torch: str
    specs: Path | None  # the folder that specs were looked for in
    unknown: list[str]  # the APIs that have no spec, and that this torch does not have

    @property
    def ok(self) -> bool:
        """Whether every API is known, and no spec waits to be filled in."""
        return not (self.unknown or any(suite.spec for suite in self.apis))

    def as_json(self) -> dict[str, Any]:
        return {"torch": self.torch, "apis": [suite.as_json() for suite in self.apis]}


def _tests_at_hand(
    upstream: Path | None, workspace: Workspace | None, release: str | None
) -> Path | None:
    """Returns the folder that is named, or the release's own if it has been fetched."""
    if upstream and not (upstream / "test").is_dir():
        raise TorchgraftError(f"{upstream} has no test/ folder, so it is no upstream folder.")
    own = workspace.release(release).upstream if workspace and not upstream else None
    return upstream or (own if own and (own / "test").is_dir() else None)


def _unknown_apis(specs: Sequence[Spec], suites: Sequence[Suite]) -> list[str]:
    """Returns the names that are most likely misspelt. If all are, that is an error."""
    unknown = [
        suite.api
        for spec, suite in zip(specs, suites, strict=True)
        if suite.status == SuiteStatus.ABSENT and not spec.file.exists()
    ]
    if unknown and len(unknown) == len(suites):
        raise TorchgraftError(suites[0].reason)
    return unknown


def generate(options: GenerateOptions, context: Context) -> ApiSuites:
    workspace, folder = context.workspace, options.specs
    out = options.out or (context.folder if options.repository else None)
    out = out or context.release(options.release, "--out").suites
    if not folder and workspace:
        folder = workspace.api_specs
    elif not folder and options.names:
        folder = out / "specs"
    specs = [with_compile_backends(s, options.compile) for s in chosen_specs(options.names, folder)]
    if options.behaviour or options.together:
        specs = as_behaviour(specs, options.together)
    with context.listener.working("inspecting the APIs"):
        target = choose_target(workspace, options.release, options.python)
        suites = generate_suites(
            specs,
            target,
            choose_profile(workspace, options.backend),
            out,
            options.header,
            upstream=_tests_at_hand(options.upstream, workspace, options.release),
            repository=options.repository,
        )
    unknown = _unknown_apis(specs, suites)
    context.listener.warn([warning for suite in suites for warning in suite.warnings])
    return ApiSuites(suites, target.torch_version, folder, unknown)
