"""`torchgraft.toml`: the releases, the backend and what to run."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.records import (
    FileFormat,
    Parsed,
    Positive,
    Word,
    Words,
    convert,
    read_toml,
)
from torchgraft.workspace.releases import release_name
from torchgraft.workspace.where import Where

CONFIG_NAME = "torchgraft.toml"
CONFIG_FORMAT = FileFormat("config")
DEFAULT_BACKEND = "sim"
DEFAULT_TIMEOUT = 300.0
_CONDA_FORGE = "conda-forge"


def _source(given: str) -> str:
    return _CONDA_FORGE if given.lower() == _CONDA_FORGE else given


ReleaseName = Annotated[str, Parsed(str, release_name)]


@dataclass(frozen=True)
class ReleaseConfig:
    source: Annotated[str, Parsed(Word, _source)] | None = None
    build: Word | None = None
    python: Word | None = None
    python_from: ReleaseName | None = None
    tests: Words = ()
    test_folders: Words = ()
    leave_out: Words = ()


@dataclass(frozen=True)
class Config:
    release: str | None = None
    backend: str = DEFAULT_BACKEND
    releases: dict[str, ReleaseConfig] = field(default_factory=dict)
    # These four are the keys of [run].
    tests: Words = ()
    timeout: Positive = DEFAULT_TIMEOUT
    memory_gb: Positive | None = None
    expectations: Words = ()
    warnings: tuple[str, ...] = field(default=(), compare=False)  # settings that have no effect


@dataclass(frozen=True)
class _ConfigFile:
    release: ReleaseName | None = None
    backend: Word = ""
    releases: dict[str, dict[str, Any]] = field(default_factory=dict)
    run: dict[str, Any] = field(default_factory=dict)


def _as_listed(name: str | None, listed: Collection[str]) -> str | None:
    """Returns the name in the letter case of the release's own table, if it has one."""
    if name is None or name in listed:
        return name
    return next((each for each in listed if each.lower() == name.lower()), name)


def _release(table: dict[str, Any], where: Where, warnings: list[str]) -> ReleaseConfig:
    if any(key.isdecimal() for key in table):
        raise where.error('a name with dots needs quotes, as in [releases."2.8.0"].')
    release = convert(table, ReleaseConfig, where, also=())
    if release.python and release.python_from:
        cause = "python_from has no effect beside python. Keep one."
        warnings.append(where.located(cause, "python_from"))
    if release.build and release.source not in (None, _CONDA_FORGE):
        cause = f"build has no effect unless the source is {_CONDA_FORGE}."
        warnings.append(where.located(cause, "build"))
    return release


def _releases(file: _ConfigFile, where: Where, warnings: list[str]) -> dict[str, ReleaseConfig]:
    releases: dict[str, ReleaseConfig] = {}
    for key, table in file.releases.items():
        try:
            name = release_name(key)
        except TorchgraftError as error:
            raise where.error(str(error), key) from error
        if name in releases:
            warnings.append(where.located(f"{name} comes twice, which hides the first.", key))
        releases[name] = _release(table, where.within(key), warnings)
    return {
        name: replace(each, python_from=_as_listed(each.python_from, releases))
        for name, each in releases.items()
    }


def read_config(path: Path) -> Config:
    file, where = read_toml(path, _ConfigFile, CONFIG_FORMAT), Where.file(path)
    warnings: list[str] = []
    releases = _releases(file, where.within("releases"), warnings)
    default = _as_listed(file.release, releases) or next(iter(releases), None)
    near = get_close_matches(default or "", releases, n=1, cutoff=0.75)
    if near and default not in releases:
        cause = f"{default} has no table under [releases]. Did you mean {near[0]}?"
        warnings.append(where.located(cause, "release"))
    return convert(
        file.run,
        Config,
        where.within("run"),
        also=(),
        release=default,
        backend=file.backend or DEFAULT_BACKEND,
        releases=releases,
        warnings=tuple(warnings),
    )
