from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption, Language
from torchgraft.cli.output import finish, shown, warn, working
from torchgraft.errors import TorchgraftError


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
    tests: Annotated[int, Option(min=1, metavar="N", help="Upstream tests to use.")] = 6,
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
) -> None:
    """Find or generate tests, run them, and write the evidence."""
    from torchgraft.apis.specs import checked_name, read_names
    from torchgraft.report.evidence import evidence_markdown, summary
    from torchgraft.report.summary import SIMULATED_NOTICE
    from torchgraft.simulator.launch import Simulation
    from torchgraft.workflows.running import choose_bench, choose_target
    from torchgraft.workflows.validate import validation
    from torchgraft.workflows.validate.sites import folder_site, release_site
    from torchgraft.workspace.atomic import write_file
    from torchgraft.workspace.layout import Workspace

    apis = dict.fromkeys([*map(checked_name, names or ()), *(read_names(listed) if listed else ())])
    workspace = None if upstream else Workspace.find()
    if not apis:
        raise TorchgraftError("Name an API, as in: torchgraft api validate torch.nn.Linear")
    if len(releases or ()) > 1 and (python or not workspace):
        raise TorchgraftError(
            "Several releases need a workspace, where each can have its own `python`. "
            "--python and --upstream are for one release."
        )
    out = (out or (workspace.root if workspace else Path()) / "build/validation").absolute()
    simulation, found = Simulation(chip=chip, faults=tuple(faults or ())), []
    with working("starting") as step:
        for release in dict.fromkeys(releases) if releases else [None]:
            step(f"preparing {release or 'the release'}")
            if workspace:
                site = release_site(workspace.release(release), python, search=not generate)
            else:
                target = choose_target(None, release, python)
                site = folder_site(target, out, None if generate else upstream, release)
            warn(site.notes if not generate else ())
            bench = choose_bench(workspace, site.target, backend, timeout, jobs, simulation)
            for api in apis:
                step(f"validating {api} on {site.name}")
                found.append(
                    validation.validate(
                        api, site, bench, tests=tests, lang=lang, compile_with=backends or ()
                    )
                )
    nowhere = [api for api in apis if all(each.absent for each in found if each.api == api)]
    if nowhere == list(apis):
        raise TorchgraftError(found[0].notes[0])
    write_file(page := out / "evidence.md", "\n".join(evidence_markdown(found, lang)))
    specs = validation.keep_specs(found, site.specs, backends or ())
    lines = []
    for each in found:
        lines.append(f"{each.api} on {each.release}: {summary(each)}")
        lines += [f"  {note}" for note in each.notes if note not in site.notes]
        lines += [f"  {shown(site.root / path)}" for path in (*each.patches, each.suite) if path]
        lines += [f"  Fill in {shown(site.root / each.spec)}"] * bool(each.spec)
    lines += [f"Wrote {shown(spec)}, from which its suite is made again" for spec in specs]
    lines += [SIMULATED_NOTICE] * bench.profile.simulated + [f"Evidence: {shown(page)}"]
    ok = not nowhere and all(each.verdict in ("passed", "absent") for each in found)
    top = {"evidence": page, "specs": specs, "apis": [each.as_json() for each in found]}
    finish(form, top, lines, ok)
