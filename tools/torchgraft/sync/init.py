"""Makes a new workspace."""

import os
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from torchgraft.defaults import DEFAULT_RELEASE
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.config import CONFIG_NAME, CONFIG_VERSION, DEFAULT_BACKEND
from torchgraft.workspace.layout import shipped_specs
from torchgraft.workspace.releases import release_name
from torchgraft.workspace.tables import toml_files

_IGNORED = ("/build/", "/upstream_tests/*/")
MERGE_DRIVER = "torchgraft"
_MERGED = ("/patches/**/*.patch", "/patches/**/*.diff", "/adapters/edits/**/*.edit")
_STARTER = ("test/nn/test_lazy_modules.py", "test/test_scatter_gather_ops.py")


def _starter_tests(source: Path | None) -> list[str]:
    """A small selection, so that the first `sync` ends soon. A folder may lack those files."""
    if source and not all((source / path).is_file() for path in _STARTER):
        return ["test"]
    return list(_STARTER)


def _with_lines(file: Path, lines: Iterable[str]) -> list[Path]:
    """Adds those that it lacks. Returns the file if it changed."""
    text = file.read_bytes() if file.exists() else b""
    present = set(map(bytes.strip, text.splitlines()))
    if not (missing := [line for line in map(str.encode, lines) if line not in present]):
        return []
    separator = b"\n" if text and not text.endswith(b"\n") else b""
    write_file(file, text + separator + b"\n".join(missing) + b"\n")
    return [file]


def write_attributes(folder: Path) -> list[Path]:
    """Names the files for the merge driver. A clone that lacks the driver merges them as text."""
    return _with_lines(
        folder / ".gitattributes", (f"{each} merge={MERGE_DRIVER}" for each in _MERGED)
    )


def write_workflows(folder: Path) -> list[Path]:
    """For GitHub Actions. One that is there already may be edited, and stays."""
    written = []
    for workflow in sorted((Path(__file__).parent / "ci").glob("*.yml")):
        if not (copy := folder / ".github/workflows" / workflow.name).exists():
            write_file(copy, workflow.read_bytes())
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
    for spec in toml_files(shipped_specs()):
        if not (copy := folder / "adapters/apis" / spec.name).exists():
            write_file(copy, spec.read_bytes())
            written.append(copy)
    written += [*_with_lines(ignore, _IGNORED), *write_attributes(folder)]
    settings = {
        "version": CONFIG_VERSION,
        "release": name,
        "backend": DEFAULT_BACKEND,
        "releases": {name: {"source": source} if source else {}},
        "run": {"tests": tests},
    }
    write_file(config, tomli_w.dumps(settings))
    return written
