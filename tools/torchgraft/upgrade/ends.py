"""Finds the old and the new release of an upgrade, each a folder or a release of the workspace."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.unfinished import check_no_pick, unfinished_steps
from torchgraft.run.expectation_files import read_lists
from torchgraft.upgrade.in_place import (
    check_old_set_not_restored,
    check_record_is_here,
    is_aside,
    set_aside,
)
from torchgraft.upgrade.output import stored_arguments
from torchgraft.upstream.applying import supply_patched_torch
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.places import Places, find_places, release_places
from torchgraft.workspace.releases import folder_name, version_in_folder, version_of
from torchgraft.workspace.upstream_layout import test_folders


def is_folder(name: str, start: Path | None) -> bool:
    return bool(test_folders(Path(name))) or (Path(name).is_dir() and not Workspace.find(start))


def stored_name(name: str, start: Path | None) -> str:
    """Returns a name for a release or folder that holds wherever `--continue` is run."""
    return str(Path(name).absolute()) if is_folder(name, start) else name


def release_or_folder(name: str, patches: Path | None, flag: str, start: Path | None) -> Places:
    """Returns the folders of one release. One that is not here yet is fetched."""
    if is_folder(name, start) or name.startswith((".", "/")):
        if not patches:
            raise TorchgraftError(
                f"{name} is a folder, so {flag} must name the folder of its patches."
            )
        # A folder such as upstream/2.8.0 says which release it holds.
        named = version_in_folder(Path(name)) is None and version_of(Path(name).absolute().name)
        release = ".".join(map(str, named)) if named else None
        return find_places(release, Path(name), patches)
    from torchgraft.upstream.fetch import fetch_release  # slow to import

    chosen = Workspace.require(start, instead="folders that hold tests").release(name)
    if not test_folders(chosen.upstream):
        fetch_release(chosen)
    places = release_places(chosen)
    if patches and patches.resolve() != places.patches.resolve():
        return replace(places, patches=patches, release=None)
    return places


def prepare_in_place(
    source: str, target: str, patches: PatchSet, lists: list[Path], start: Path | None
) -> tuple[Path, list[Path]]:
    """Copies the old set aside for an upgrade in place, once both releases and the lists are sound."""
    folder = patches.folder
    old, _ = (release_or_folder(name, folder, "--patches", start) for name in (source, target))
    old = replace(old, series=patches.named_series)
    if old.release:
        raise TorchgraftError(
            f"{folder}: a workspace keeps a set for each release. Drop --in-place."
        )
    read_lists([file for file in lists if file.exists() or not (folder / ".upgrade").exists()])
    supply_patched_torch(old, patches)
    return set_aside(
        old, f"{folder_name(old.name)}-{cache_key(old.upstream.resolve().name)[:6]}", lists
    )


def _last_upgrade(start: Path | None) -> Path:
    return cache_folder("upgrades") / cache_key(str(start or Path.cwd()))


def remember_outs(outs: list[Path], start: Path | None) -> None:
    write_file(_last_upgrade(start), "\0".join(str(out.absolute()) for out in outs))


def _relocated(arguments: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Points stored arguments at the new set's folder, which may have been moved or copied since."""
    if not (was := arguments.get("out")):
        return arguments

    def now(name: str | None) -> str | None:
        inside = name and Path(name).is_relative_to(was)
        return str(folder.absolute() / Path(name).relative_to(was)) if name and inside else name

    patches = now(arguments["patches"])
    if patches and is_aside(Path(patches), folder):
        check_old_set_not_restored(folder, Path(patches))
    lists, series = list(map(now, arguments["lists"])), now(arguments.get("series"))
    return arguments | {"out": now(was), "patches": patches, "lists": lists, "series": series}


def unfinished_folders(out: Path | None, start: Path | None) -> list[Path]:
    """Returns the sets that `--continue` may mean: those in `out`, or else the last ones here."""
    folders = [out, *sorted(out.glob("*/"))] if out else []
    if not out and (workspace := Workspace.find(start)):
        folders = list(filter(unfinished_steps, sorted((workspace.root / "patches").glob("*/"))))
    if not (out or folders) and _last_upgrade(start).is_file():
        folders = list(map(Path, _last_upgrade(start).read_text().split("\0")))
    return folders


def unfinished_upgrades(out: Path | None, start: Path | None) -> list[dict[str, Any]]:
    """Returns the arguments of the unfinished upgrades in `out`, or else of the last one run here."""
    folders = unfinished_folders(out, start)
    found = [_relocated(given, folder) for folder in folders if (given := stored_arguments(folder))]
    if not found:
        for folder in folders:
            check_no_pick(folder)
            check_record_is_here(folder)
        raise TorchgraftError(
            "There is no upgrade to go on with. Run this where it was started, or name its folder with --out."
        )
    return found
