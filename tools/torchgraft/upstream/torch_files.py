"""Gives an upstream folder the files of the installed torch that patches target."""

from collections.abc import Sequence
from contextlib import suppress

from torchgraft.errors import TorchgraftError
from torchgraft.patching.folder import PatchSet
from torchgraft.upstream.added_modules import is_added_path
from torchgraft.upstream.interpreters import present_python, release_target
from torchgraft.upstream.shared_helpers import HELPER_FOLDER, HELPER_IMPORT, is_shared_helper
from torchgraft.upstream.target import Target, inspect_target
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.layout import Release
from torchgraft.workspace.limits import LARGEST_PATCH, size_problem
from torchgraft.workspace.selectors import python_files
from torchgraft.workspace.upstream_layout import is_other_project, python_files_of_tests

_LAST_HELPER = f"{HELPER_FOLDER}/__init__.py"


def named_torch_files(patches: PatchSet) -> set[str]:
    files = {name: patches.file(name) for name in patches.names()}
    readable = (
        n for n, file in files.items() if file.is_file() and not size_problem(file, LARGEST_PATCH)
    )
    candidates = (name for name in readable if b"torch/" in files[name].read_bytes())
    return {path for name in candidates for path in patches.paths(name)}


def supply_torch_files(
    release: Release, target: Target | None = None, also: Sequence[str] = ()
) -> None:
    """Copies in the files of torch that any release's patches target, as `upgrade` may need them."""
    sets = map(PatchSet, release.patches.parent.glob("*/"))
    named = [path for each in sets for path in named_torch_files(each)]
    wanted = [
        p for p in {*named, *also} if p.startswith("torch/") and not (release.upstream / p).exists()
    ]
    # The tests run without the others, so those are not worth building an interpreter for.
    is_needed = any(path.endswith(".py") and not is_added_path(path) for path in wanted)
    if not (wanted and (is_needed or target or present_python(release))):
        return
    installed = (target or release_target(release)).torch_folder.parent
    for path in wanted:
        if (installed / path).is_file():
            write_file(release.upstream / path, (installed / path).read_bytes())


def supply_version(release: Release, target: Target) -> None:
    """Notes the target's version of torch for another project, whose release does not say it."""
    if is_other_project(release.upstream):
        write_file(
            release.upstream / "torch/version.py", f'__version__ = "{target.torch_version}"\n'
        )


def _uses_helpers(release: Release) -> bool:
    """Returns whether the tests import torch's helpers. A user's own suite needs no copy of them."""
    files = (release.upstream / path for path in python_files_of_tests(release.upstream))
    texts = (file.read_bytes() for file in files if file.is_file())
    modules = (name.decode() for text in texts for name in HELPER_IMPORT.findall(text))
    return any(is_shared_helper(f"{name.replace('.', '/')}.py") for name in modules)


def supply_helpers(release: Release, target: Target) -> None:
    """Copies in the tests' base classes and helpers from torch, which `adapt` reads and patches."""
    if not _uses_helpers(release):
        return
    installed = target.torch_folder.parent
    # The package's own file comes last, so that it shows that all are there.
    paths = sorted(python_files(installed, HELPER_FOLDER), key=lambda path: path == _LAST_HELPER)
    for path in filter(is_shared_helper, paths):
        if not (release.upstream / path).exists():
            write_file(release.upstream / path, (installed / path).read_bytes())


def supply_helpers_if_missing(release: Release) -> None:
    """Adds the helpers to a folder that was fetched without them. It builds no interpreter."""
    if not (release.upstream / _LAST_HELPER).exists() and _uses_helpers(release):
        with suppress(TorchgraftError):  # `adapt` then says which tests it leaves for want of them
            if python := present_python(release):
                supply_helpers(release, inspect_target(python))
