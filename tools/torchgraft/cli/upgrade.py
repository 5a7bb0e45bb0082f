from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from torchgraft.cli.options import Format
from torchgraft.cli.output import finish, working
from torchgraft.errors import TorchgraftError


class SummaryFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def _arguments(
    source: str, targets: list[str], patches: Path | None, out: Path | None, lists: list[Path]
) -> list[dict[str, Any]]:
    from torchgraft.workflows.upgrade.ends import is_folder

    def absolute(name: str | Path | None) -> str | None:
        if isinstance(name, Path) or (name and is_folder(name)):
            return str(Path(name).absolute())
        return name

    names = [
        Path(name).absolute().name if is_folder(name) else name.replace("/", "-")
        for name in targets
    ]
    if len(set(names)) < len(names):
        raise TorchgraftError("Two targets have one name, and would share a folder under --out.")
    return [
        {
            "from": absolute(source),
            "to": absolute(target),
            "patches": absolute(patches),
            "out": absolute(out / name if out and len(targets) > 1 else out),
            "lists": list(map(absolute, lists)),
        }
        for target, name in zip(targets, names, strict=True)
    ]


def upgrade(
    source: Annotated[
        str | None, Option("--from", metavar="R|DIR", help="By default, the config's release.")
    ] = None,
    targets: Annotated[
        list[str] | None, Option("--to", metavar="R|DIR", help="Repeat it for several releases.")
    ] = None,
    patches: Annotated[Path | None, Option(metavar="DIR", help="The old set, which stays.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the new set.")] = None,
    in_place: Annotated[
        bool, Option("--in-place", help="Write the new set where --patches has the old one.")
    ] = False,
    expectations: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A list of tests to carry into --out.")
    ] = None,
    go_on: Annotated[
        bool, Option("--continue", help="Take up the conflicts that are resolved now.")
    ] = False,
    form: Annotated[
        SummaryFormat, Option("--format", help="markdown suits a pull request.")
    ] = SummaryFormat.TEXT,
) -> None:
    """Carry patches and hand edits to another release."""
    from torchgraft.workflows.upgrade import ends, summary
    from torchgraft.workflows.upgrade.patches import upgrade_patches
    from torchgraft.workspace.layout import Workspace

    if not (targets or go_on):
        raise TorchgraftError("Pass --to with a release or an upstream folder, or --continue.")
    if targets:
        source = source or Workspace.require(instead="--from").release().name
        lists = expectations or []
        if in_place:
            if not patches or out or len(targets) > 1:
                raise TorchgraftError("--in-place takes --patches and one --to, and no --out.")
            out, (patches, lists) = patches, ends.step_aside(source, targets[0], patches, lists)
        jobs = _arguments(source, targets, patches, out, lists)
    else:
        jobs = ends.unfinished(out)
    results = []
    for job in jobs:
        with working(f"carrying the patches to {job['to']}"):
            old = ends.end_places(job["from"], job["patches"] and Path(job["patches"]), "--patches")
            new = ends.end_places(job["to"], job["out"] and Path(job["out"]), "--out")
            results.append(upgrade_patches(old, new, list(map(Path, job["lists"])), job))
    ends.remember_outs([result.new.patches for result in results])
    tops = [summary.upgrade_json(result) for result in results]
    files = [{**file, "to": top["to"]} for top in tops for file in top["files"]]
    top = tops[0] if len(tops) == 1 else {"files": files, "upgrades": tops}
    render = summary.upgrade_markdown if form == SummaryFormat.MARKDOWN else summary.upgrade_lines
    lines = (line for result in results for line in render(result))
    finish(
        Format.JSON if form == SummaryFormat.JSON else Format.TEXT,
        top,
        lines,
        all(r.ok for r in results),
    )
