"""Fetches a release's tests into a workspace."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.upstream import conda_source, git_source
from torchgraft.upstream.conda_patches import note_conda_patches
from torchgraft.upstream.conda_source import CONDA_FORGE
from torchgraft.upstream.interpreters import (
    named_python,
    needs_python,
    release_target,
    remember_python,
    tests_version,
    usual_source,
)
from torchgraft.upstream.lock import Lock, read_lock, write_lock
from torchgraft.upstream.target import Target, mismatch_warnings
from torchgraft.upstream.torch_files import supply_helpers, supply_torch_files, supply_version
from torchgraft.upstream.trees import (
    cached_extras,
    cached_tree,
    copy_tree,
    extras_hash,
    files_hash,
    known_tree_hash,
    store_extras,
    store_tree,
)
from torchgraft.workspace.atomic import recover_folder, replacing_folder
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.config import Config
from torchgraft.workspace.context import Context
from torchgraft.workspace.extras import extra_files, listed_extras
from torchgraft.workspace.layout import Release, Workspace
from torchgraft.workspace.locking import locked
from torchgraft.workspace.releases import version_in_folder, version_of
from torchgraft.workspace.selectors import Selector
from torchgraft.workspace.upstream_layout import (
    is_other_project,
    note_test_folders,
    packager_patches,
    test_folders,
)

_WHERE_TESTS_ARE = "If they are not in test/ or tests/, set `test_folders` in torchgraft.toml."


@dataclass(frozen=True, kw_only=True)
class FetchOptions:
    release: Annotated[str | None, Argument("2.8.0, release/2.8, main or a commit.", "RELEASE")] = (
        None
    )
    source: Annotated[str | None, Flag("By default, the config's.", "URL|conda-forge|DIR")] = None
    update: Annotated[bool, Flag("Follow a source that has moved.")] = False
    follow: Annotated[bool, Flag("For a branch: take the commit that `sync` would.")] = False
    python: flags.Python = None


@dataclass(frozen=True)
class Fetched:
    lock: Lock
    folder: Path
    changed: bool
    target: Target
    warnings: list[str]
    patched: dict[str, list[str]]  # the files that conda-forge changed, with its patches for each

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.lock),
            "folder": self.folder,
            "changed": self.changed,
            "python": self.target.python,
            "torch": self.target.torch_version,
            "patched": [{"path": path, "patches": names} for path, names in self.patched.items()],
            "warnings": self.warnings,
        }


def _kind(source: str, release: Release) -> str:
    if source == CONDA_FORGE:
        return CONDA_FORGE
    path = release.workspace.root / Path(source).expanduser()
    if test_folders(path, release.config.test_folders):
        return "folder"
    if re.match(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:", source) or (path / "objects").is_dir():
        return "git"
    raise TorchgraftError(
        f"{source}: a source is a git URL, `{CONDA_FORGE}`, or a folder that holds tests. {_WHERE_TESTS_ARE}"
    )


def _wanted_extras(folder: Path, lock: Lock, pinned: Lock | None) -> list[str]:
    # A stored lock may be of a time when no more than these were taken from any project.
    if pinned and pinned.extras == files_hash(folder, listed := listed_extras(folder)):
        return listed
    unwanted = [Selector.parse(name) for name in lock.leave_out]
    found = extra_files(folder, lock.test_folders)
    return [path for path in found if not any(each.covers_file(path) for each in unwanted)]


def _download(release: Release, source: str, pinned: Lock | None, at: str | None) -> Lock:
    """Puts the tests into the cache."""
    kind = _kind(source, release)
    named, left_out = release.config.test_folders, release.config.leave_out
    shown = git_source.without_credentials(source)
    lock = Lock(release.name, kind, shown, tree="", test_folders=named, leave_out=left_out)
    local = release.workspace.root / Path(source).expanduser()
    with tempfile.TemporaryDirectory(dir=cache_folder("downloads")) as scratch:
        folder = Path(scratch)
        if kind == "folder":
            folder = local
        elif kind == CONDA_FORGE:
            build = pinned.build if pinned else release.config.build
            build = build or conda_source.build_with_tests(release.name)
            folder = conda_source.folder_with_tests(release.name, build, folder)
            lock = replace(lock, build=build)
        else:
            url = local.resolve().as_uri() if local.is_dir() else source
            ref, commit = git_source.check_out(
                url, at or release.name, pinned.commit if pinned else None, folder, named
            )
            lock = replace(lock, ref=ref, commit=commit)
        if missing := [name for name in named if not test_folders(folder, [name])]:
            raise TorchgraftError(
                f"{shown}: {release.name} has no folder {missing[0]}. "
                "Mend `test_folders` in torchgraft.toml."
            )
        if not test_folders(folder, named):
            raise TorchgraftError(f"{shown}: {release.name} has no tests. {_WHERE_TESTS_ARE}")
        extras = _wanted_extras(folder, lock, pinned)
        lock = replace(lock, tree=store_tree(folder, named), extras=store_extras(folder, extras))
    if pinned and (pinned.tree != lock.tree or pinned.extras not in (None, lock.extras)):
        raise TorchgraftError(
            f"{release.lock}: {lock.source} no longer holds the locked tests. "
            f"To take the new ones: torchgraft fetch {release.name} --update"
        )
    return lock


def _is_cached(tree: str, extras: str | None) -> bool:
    return bool(cached_tree(tree) and (not extras or cached_extras(extras)))


def _install(release: Release, lock: Lock, is_changed: bool) -> list[str]:
    warnings = []
    with replacing_folder(release.upstream) as draft:
        copy_tree(tests := cache_folder("trees") / lock.tree, draft)
        if lock.extras:
            shutil.copytree(
                cache_folder("extras") / lock.extras, draft, symlinks=True, dirs_exist_ok=True
            )
        note_test_folders(draft, test_folders(tests))
        if is_changed:
            names = (Path(f"{release.upstream}.changed-{number}") for number in count(1))
            kept = release.upstream.rename(next(name for name in names if not name.exists()))
            warnings.append(f"{release.upstream} had been changed. That copy is now {kept}.")
    return warnings


def fetch_tests(
    release: Release, source: str, update: bool, at: str | None = None
) -> tuple[Lock, bool, list[str]]:
    """Does the part of `fetch_release` that needs no interpreter. The caller holds the folder's lock."""
    recover_folder(release.upstream)
    local, named = release.workspace.root / Path(source).expanduser(), release.config.test_folders
    if local.resolve() == release.upstream.resolve() and test_folders(local, named):
        note_test_folders(local, test_folders(local, named))
        return Lock(release.name, "folder", source, known_tree_hash(local)), False, []
    present = known_tree_hash(release.upstream) if test_folders(release.upstream) else None

    old = read_lock(release.lock)
    same_source = old is not None and (
        old.source == git_source.without_credentials(source)
        and release.config.build in (None, old.build)
        and (old.test_folders, old.leave_out) == (named, release.config.leave_out)
    )
    is_elsewhere = old is not None and at not in (None, old.commit)
    lock = old if same_source and not (update or is_elsewhere) else None
    extras = extras_hash(release.upstream)

    def is_installed(each: Lock | None) -> bool:
        """Returns whether the folder matches the lock. A lock with no hash of extras accepts any."""
        return each is not None and each.tree == present and each.extras in (None, extras)

    wanted = lock
    if not wanted or not (is_installed(wanted) or _is_cached(wanted.tree, wanted.extras)):
        wanted = _download(release, source, lock, at)
    lock, is_due, warnings = lock or wanted, not is_installed(wanted), []
    if is_due:
        is_known = not present or is_installed(old) or _is_cached(present, extras)
        warnings = _install(release, wanted, is_changed=not is_known)
    if lock != old:
        write_lock(release.lock, lock)
    if lock is old and test_folders(local, named) and known_tree_hash(local, named) != lock.tree:
        warnings.append(
            f"{source} HAS CHANGED, AND THESE ARE ITS LOCKED TESTS. "
            f"To take the new ones: torchgraft fetch {release.name} --update"
        )
    return lock, is_due, warnings


