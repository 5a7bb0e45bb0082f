"""`init`: makes a new workspace."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tomli_w

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.options import Flag
from torchgraft.sync.git_setup import add_lines, enable_merge_driver, write_attributes
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.config import CONFIG_FORMAT, CONFIG_NAME, DEFAULT_BACKEND
from torchgraft.workspace.context import Context
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.layout import shipped_specs
from torchgraft.workspace.releases import release_name

_IGNORED = ("/build/", "/upstream_tests/*/")
DEFAULT_RELEASE = "2.8.0"
_WORKFLOWS = Path(__file__).parent / "ci"
_STARTER = ("test/nn/test_lazy_modules.py", "test/test_scatter_gather_ops.py")


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    release: Annotated[str, Flag("The first release.", "NAME")] = DEFAULT_RELEASE
    source: Annotated[
        str | None, Flag("By default, upstream's repository.", "URL|conda-forge|DIR")
    ] = None
    ci: Annotated[bool, Flag("Add workflows for a nightly run and upstream's relay.")] = False


@dataclass(frozen=True)
class NewWorkspace:
    workspace: Path
    files: list[Path]  # those that were written
    has_merge_driver: bool  # False outside a git repository

    def as_json(self) -> dict[str, Any]:
        return {"workspace": self.workspace, "files": self.files}


def _starter_tests(source: Path | None) -> list[str]:
    """Returns a small selection, so that the first `sync` ends soon, if the source has it."""
    if source and not all((source / path).is_file() for path in _STARTER):
        return ["test"]
    return list(_STARTER)


def _copied(files: Iterable[Path], folder: Path) -> list[Path]:
    """Returns the copies that it makes. A file that is there may be edited, so it stays."""
    written = []
    for file in files:
        if not (copy := folder / file.name).exists():
            write_file(copy, file.read_bytes())
            written.append(copy)
    return written


def init_workspace(
    folder: Path, release: str = DEFAULT_RELEASE, source: str | None = None
) -> list[Path]:
    """Writes the config, an adapter, the shipped specs and the ignore rules. Returns their paths."""
    config, adapter, ignore = (
        folder / name for name in (CONFIG_NAME, "adapters/tests.toml", ".gitignore")
    )
    if config.exists():
        raise TorchgraftError(f"{config} exists already. Edit it, or choose another folder.")
    name = release_name(release)
    given = Path(source or "").expanduser()
    local = next((path for path in (given, folder / given) if source and path.is_dir()), None)
    if source and not (local or source == "conda-forge" or ":" in source):
        hint = did_you_mean(source, ["conda-forge"])
        raise TorchgraftError(
            f"--source {source}: it is no folder, no git URL and not conda-forge.{hint}"
        )
    if local and not given.is_absolute():
        source = os.path.relpath(local, folder)
    tests = _starter_tests(local)

    written = [config]
    if not adapter.exists():
        table = tomli_w.dumps({"tests": tests})
        write_file(adapter, f"# What to adapt, and how.\nversion = 1\n\n[[adapt]]\n{table}")
        written.append(adapter)
    written += _copied(toml_files(shipped_specs()), folder / "adapters/apis")
    written += [*add_lines(ignore, _IGNORED), *write_attributes(folder)]
    settings = {
        "version": CONFIG_FORMAT.version,
        "release": name,
        "backend": DEFAULT_BACKEND,
        "releases": {name: {"source": source} if source else {}},
        "run": {"tests": tests},
    }
    write_file(config, tomli_w.dumps(settings))
    return written


def init(options: InitOptions, context: Context) -> NewWorkspace:
    folder = context.folder
    only_workflows = options.ci and (folder / CONFIG_NAME).exists()
    written = [] if only_workflows else init_workspace(folder, options.release, options.source)
    if options.ci:
        written += _copied(sorted(_WORKFLOWS.glob("*.yml")), folder / ".github/workflows")
    return NewWorkspace(folder, written, enable_merge_driver(folder))
