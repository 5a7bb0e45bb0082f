from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.listener import Listener
from torchgraft.upgrade import ends
from torchgraft.upgrade.patches import Upgraded, upgrade_patches
from torchgraft.upgrade.summary import upgrade_json

# One upgrade's arguments, as they are stored for `--continue`.
Job = dict[str, Any]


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


def new_jobs(
    start: Path,
    source: str,
    targets: Sequence[str],
    patches: Path | None,
    out: Path | None,
    lists: Sequence[Path],
) -> list[Job]:
    """With several targets, each gets a folder of its own name under `out`."""

    def end(name: str) -> str:
        return str(Path(name).absolute()) if ends.is_folder(name, start) else name

    names = [
        Path(name).absolute().name if ends.is_folder(name, start) else name.replace("/", "-")
        for name in targets
    ]
    if len(set(names)) < len(names):
        raise TorchgraftError("Two targets have one name, and would share a folder under --out.")
    return [
        {
            "from": end(source),
            "to": end(target),
            "patches": _absolute(patches),
            "out": _absolute(out / name if out and len(targets) > 1 else out),
            "lists": list(map(_absolute, lists)),
        }
        for target, name in zip(targets, names, strict=True)
    ]


def run_jobs(start: Path, jobs: Sequence[Job], listener: Listener) -> Upgrades:
    done: list[Upgraded] = []
    for job in jobs:
        patches, out = (Path(job[key]) if job[key] else None for key in ("patches", "out"))
        with listener.working(f"carrying the patches to {job['to']}"):
            old = ends.end_places(job["from"], patches, "--patches", start)
            new = ends.end_places(job["to"], out, "--out", start)
            ends.remember_outs([*(each.new.patches for each in done), new.patches], start)
            done.append(upgrade_patches(old, new, list(map(Path, job["lists"])), job))
    return Upgrades(done)