def _source_of(release: Release) -> str:
    old = read_lock(release.lock)
    return release.config.source or (old and old.source) or usual_source(release)


def is_a_checkout(release: Release) -> bool:
    """Returns whether the release's source is the work tree of a git repository."""
    folder = release.workspace.root / Path(_source_of(release)).expanduser()
    return bool(test_folders(folder, release.config.test_folders)) and (folder / ".git").exists()


def follows_a_branch(release: Release) -> bool:
    if version_of(release.name) or git_source.is_commit(release.name):
        return False
    return is_a_checkout(release) or _kind(_source_of(release), release) == "git"


def fetch_release(
    release: Release,
    *,
    source: str | None = None,
    python: str | Path | None = None,
    update: bool = False,
    remember: bool = True,
    at: str | None = None,
) -> Fetched:
    """Makes the upstream folder match the lock, and sees to the target interpreter.

    Without a lock, with another source or with `update`, it asks the source and writes the lock.
    A relative `source` is taken from the workspace's root. `python` becomes the release's own,
    unless `remember` is false. `at` is a commit, branch or tag of a git source to move the lock to.
    """
    with locked(release.upstream):
        source = source or _source_of(release)
        has_python = python or release.config.python_from or named_python(release)
        unversioned = not (has_python or version_of(release.name))
        if unversioned and _kind(source, release) == "git":
            raise needs_python(release)
        lock, changed, warnings = fetch_tests(release, source, update, at)
    target = release_target(release, python)
    if python and remember:
        remember_python(release, target.python)
    supply_torch_files(release, target)
    supply_helpers(release, target)
    if remember or not version_in_folder(release.upstream):
        supply_version(release, target)
    if lock.kind == CONDA_FORGE:
        warnings += note_conda_patches(release.upstream, lock, target.torch_folder)
    warnings += [
        *release.workspace.config.warnings,
        *mismatch_warnings(tests_version(release), target),
    ]
    commits_differ = lock.commit and target.torch_commit not in (None, lock.commit)
    if commits_differ and not (version_of(release.name) or is_other_project(release.upstream)):
        warnings.append(
            f"THE TESTS ARE OF COMMIT {lock.commit}, BUT TORCH WAS BUILT FROM "
            f"{target.torch_commit}. To match it: torchgraft fetch {target.torch_commit}"
        )
    return Fetched(
        lock, release.upstream, changed, target, warnings, packager_patches(release.upstream)
    )


