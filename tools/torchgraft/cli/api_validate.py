from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption, Language
from torchgraft.cli.output import finish, shown
from torchgraft.cli.terminal import project
from torchgraft.defaults import DEFAULT_TESTS

if TYPE_CHECKING:
    from torchgraft.apis.validate.verb import ApiValidation


def _lines(done: "ApiValidation") -> Iterator[str]:
    from torchgraft.apis.validate.evidence import summary
    from torchgraft.report.summary import SIMULATED_NOTICE

    root = done.site.root
    for each in done.apis:
        yield f"{each.api} on {each.release}: {summary(each)}"
        yield from (f"  {note}" for note in each.notes if note not in done.site.notes)
        yield from (f"  {shown(root / path)}" for path in (*each.patches, each.suite) if path)
        if each.spec:
            yield f"  Fill in {shown(root / each.spec)}"
    yield from (f"Wrote {shown(spec)}, from which its suite is made again" for spec in done.specs)
    if done.simulated:
        yield SIMULATED_NOTICE
    if done.pull_request:
        yield f"Text for the pull request: {shown(done.pull_request)}"
    yield f"Evidence: {shown(done.evidence)}"


def validate(
    names: Annotated[
        list[str] | None, Argument(metavar="NAME", help="As in torch.nn.Linear.")
    ] = None,
    listed: Annotated[
        Path | None, Option("--names", metavar="FILE", help="More names, one on each line.")
    ] = None,
    releases: Annotated[
        list[str] | None, Option("--release", metavar="NAME", help="Repeat it for each release.")
    ] = None,
    tests: Annotated[
        int, Option(min=1, metavar="N", help="Upstream tests to use.")
    ] = DEFAULT_TESTS,
    generate: Annotated[
        bool, Option("--generate", help="Use a generated suite, and no upstream test.")
    ] = False,
    backends: options.CompileBackends = None,
    lang: Annotated[Language, Option(help="The language of the evidence.")] = Language.en,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For evidence.md; by default build/validation.")
    ] = None,
    upstream: options.Upstream = None,
    python: options.Python = None,
    backend: options.Backend = None,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    faults: options.Faults = None,
    chip: options.Chip = None,
    form: FormatOption = Format.TEXT,
    unconfined: options.Unconfined = False,
) -> None:
    """Find or generate tests, run them, and write the evidence."""
    done = project().api_validate(
        names,
        names_file=listed,
        release=releases,
        tests=tests,
        generate=generate,
        compile=backends,
        lang=lang,
        out=out,
        upstream=upstream,
        python=python,
        backend=backend,
        jobs=jobs,
        timeout=timeout,
        faults=faults,
        chip=chip,
        unconfined=unconfined,
    )
    finish(form, done.as_json(), _lines(done), done.ok)
