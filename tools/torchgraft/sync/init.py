"""`init`: makes a new workspace."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import tomli_w

from torchgraft.adapt.editing.git_setup import enable_merge_driver, write_git_files
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.options import Flag
from torchgraft.sync.found_backend import FoundBackend, find_backend
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.config import CONFIG_FORMAT, CONFIG_NAME, DEFAULT_BACKEND
from torchgraft.workspace.context import Context
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.layout import shipped_specs
from torchgraft.workspace.releases import release_name
from torchgraft.workspace.upstream_layout import is_other_project, test_folders

DEFAULT_RELEASE = "2.8.0"
_WORKFLOWS = Path(__file__).parent / "ci"
_STARTER = ("test/nn/test_lazy_modules.py", "test/test_scatter_gather_ops.py")
# The second file has thousands of shapes, which take hours on a device that compiles each one.
_STARTER_WITH_FEW_SHAPES = (
    _STARTER[0],
    *(
        f"test/test_reductions.py::TestReductions::test_dim_{kind}*"
        for kind in ("default", "none", "single", "multi")
    ),
)


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    release: Annotated[
        str | None,
        Flag(f"The first release; by default, that of --python, or {DEFAULT_RELEASE}.", "NAME"),
    ] = None
    source: Annotated[
        str | None, Flag("By default, upstream's repository.", "URL|conda-forge|DIR")
    ] = None
    ci: Annotated[bool, Flag("Add workflows for a nightly run and upstream's relay.")] = False
    python: Annotated[str | None, Flag("Use this interpreter, and its device.", "PY")] = None
    import_: Annotated[str, Flag("The module that adds that device to torch.", "MODULE")] = ""


@dataclass(frozen=True)
class NewWorkspace:
    workspace: Path
    files: list[Path]  # those that were written
    has_merge_driver: bool  # False outside a git repository
    backend: str = DEFAULT_BACKEND
    found: str = ""  # what the interpreter has, in words

    def as_json(self) -> dict[str, Any]:
        return {"workspace": self.workspace, "files": self.files, "backend": self.backend}


def _is_pytorch(source: str | None, local: Path | None) -> bool:
    """Tells whether the source is PyTorch. Of a repository, only the name is known yet."""
    if local and test_folders(local):
        return not is_other_project(local)
    return not source or bool(re.fullmatch(r"conda-forge|(.*[/:])?pytorch(\.git)?/?", source))


def _files_of(tests: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(each.partition("::")[0] for each in tests))


def _starter_tests(local: Path | None, is_pytorch: bool, compiles: bool) -> list[str]:
    """Returns a small selection of PyTorch's tests, so that the first `sync` ends soon, or else all."""
    starter = _STARTER_WITH_FEW_SHAPES if compiles else _STARTER
    if is_pytorch and (not local or all((local / path).is_file() for path in _files_of(starter))):
        return list(starter)
    return list(test_folders(local) if local else ()) or ["."]


def _copied(files: Iterable[Path], folder: Path) -> list[Path]:
    """Returns the copies that it makes. A file that is there may be edited, so it stays."""
    written = []
    for file in files:
        if not (copy := folder / file.name).exists():
            write_file(copy, file.read_bytes())
            written.append(copy)
    return written


def _check_is_new(folder: Path) -> None:
    if (config := folder / CONFIG_NAME).exists():
        raise TorchgraftError(f"{config} exists already. Edit it, or choose another folder.")


def init_workspace(
    folder: Path,
    release: str = DEFAULT_RELEASE,
    source: str | None = None,
    machine: FoundBackend | None = None,
) -> list[Path]:
    """Writes the config, an adapter, the shipped specs and the ignore rules. Returns their paths."""
    config, adapter = folder / CONFIG_NAME, folder / "adapters/tests.toml"
    _check_is_new(folder)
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
    is_pytorch = _is_pytorch(source, local)
    compiles = bool(machine and machine.compiles)
    tests = _starter_tests(local, is_pytorch, compiles)

    written = [config]
    if not adapter.exists():
        table = tomli_w.dumps({"tests": _files_of(tests)})
        write_file(adapter, f"# What to adapt, and how.\nversion = 1\n\n[[adapt]]\n{table}")
        written.append(adapter)
    if is_pytorch and not compiles:  # their suites have many shapes too
        written += _copied(toml_files(shipped_specs()), folder / "adapters/apis")
    written += write_git_files(folder)
    own = {"source": source} if source else {}
    if machine:
        own["python"] = str(machine.target.python)
        if machine.profile_text:
            written.append(profile := folder / "backends" / f"{machine.name}.toml")
            write_file(profile, machine.profile_text)
    settings: dict[str, Any] = {
        "version": CONFIG_FORMAT.version,
        "release": name,
        "backend": machine.name if machine else DEFAULT_BACKEND,
        "releases": {name: own},
    }
    if is_pytorch:  # another project's own `testpaths` say what runs
        settings["run"] = {"tests": tests}
    write_file(config, tomli_w.dumps(settings))
    return written


def init(options: InitOptions, context: Context) -> NewWorkspace:
    folder = context.folder
    if options.import_ and not options.python:
        raise TorchgraftError("--import needs --python, the interpreter that has that module.")
    machine = None
    if options.python:
        _check_is_new(folder)
        with context.listener.working("looking for the device"):
            machine = find_backend(options.python, options.import_, folder / "backends")
    release = options.release or (machine.release if machine else DEFAULT_RELEASE)
    only_workflows = options.ci and (folder / CONFIG_NAME).exists()
    written = [] if only_workflows else init_workspace(folder, release, options.source, machine)
    if options.ci:
        written += _copied(sorted(_WORKFLOWS.glob("*.yml")), folder / ".github/workflows")
    made = NewWorkspace(folder, written, enable_merge_driver(folder))
    return replace(made, backend=machine.name, found=machine.words) if machine else made
