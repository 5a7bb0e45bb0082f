"""Finds where an API is validated: in a release of the workspace, or in folders that flags name."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.vendor_patches import VendorPatches, patch_folder_in
from torchgraft.upstream.applying import supply_patched_torch
from torchgraft.upstream.fetch import fetch_release
from torchgraft.upstream.interpreters import release_target
from torchgraft.upstream.target import Target, mismatch_warnings
from torchgraft.workspace.layout import SUITES_FOLDER, Release
from torchgraft.workspace.places import Places, find_places, release_places
from torchgraft.workspace.releases import spelled, version_in_folder

_LONGEST_WORD = 24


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
    repository: Path | None = None  # a vendor's checkout, which gets the result
    vendor: VendorPatches | None = None  # its patches, which `places.upstream` then holds
    unusable: tuple[str, ...] = ()  # the files that one of those does not fit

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


@contextmanager
def in_repository(site: ValidationSite, repository: Path, api: str) -> Iterator[ValidationSite]:
    """Yields a site whose upstream tests are as the vendor patches them, so that only the rest is added."""
    work, places = site.tree.with_name(f"{site.tree.name}-vendor"), site.places
    site = replace(site, repository=repository, tree=work / "tree", places=None)
    folder = patch_folder_in(repository, site.name) if places else None
    if not (places and folder):
        note = "The repository has no patches of upstream's tests, so those were not searched."
        yield replace(site, notes=(note,)) if places else site
    elif folder.resolve() == places.patches.resolve():  # it is the workspace itself
        yield replace(site, places=places, tree=places.adapted_tree())
    else:
        word = api.rpartition(".")[2].strip("_").lower()[:_LONGEST_WORD]
        vendor = VendorPatches(
            PatchSet(folder), word, f"Runs upstream's tests of {api} on the device."
        )
        supply_patched_torch(places, vendor.patches)
        with tempfile.TemporaryDirectory() as scratch:
            base, own, adapters = work / "base", Path(scratch, "patches"), Path(scratch, "adapters")
            unusable = tuple(vendor.write_base(places.upstream, base, own))
            places = Places(base, own, places.name, places.version, adapters, site.tree)
            yield replace(site, places=places, vendor=vendor, unusable=unusable)
