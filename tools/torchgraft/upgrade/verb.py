"""`upgrade`: carries patches and hand edits to other releases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Flag
from torchgraft.patching.folder import PatchSet
from torchgraft.upgrade import ends
from torchgraft.upgrade.in_place import is_aside
from torchgraft.upgrade.patches import Upgraded, upgrade_patches
from torchgraft.upgrade.summary import upgrade_json
from torchgraft.workspace.context import Context

# One upgrade's arguments, as they are stored for `--continue`.
Job = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class UpgradeOptions:
    from_: Annotated[str | None, Flag("By default, the config's release.", "R|DIR")] = None
    to: Annotated[tuple[str, ...], Flag("Repeat it for several releases.", "R|DIR")] = ()
    patches: Annotated[Path | None, Flag("The old set, which stays.", "DIR")] = None
    series: flags.Series = None
    out: Annotated[Path | None, Flag("The folder for the new set.", "DIR")] = None
    in_place: Annotated[bool, Flag("Write the new set where --patches has the old one.")] = False
    expectations: Annotated[
        tuple[Path, ...], Flag("A list of tests to carry into --out.", "FILE")
    ] = ()
    continue_: Annotated[bool, Flag("Take up the conflicts that are resolved now.")] = False


@dataclass(frozen=True)
class Upgrades:
    upgrades: list[Upgraded]  # one for each target release

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.upgrades)

    def as_json(self) -> dict[str, Any]:
        tops = [upgrade_json(each) for each in self.upgrades]
        if len(tops) == 1:
            return tops[0]
        files = [{**file, "to": top["to"]} for top in tops for file in top["files"]]
        return {"files": files, "upgrades": tops}


def _absolute(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None


def _new_jobs(
    start: Path,
    source: str,
    targets: Sequence[str],
    patches: Path | None,
    out: Path | None,
    lists: Sequence[Path],
    series: Path | None,
) -> list[Job]:
    """Returns one job for each target. Of several, each gets its own folder under `out`."""
    names = [
        Path(name).absolute().name if ends.is_folder(name, start) else name.replace("/", "-")
        for name in targets
    ]
    if len(set(names)) < len(names):
        raise TorchgraftError("Two targets have one name, and would share a folder under --out.")
    return [
        {
            "from": ends.stored_name(source, start),
            "to": ends.stored_name(target, start),
            "patches": _absolute(patches),
            "out": _absolute(out / name if out and len(targets) > 1 else out),
            "series": _absolute(series),
            "lists": list(map(_absolute, lists)),
        }
        for target, name in zip(targets, names, strict=True)
    ]


def _run_jobs(jobs: Sequence[Job], context: Context) -> Upgrades:
    start = context.folder
    done: list[Upgraded] = []
    for job in jobs:
        patches, out = (Path(job[key]) if job[key] else None for key in ("patches", "out"))
        with context.listener.working(f"carrying the patches to {job['to']}"):
            old = ends.release_or_folder(job["from"], patches, "--patches", start)
            new = ends.release_or_folder(job["to"], out, "--out", start)
            series = Path(job["series"]) if job.get("series") else None
            # In place, the old set has a copy of the series, and the file itself is rewritten.
            if is_aside(old.patches, new.patches):
                new = replace(new, series=series)
            else:
                old = replace(old, series=series)
            ends.remember_outs([*(each.new.patches for each in done), new.patches], start)
            done.append(upgrade_patches(old, new, list(map(Path, job["lists"])), job))
    return Upgrades(done)


def upgrade(options: UpgradeOptions, context: Context) -> Upgrades:
    start, targets, lists = context.folder, options.to, list(options.expectations)
    old_set, new_set = options.patches, options.out
    if not (targets or options.continue_):
        raise TorchgraftError("Pass --to with a release or an upstream folder, or --continue.")
    if not targets:
        return _run_jobs(ends.unfinished_upgrades(new_set, start), context)
    source = options.from_ or context.release(None, "--from").name
    if options.in_place:
        if not old_set or new_set or len(targets) > 1:
            raise TorchgraftError("--in-place takes --patches and one --to, and no --out.")
        new_set = old_set
        old_set, lists = ends.prepare_in_place(
            source, targets[0], PatchSet(new_set, options.series), lists, start
        )
    return _run_jobs(
        _new_jobs(start, source, targets, old_set, new_set, lists, options.series), context
    )
