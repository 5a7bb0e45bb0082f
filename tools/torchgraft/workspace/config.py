"""`torchgraft.toml`: the releases, the backend and what to run."""

from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.releases import release_name
from torchgraft.workspace.tables import Table, read_toml

CONFIG_NAME = "torchgraft.toml"
CONFIG_VERSION = 1
DEFAULT_BACKEND = "sim"
DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True)
class ReleaseConfig:
    source: str | None = None
    build: str | None = None
    python: str | None = None
    python_from: str | None = None
    tests: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    release: str | None = None
    backend: str = DEFAULT_BACKEND
    releases: dict[str, ReleaseConfig] = field(default_factory=dict)
    tests: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    memory_gb: float | None = None
    expectations: tuple[str, ...] = ()


def _name(given: str, table: Table) -> str:
    try:
        return release_name(given)
    except TorchgraftError as error:
        raise table.error(str(error)) from error


def _release(table: Table) -> ReleaseConfig:
    if any(key.isdecimal() for key in table.values):
        raise table.error('a name with dots needs quotes, as in [releases."2.8.0"].')
    table.allow("source", "build", "python", "python_from", "tests")
    borrowed = table.get("python_from", str)
    return ReleaseConfig(
        source=table.get("source", str),
        build=table.get("build", str),
        python=table.get("python", str),
        python_from=_name(borrowed, table) if borrowed else None,
        tests=table.strings("tests"),
    )


def read_config(path: Path) -> Config:
    top = read_toml(path).check_version("config", CONFIG_VERSION)
    top.allow("version", "release", "backend", "releases", "run")
    run = top.table("run").allow("tests", "timeout", "memory_gb", "expectations")
    listed = top.table("releases")
    releases = {_name(name, listed): _release(listed.table(name)) for name in listed.values}
    default = top.get("release", str)
    return Config(
        release=_name(default, top) if default else next(iter(releases), None),
        backend=top.get("backend", str, DEFAULT_BACKEND),
        releases=releases,
        tests=run.strings("tests"),
        timeout=run.positive("timeout", DEFAULT_TIMEOUT),
        memory_gb=run.positive("memory_gb", 1) if "memory_gb" in run.values else None,
        expectations=run.strings("expectations"),
    )
