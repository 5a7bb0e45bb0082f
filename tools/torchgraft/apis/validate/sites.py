"""Finds where an API is validated: in a release of the workspace, or in folders that flags name."""

from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.fetch import fetch_release
from torchgraft.upstream.interpreters import release_target
from torchgraft.upstream.target import Target, mismatch_warnings
from torchgraft.workspace.layout import SUITES_FOLDER, Release
from torchgraft.workspace.places import Places, find_places, release_places
from torchgraft.workspace.releases import spelled, version_in_folder


@dataclass(frozen=True)
class ValidationSite:
    name: str
    target: Target
    root: Path  # the evidence names files from here
    tree: Path
    specs: Path
    places: Places | None = None  # None without upstream's tests
    notes: tuple[str, ...] = ()
    profiles: Path | None = None  # the folder of the workspace's own backends

    @property
    def suites(self) -> Path:
        return self.tree / SUITES_FOLDER


def release_site(
    release: Release, python: str | None = None, *, search: bool = True
) -> ValidationSite:
    """Fetches a release. If its tests cannot be fetched, a generated suite can still validate it."""
    workspace, places, notes = release.workspace, None, []
    if search:
        try:
            notes = fetch_release(release, python=python, remember=False).warnings
            places = release_places(release)
        except TorchgraftError as error:
            notes = [f"Upstream's tests were not searched. {error}"]
    target = release_target(release, python)
    return ValidationSite(
        release.name,
        target,
        workspace.root,
        release.build,
        workspace.api_specs,
        places,
        tuple(notes),
        workspace.profiles,
    )


def folder_site(
    target: Target, out: Path, upstream: Path | None, release: str | None
) -> ValidationSite:
    """Returns a site outside any workspace. `out` gets what a workspace would hold."""
    version = (upstream and version_in_folder(upstream)) or target.version
    site = ValidationSite(release or spelled(version), target, out, out / "tree", out / "specs")
    if not upstream:
        return replace(site, notes=("Upstream's tests were not searched, as none were named.",))
    places = find_places(site.name, upstream, out / "patches", site.tree)
    notes = tuple(mismatch_warnings(places.version, target))
    return replace(site, places=replace(places, adapters=out / "adapters"), notes=notes)
