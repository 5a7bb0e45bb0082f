"""Fills in a run from the workspace: tree, interpreter, backend, selection and expectations."""

import contextlib
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from torchgraft.backends.profile import Profile, load_profile, profile_files
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Progress
from torchgraft.report.recipe import JUDGING_OPTIONS
from torchgraft.report.results_folder import results_folder
from torchgraft.run.current_tree import make_current
from torchgraft.run.expectation_files import unread_lists
from torchgraft.run.options import RunOptions
from torchgraft.run.request import RunRequest
from torchgraft.run.selection import test_files
from torchgraft.run.trials import TrialRunner
from torchgraft.simulator.launch import Simulation
from torchgraft.upstream.interpreters import release_target, tests_version
from torchgraft.upstream.lock import read_lock
from torchgraft.upstream.target import Target, find_python, inspect_target, mismatch_warnings
from torchgraft.workspace.config import Config
from torchgraft.workspace.layout import SUITES_FOLDER, Release, Workspace
from torchgraft.workspace.pytest_settings import pytest_words
from torchgraft.workspace.releases import torch_version
from torchgraft.workspace.selectors import Selector
from torchgraft.workspace.upstream_layout import is_other_project, test_folders


def choose_target(workspace: Workspace | None, release: str | None, python: str | None) -> Target:
    """Returns `python`, else the release's own, else one at hand that has torch."""
    if python:
        return inspect_target(find_python(python))
    if workspace:
        return release_target(workspace.release(release))
    for candidate in filter(None, (shutil.which("python"), sys.executable)):
        with contextlib.suppress(TorchgraftError):
            return inspect_target(Path(candidate))
    raise TorchgraftError("No interpreter with torch is at hand. Name one with --python.")


def choose_profile(workspace: Workspace | None, backend: str | None) -> Profile:
    config = workspace.config if workspace else Config()
    return load_profile(backend or config.backend, workspace.profiles if workspace else None)


def _own_profile_file(workspace: Workspace | None, backend: str) -> Path | None:
    if backend.lower().endswith(".toml"):
        return Path(backend).absolute()
    file = profile_files(workspace.profiles if workspace else None).get(backend.strip().lower())
    return file if file and workspace and file.parent == workspace.profiles else None


def choose_runner(
    workspace: Workspace | None,
    target: Target,
    backend: str | None,
    timeout: float | None = None,
    jobs: int | None = None,
    simulation: Simulation | None = None,
    progress: Progress | None = None,
) -> TrialRunner:
    limit = timeout or (workspace.config if workspace else Config()).timeout
    profile = choose_profile(workspace, backend)
    return TrialRunner(target, profile, limit, jobs, progress, simulation or Simulation())


def _configured_tests(release: Release | None, tree: Path) -> tuple[str, ...]:
    """Returns what runs if nothing is selected: the config's tests, else pytest's `testpaths`."""
    tests = (release.config.tests or release.workspace.config.tests) if release else ()
    if not tests and is_other_project(tree):
        files, paths = test_files(tree), pytest_words(tree, "testpaths")
        tests = tuple(path for path in paths if any(map(Selector.parse(path).covers_file, files)))
    has_suites = (tree / SUITES_FOLDER).is_dir() and test_files(tree / SUITES_FOLDER)
    return (*tests, SUITES_FOLDER) if tests and has_suites else tests


def expectation_files(release: Release) -> tuple[Path, ...]:
    listed = [release.workspace.root / name for name in release.workspace.config.expectations]
    return (*([release.expectations] if release.expectations.is_file() else []), *listed)


def _own_limits(workspace: Workspace, profile: Profile) -> tuple[tuple[Path, ...], list[str]]:
    """Returns the backend's file if it is there, and warnings of files that look meant for it."""
    usual = workspace.limits(profile.name)
    alike = [p for p in sorted(usual.parent.glob("*")) if p.name.lower().startswith(usual.name)]
    found = tuple(path for path in alike if path.name.lower() == usual.name)
    unread = () if found else alike
    return found[:1], [f"{path} is not read. Name it {usual.name}." for path in unread]


def _commit_of(release: Release | None) -> str:
    lock = read_lock(release.lock) if release else None
    return (lock and lock.commit) or ""


def _flags(**values: object) -> list[str]:
    return [word for flag, value in values.items() if value for word in (f"--{flag}", str(value))]


def _judging_flags(options: RunOptions, config: Config, own_limits: tuple[Path, ...]) -> list[str]:
    """Returns the flags that decide how a test ends, for the command that runs it again."""
    flags = _flags(devices=options.devices, chip=options.chip)
    flags += [word for fault in options.faults for word in _flags(fault=fault)]
    if options.limits != own_limits:
        flags += [word for path in options.limits for word in _flags(limits=path.absolute())]
    for each in JUDGING_OPTIONS:
        if (value := getattr(options, each.name)) != getattr(config, each.name, None):
            flags += each.words(value)
    return flags


def run_request(
    workspace: Workspace | None, options: RunOptions, *, stands_in: bool = False
) -> RunRequest:
    """Fills in what the options leave open.

    The workspace's selection, expectations and limits hold for its own adapted tree only.
    With `stands_in`, they hold for the tree that the options name.
    """
    release, tree, backend = options.release, options.tree, options.backend
    own = workspace.release(release) if workspace and stands_in else None
    if not tree:
        own = (workspace or Workspace.require(instead="--tree")).release(release)
        if not test_folders(own.build):
            raise TorchgraftError(f"{own.build} holds no adapted tree. Try: torchgraft sync")
    tree = own.build if own and not tree else Path(tree or "").absolute()
    if not tree.is_dir():
        raise TorchgraftError(f"{tree}: no such folder. `torchgraft apply` writes an adapted tree.")
    doubts = make_current(tree, workspace, own)
    config = workspace.config if workspace else Config()
    profile = choose_profile(workspace, backend)
    target = choose_target(workspace, release, options.python)
    version = tests_version(own) if own else torch_version(tree, release)
    flags = _flags(
        release=own and own.name,
        tree=(stands_in or not own) and tree,
        python=(options.python or not own) and target.python,
        backend=backend or profile.name,
    )
    expectations = expectation_files(own) if own else ()
    backends = {profile.name, *profile_files(workspace.profiles if workspace else None)}
    unread = unread_lists(own, expectations) if own else ()
    limits, unread_limits = _own_limits(own.workspace, profile) if own else ((), [])
    doubts = [*doubts, *unread_limits]
    request = RunRequest(**vars(options), target=target, profile=profile)
    return replace(
        request,
        tree=tree,
        out=options.out or (own.build if own else results_folder(tree)),
        default_selectors=_configured_tests(own, tree),
        expectations=(*expectations, *options.expectations),
        limits=options.limits or limits,
        timeout=options.timeout or config.timeout,
        memory_gb=options.memory_gb or config.memory_gb,
        release=own.name if own else release,
        command=("torchgraft", "run", *flags, *_judging_flags(options, config, limits)),
        warnings=(*doubts, *mismatch_warnings(version, target), *config.warnings, *unread),
        backends=tuple(sorted(backends)),
        commit=_commit_of(own),
        profile_file=_own_profile_file(workspace, backend or config.backend),
    )
