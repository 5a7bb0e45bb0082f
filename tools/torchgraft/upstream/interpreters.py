"""Chooses a release's target interpreter."""

from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.upstream import environments
from torchgraft.upstream.conda_source import BUILDS_WITH_TESTS, CONDA_FORGE, build_with_tests
from torchgraft.upstream.git_source import UPSTREAM_URL
from torchgraft.upstream.lock import read_lock
from torchgraft.upstream.target import Target, find_python, inspect_target
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.layout import Release
from torchgraft.workspace.releases import Version, spelled, version_in_folder, version_of
from torchgraft.workspace.upstream_layout import is_other_project


def tests_version(release: Release) -> Version | None:
    """Returns the version of torch that the release's tests were written for, if it is known."""
    if is_other_project(release.upstream):
        return None
    named, found = version_of(release.name), version_in_folder(release.upstream)
    # A branch's name lacks the patch level, which its version.txt has.
    return found if found and (not named or found[: len(named)] == named) else named


def usual_source(release: Release) -> str:
    """Returns the release's source. One that the config lacks shares the default's, if it can.

    Beside another project, a release is never taken from PyTorch's repository unasked.
    """
    config = release.workspace.config
    if release.config.source or not config.release:
        return release.config.source or UPSTREAM_URL
    default = release.workspace.release()
    shared = default.config.source or ""
    if is_other_project(default.upstream):
        if ":" in shared:
            return shared
        raise TorchgraftError(
            f"{release.name} has no source, and {default.name} is not PyTorch. "
            "Pass --source, or set `source` for the release in torchgraft.toml."
        )
    if release.name in config.releases:
        return UPSTREAM_URL
    fits = release.name in BUILDS_WITH_TESTS if shared == CONDA_FORGE else ":" in shared
    return shared if fits else UPSTREAM_URL


def _remembered(release: Release) -> Path:
    # Not in the lock, which is shared between machines.
    return release.build / ".python"


def remember_python(release: Release, python: Path) -> None:
    write_file(_remembered(release), str(python))


def named_python(release: Release) -> Path | None:
    """Returns the interpreter that the user chose: at `fetch`, or in the config."""
    if release.config.python == CONDA_FORGE:
        return None  # it is built
    if release.config.python:
        return find_python(release.config.python, release.workspace.root)
    if _remembered(release).is_file():
        return find_python(_remembered(release).read_text(encoding="utf-8"))
    return None


def needs_python(release: Release) -> TorchgraftError:
    if is_other_project(release.upstream):
        return TorchgraftError(
            f"{release.name} is not PyTorch, so no interpreter is built for it. Pass --python with "
            "one that has torch and what the tests import, or set `python` for the release in "
            "torchgraft.toml."
        )
    return TorchgraftError(
        f"No torch wheel is known to match {release.name}. Pass --python with an interpreter "
        "that has the matching torch, or set `python` for the release in torchgraft.toml."
    )


def _built_python(release: Release, may_build: bool) -> Path:
    lock = read_lock(release.lock)
    if lock and lock.build:
        return environments.conda_python(release.name, lock.build, may_build=may_build)
    if not lock and usual_source(release) == CONDA_FORGE:
        build = release.config.build or build_with_tests(release.name)
        return environments.conda_python(release.name, build, may_build=may_build)
    version = tests_version(release)
    # The version.txt of `main` names a release that does not exist yet.
    if not version or (lock and lock.kind == "git" and not version_of(release.name)):
        raise needs_python(release)
    from_conda = release.config.python == CONDA_FORGE
    build_python = environments.conda_cpu_python if from_conda else environments.wheel_python
    return build_python(spelled((*version, 0)[:3]), may_build=may_build)


def _own_python(release: Release, may_build: bool) -> Path:
    chosen = named_python(release)
    if not chosen and release.config.python_from:
        release = release.workspace.release(release.config.python_from)
        chosen = named_python(release)
    return chosen or _built_python(release, may_build)


def present_python(release: Release) -> Path | None:
    """Returns the release's interpreter, unless it has yet to be built."""
    try:
        return _own_python(release, may_build=False)
    except environments.NotBuilt:
        return None


def release_target(release: Release, python: str | Path | None = None) -> Target:
    """Inspects `python`, or else the interpreter that the user chose, or else one that it builds."""
    return inspect_target(find_python(python) if python else _own_python(release, may_build=True))