def fetch_tree(release: str, source: str) -> Path:
    """Fetches a release's tests into the cache, for work outside any workspace."""
    root = cache_folder("releases") / cache_key(
        str(Path(source).resolve()) if Path(source).is_dir() else source
    )
    chosen = Workspace(root, Config()).release(release)
    with locked(chosen.upstream):
        lock, _, _ = fetch_tests(
            chosen, str(Path(source).absolute()) if Path(source).is_dir() else source, update=False
        )
        if lock.kind == CONDA_FORGE:
            note_conda_patches(chosen.upstream, lock, None)
    return chosen.upstream


def fetch_following(release: Release, python: str | None, commit: str | None) -> Fetched:
    """Fetches a branch at `commit`, or at torch's own. A release with a version keeps its lock."""
    if not follows_a_branch(release):
        if commit:
            raise TorchgraftError(
                f"--commit is for a release that is a branch in git, such as main, not {release.name}."
            )
        return fetch_release(release, python=python)
    if is_a_checkout(release):
        if commit:
            raise TorchgraftError(
                f"The source of {release.name} is taken as it is checked out. For --commit, "
                "write its path as a file:// URL."
            )
        return fetch_release(release, python=python, update=True)
    if commit:
        return fetch_release(release, python=python, at=commit)
    cause = "torch does not name its commit"
    if built_from := release_target(release, python).torch_commit:
        # A vendor's own commit is not upstream. Any other cause of an error shows again below.
        with suppress(TorchgraftError):
            return fetch_release(release, python=python, at=built_from)
        cause = f"The source lacks torch's commit {built_from[:10]}"
    fetched = fetch_release(release, python=python, at=release.name)
    warning = f"{cause}, so the tests are the newest of {release.name}."
    return replace(fetched, warnings=[*fetched.warnings, warning])


def fetch(options: FetchOptions, context: Context) -> Fetched:
    release, source = context.release(options.release), options.source
    if source and Path(source).is_dir() and not Path(source).is_absolute():
        source = os.path.relpath(source, release.workspace.root)
    if options.follow and (source or options.update):
        raise TorchgraftError("--follow does not go with --source or --update.")
    with context.listener.working(f"fetching {release.name}"):
        if options.follow:
            fetched = fetch_following(release, options.python, None)
        else:
            fetched = fetch_release(
                release, source=source, python=options.python, update=options.update
            )
    context.listener.warn(fetched.warnings)
    return fetched
