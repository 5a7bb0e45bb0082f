"""The folders that a verb works on: from its flags, else from the workspace."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Flag
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Release, Workspace
from torchgraft.workspace.releases import (
    OLDEST,
    Version,
    release_name,
    spelled,
    torch_version,
    version_in_folder,
    version_of,
)
from torchgraft.workspace.upstream_layout import USUAL_FOLDERS, test_folders


@dataclass(frozen=True)
class Places:
    upstream: Path
    patches: Path
    name: str
    version: Version
    adapters: Path | None = None
    tree: Path | None = None
    release: Release | None = None  # None if flags name the folders
    fetched_for: Release | None = None  # None if a flag names the upstream folder
    series: Path | None = None  # if a flag names one
    backend: str | None = None  # the same

    @property
    def label(self) -> str:
        """The release's name. A folder that does not say its release goes by its own name."""
        named = version_in_folder(self.upstream) or version_of(self.upstream.absolute().name)
        return self.name if self.fetched_for or named else self.upstream.resolve().name

    @property
    def edits(self) -> Path:
        """Where hand edits are kept. With no workspace, that is out of sight among the patches."""
        return self.release.edits if self.release else self.patches / ".edits"

    @property
    def decisions(self) -> Path:
        return self.release.decisions if self.release else self.patches / ".edits/verified.toml"

    @property
    def flags(self) -> list[str]:
        """What `apply`, `edit`, `refresh` and `status` need to find these folders."""
        chosen, given = self.fetched_for, {}
        if not chosen:
            given["--upstream"] = str(self.upstream)
        default = (
            chosen.workspace.config.release
            if chosen
            else spelled(version_in_folder(self.upstream) or OLDEST)
        )
        if not default or release_name(default) != self.name:
            given["--release"] = self.name
        if not self.release:
            given["--patches"] = str(self.patches)
        if self.series:
            given["--series"] = str(self.series)
        if self.tree and not (chosen and self.tree == chosen.build):
            given["--out"] = str(self.tree)
        return [word for pair in given.items() for word in pair]

    def command(self, *words: str) -> str:
        """Returns the command line of a verb for these folders, as a message advises it."""
        lacks_tree = not self.tree and words[0] in ("apply", "edit")
        return shlex.join(
            ["torchgraft", *words, *self.flags, *(["--out", "DIR"] if lacks_tree else [])]
        )

    def adapted_tree(self) -> Path:
        if not self.tree:
            raise TorchgraftError("Pass --out with the folder of the adapted tree.")
        return self.tree


def check_upstream(folder: Path) -> Path:
    if not test_folders(folder):
        hint = f" Did you mean {folder.absolute().parent}?" if folder.name in USUAL_FOLDERS else ""
        raise TorchgraftError(
            f"{folder}: an upstream folder must hold test/, tests/ or pytest's testpaths.{hint}"
        )
    return folder


def release_places(release: Release) -> Places:
    upstream = release.fetched()
    version = torch_version(upstream, release.name) or OLDEST
    adapters = release.workspace.adapters
    return Places(
        upstream, release.patches, release.name, version, adapters, release.build, release, release
    )


def find_places(
    release: str | None = None,
    upstream: Path | None = None,
    patches: Path | None = None,
    out: Path | None = None,
    start: Path | None = None,
) -> Places:
    """Finds the folders from the flags, and the rest from the workspace that holds `start`."""
    if not (upstream and patches):
        chosen = Workspace.require(start, "--upstream and --patches").release(release)
        if not upstream:
            places = release_places(chosen)
            places = replace(places, patches=patches, release=None) if patches else places
            return replace(places, tree=out or places.tree)
        patches, out, release = chosen.patches, out or chosen.build, chosen.name
    name = release_name(release) if release else None
    version = torch_version(upstream, name) or OLDEST
    return Places(check_upstream(upstream), patches, name or spelled(version), version, tree=out)


def unpatched_places(upstream: Path, release: str | None = None) -> Places:
    """Returns the folders for a verb that only reads upstream's tests."""
    return find_places(release, upstream, upstream / ".no-patches")


@dataclass(frozen=True, kw_only=True)
class PlaceOptions:
    """The flags that name the tests and their patches."""

    upstream: flags.Upstream = None
    patches: Annotated[Path | None, Flag("The folder of patches.", "DIR")] = None
    series: flags.Series = None
    release: flags.Release = None

    def places(self, context: Context) -> Places:
        return self._places(None, context)

    def _places(self, out: Path | None, context: Context) -> Places:
        found = find_places(self.release, self.upstream, self.patches, out, context.folder)
        return replace(found, series=self.series)


@dataclass(frozen=True, kw_only=True)
class TreeOptions(PlaceOptions):
    out: Annotated[Path | None, Flag("The adapted tree's folder.", "DIR")] = None

    def places(self, context: Context) -> Places:
        return self._places(self.out, context)
