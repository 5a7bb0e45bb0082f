"""`api validate`: finds or generates tests for each API, runs them, and writes the evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.apis.specs import checked_name, read_names
from torchgraft.apis.suites.repository import tests_folder
from torchgraft.apis.suites.suite_files import read_header
from torchgraft.apis.validate.evidence import Evidence, Verdict
from torchgraft.apis.validate.progress import BatchProgress
from torchgraft.apis.validate.sites import ValidationSite, folder_site, release_site
from torchgraft.apis.validate.validation import keep_specs, validate_api
from torchgraft.errors import TorchgraftError
from torchgraft.listener import counting
from torchgraft.options import Argument, Flag
from torchgraft.run.preparing import choose_runner, choose_target
from torchgraft.simulator.launch import Simulation
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Workspace


@dataclass(frozen=True, kw_only=True)
class ValidateOptions:
    names: Annotated[tuple[str, ...], Argument("As in torch.nn.Linear.", "NAME")] = ()
    names_file: Annotated[Path | None, Flag("More names, one on each line.", "FILE", "--names")] = (
        None
    )
    release: Annotated[tuple[str, ...], Flag("Repeat it for each release.", "NAME")] = ()
    tests: Annotated[int, Flag("Upstream tests to use.", "N")] = 6
    generate: Annotated[bool, Flag("Use a generated suite, and no upstream test.")] = False
    suite: Annotated[Path | None, Flag("Run and grade this test file instead.", "FILE")] = None
    repository: Annotated[
        Path | None, Flag("A vendor's checkout, to put the result into.", "DIR")
    ] = None
    header: Annotated[Path | None, Flag("A licence for the top of each suite.", "FILE")] = None
    compile: flags.Compile = ()
    lang: Annotated[flags.Language, Flag("The language of the evidence.")] = "en"
    out: Annotated[Path | None, Flag("For evidence.md; by default build/validation.", "DIR")] = None
    upstream: flags.Upstream = None
    python: flags.Python = None
    backend: flags.Backend = None
    jobs: flags.Jobs = None
    timeout: flags.Timeout = None
    faults: flags.Faults = ()
    chip: flags.Chip = None
    unconfined: flags.Unconfined = False


@dataclass(frozen=True)
class ApiValidation:
    apis: list[Evidence]  # one for each API on each release
    evidence: Path  # the page for a pull request
    specs: list[Path]  # those that were written
    site: ValidationSite  # the last release's; the evidence names files from its root
    simulated: bool
    pull_request: Path | None = None  # its title and description

    @property
    def ok(self) -> bool:
        """Whether every API passed. One may be absent from some releases, but not from all."""
        settled = (Verdict.PASSED, Verdict.ABSENT)
        present = {each.api for each in self.apis if not each.absent}
        return all(each.verdict in settled and each.api in present for each in self.apis)

    def as_json(self) -> dict[str, Any]:
        files = {"evidence": self.evidence, "pull_request": self.pull_request, "specs": self.specs}
        return files | {"apis": [each.as_json() for each in self.apis]}


def _sites(
    options: ValidateOptions, workspace: Workspace | None, out: Path, step: Callable[[str], None]
) -> Iterator[ValidationSite]:
    """Yields a site for each release. Each is prepared only when its turn comes."""
    releases, python = options.release, options.python
    search = not (options.generate or options.suite)
    if len(releases) > 1 and (python or not workspace):
        raise TorchgraftError(
            "Several releases need a workspace, where each can have its own `python`. "
            "--python and --upstream are for one release."
        )
    for release in dict.fromkeys(releases) if releases else [None]:
        step(f"preparing {release or 'the release'}")
        if workspace:
            yield release_site(workspace.release(release), python, search=search)
        else:
            target = choose_target(None, release, python)
            yield folder_site(target, out, options.upstream if search else None, release)


def _names(options: ValidateOptions) -> list[str]:
    listed = read_names(options.names_file) if options.names_file else ()
    if names := dict.fromkeys([*map(checked_name, options.names), *listed]):
        return list(names)
    raise TorchgraftError("Name an API, as in: torchgraft api validate torch.nn.Linear")


def _given_suite(options: ValidateOptions) -> Path | None:
    if options.suite and (options.generate or options.compile):
        raise TorchgraftError("--suite names the tests, so --generate and --compile do not apply.")
    if options.suite and not (options.suite.is_file() and options.suite.suffix == ".py"):
        raise TorchgraftError(f"--suite takes a Python file of tests, and {options.suite} is none.")
    return options.suite and options.suite.absolute()


def _repository(options: ValidateOptions) -> Path | None:
    if options.repository and (options.faults or len(set(options.release)) > 1):
        raise TorchgraftError(
            "--repository gets a result to send: of one release, and with no --fault."
        )
    return options.repository and tests_folder(options.repository).parent.absolute()


def validate(options: ValidateOptions, context: Context) -> ApiValidation:
    apis, listener = _names(options), context.listener
    workspace = None if options.upstream else context.workspace
    root = workspace.root if workspace else context.folder
    out = (options.out or root / "build/validation").absolute()
    simulation = Simulation(chip=options.chip, faults=options.faults)
    tests, lang, compilers = options.tests, options.lang, options.compile
    suite, repository, header = _given_suite(options), _repository(options), options.header
    given = [str(suite), suite.read_bytes()] if suite else []
    given += [str(repository), read_header(header) if header else ""]
    progress = BatchProgress(out, lang, [tests, options.generate, lang, compilers, *given])
    with listener.working("starting") as step:
        for site in _sites(options, workspace, out, step):
            site = replace(site, root=repository or site.root)
            listener.warn(() if options.generate or suite else site.notes)
            runner = choose_runner(
                workspace, site.target, options.backend, options.timeout, options.jobs, simulation
            )
            runner = runner.confined(options.unconfined)
            for api in counting(apis, len(apis)):
                step(f"validating {api} on {site.name}")
                found = progress.resumed(progress.key(api, site, runner), site) or validate_api(
                    api,
                    site,
                    runner,
                    tests=tests,
                    lang=lang,
                    compile_with=compilers,
                    suite=suite,
                    header=header,
                    repository=repository,
                )
                progress.add(progress.key(api, site, runner), site, found)
    listener.warn(progress.warnings)
    if all(each.absent for each in progress.found):
        raise TorchgraftError(progress.found[0].notes[0])
    progress.write_pages()
    progress.finish()
    specs = [] if suite or repository else keep_specs(progress.found, site.specs, compilers)
    return ApiValidation(
        progress.found, progress.page, specs, site, runner.is_simulated, progress.text
    )
