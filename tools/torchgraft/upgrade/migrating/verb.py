"""`migrate`: turns a set of hand patches into a workspace."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchgraft import flags
from torchgraft.adapt.editing.git_setup import enable_merge_driver, write_git_files
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.patching.apply import apply_patches
from torchgraft.patching.folder import PatchSet
from torchgraft.report.shards import parse_shard
from torchgraft.upgrade.migrating.drafting import Draft
from torchgraft.upgrade.migrating.hand_patches import HandPatches, readable_text
from torchgraft.upgrade.migrating.output import NewWorkspace
from torchgraft.upgrade.migrating.results import Migration, Proof, Runs
from torchgraft.upgrade.migrating.summary import migration_markdown
from torchgraft.upgrade.migrating.vendor import find_vendor
from torchgraft.upgrade.migrating.verdicts import migration_of
from torchgraft.upgrade.migrating.workspace_files import WorkspaceFiles
from torchgraft.upstream.fetch import fetch_release, fetch_tests
from torchgraft.upstream.shared_helpers import HELPER_FOLDER, is_shared_helper
from torchgraft.upstream.target import Target, find_python, inspect_target
from torchgraft.upstream.torch_files import named_torch_files, supply_torch_files
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.config import DEFAULT_TIMEOUT, Config, ReleaseConfig
from torchgraft.workspace.context import Context
from torchgraft.workspace.layout import Release, Workspace
from torchgraft.workspace.locking import locked
from torchgraft.workspace.places import check_upstream, release_places
from torchgraft.workspace.releases import (
    OLDEST,
    release_name,
    spelled,
    version_in_folder,
    version_of,
)
from torchgraft.workspace.selectors import python_files

SUMMARY_NAME = "migration.md"


@dataclass(frozen=True, kw_only=True)
class MigrateOptions:
    patches: Annotated[Path, Argument("The hand patches, which stay as they are.", "PATCHES")]
    upstream: Annotated[Path, Flag("The folder of upstream's tests that they are for.", "DIR")]
    out: Annotated[Path, Flag("The folder for the new workspace.", "WORKSPACE")]
    series: flags.Series = None
    release: Annotated[str | None, Flag("By default, the upstream folder's version.", "NAME")] = (
        None
    )
    move: Annotated[bool, Flag("Move CPU tests to the device too.")] = False
    python: Annotated[str | None, Flag("Prove each file, with this interpreter.", "PY")] = None
    backend: flags.Backend = None
    jobs: flags.Jobs = None
    timeout: flags.Timeout = None
    shard: flags.Shard = ""

    def __post_init__(self) -> None:
        if self.shard:
            parse_shard(self.shard)
        if self.shard and not self.python:
            raise TorchgraftError("--shard divides the proof. Add --python.")


def _release_name(options: MigrateOptions, target: Target | None) -> str:
    if options.release:
        return release_name(options.release)
    folder = options.upstream
    version = version_in_folder(folder) or version_of(folder.absolute().name)
    return spelled(version or (target and version_of(target.torch_version)) or OLDEST)


def _hand_patches(options: MigrateOptions) -> PatchSet:
    patches = PatchSet(options.patches, options.series)
    if not patches.names():
        cause = "it holds no patch" if options.patches.exists() else "no such folder"
        raise TorchgraftError(f"{options.patches}: {cause}. Name the folder of your *.patch files.")
    return patches


def _fetch(release: Release, folder: Path, patches: PatchSet, target: Target | None) -> list[str]:
    """Gives the workspace upstream's tests, torch's helpers, and the files of torch that are patched."""
    with locked(release.upstream):
        *_, warnings = fetch_tests(release, release.config.source or "", update=True)
    named = [path for path in named_torch_files(patches) if path.startswith("torch/")]
    for path in (*filter(is_shared_helper, python_files(folder, HELPER_FOLDER)), *named):
        if (folder / path).is_file() and ".." not in path.split("/"):
            write_file(release.upstream / path, (folder / path).read_bytes())
    if target:
        warnings += fetch_release(release, python=target.python).warnings
        supply_torch_files(release, target, named)
    return warnings


def _proved(
    draft: Draft, options: MigrateOptions, target: Target, scratch: Path, context: Context
) -> tuple[dict[str, Proof], Runs]:
    # These are slow to import.
    from torchgraft.backends.profile import load_profile
    from torchgraft.run.trials import TrialRunner
    from torchgraft.upgrade.migrating.proving import Prover

    profile = load_profile(draft.vendor.backend)
    runner = TrialRunner(target, profile, options.timeout or DEFAULT_TIMEOUT, options.jobs)
    prover = Prover(draft, runner, scratch.parent / "runs", context.listener)
    proofs = prover.prove(scratch, options.shard)
    before, after = (
        sum(getattr(each, key) for each in proofs.values()) for key in ("before", "after")
    )
    return proofs, Runs(profile.name, runner.is_simulated, before, after)


def migrate(options: MigrateOptions, context: Context) -> Migration:
    listener, root = context.listener, options.out.absolute()
    patches, upstream = _hand_patches(options), check_upstream(options.upstream)
    target = inspect_target(find_python(options.python)) if options.python else None
    profiles = [root / "backends", *([context.workspace.profiles] if context.workspace else [])]
    texts = (readable_text(patches, name) for name in patches.names())
    vendor = find_vendor(options.backend, profiles, texts)
    name = _release_name(options, target)
    source = (
        str(upstream)
        if upstream.is_absolute()
        else os.path.relpath(upstream.resolve(), root.resolve())
    )
    config = Config(name, vendor.backend, {name: ReleaseConfig(source)})
    release = Workspace(root, config).release(name)
    with locked(root / "adapters"):
        workspace = NewWorkspace(release)
        workspace.check(options.patches)
        with workspace.scratch() as scratch:
            with listener.working("reading the patches") as label:
                listener.warn(_fetch(release, upstream, patches, target))
                listener.warn(
                    f"{each} is not in the series, so it is left out."
                    for each in patches.unmentioned()
                    if not options.series
                )
                places = release_places(release)
                trial = replace(
                    places, patches=scratch / "patches", adapters=scratch / "adapters", release=None
                )
                draft = Draft(
                    HandPatches(patches, places.upstream), trial, vendor, move=options.move
                )
                label("running the rules, and cutting the hand edits down")
                draft.make()
            proofs, runs = (
                _proved(draft, options, target, scratch, context) if target else ({}, None)
            )
            with listener.working("reviewing the hand edits, and writing the workspace"):
                files = WorkspaceFiles(draft, release, scratch / "workspace", options.timeout)
                done = migration_of(draft, files, proofs, runs)
                workspace.write(files.contents)
                write_git_files(root)
                enable_merge_driver(root)
                places.patches.mkdir(parents=True, exist_ok=True)
                applied = apply_patches(places.upstream, places.patches, release.build)
                listener.warn(applied.failure(each) for each in applied.patches if each.error)
    write_file(release.build / SUMMARY_NAME, "\n".join(migration_markdown(done)))
    return done
