"""The modules that `adapt` adds to a tree, so that what patches share is written once.

Tests get theirs in their own folder, where it needs no change of the installed torch.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath

from torchgraft.upstream.shared_helpers import HELPER_FOLDER
from torchgraft.workspace.upstream_layout import is_other_project, test_folders

_FOR_TESTS, _FOR_HELPERS = "accelerator_utils", "common_accelerator"
_NAME = re.compile(rf"({_FOR_TESTS}|{_FOR_HELPERS})(_\d+)?")
_DEFINITION = re.compile(r"(?m)^(?:def )?([A-Za-z]\w*)(?: = |\()")


@cache
def _text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.txt").read_text("utf-8")


def added_text(module: str) -> str:
    """Returns the text of the added module that has this dotted name. Nothing for any other."""
    match = _NAME.fullmatch(module.rpartition(".")[2])
    return _text(match[1]) if match else ""


def is_added_module(content: bytes) -> bool:
    """Tells whether a file, or the patch that creates it, holds one of the modules."""
    return any(
        _text(name).partition("\n")[0].encode() in content for name in (_FOR_TESTS, _FOR_HELPERS)
    )


@dataclass(frozen=True)
class AddedModule:
    path: str
    is_on_path: bool = True  # however a file in its folder is started

    @property
    def is_torchs(self) -> bool:
        return self.path.startswith(f"{HELPER_FOLDER}/")

    @property
    def name(self) -> str:
        """The name by which it is imported."""
        path = PurePosixPath(self.path).with_suffix("")
        return ".".join(path.parts) if self.is_torchs else path.name

    @property
    def content(self) -> bytes:
        return added_text(self.name).encode()

    def offers(self, name: str) -> bool:
        is_of_capability = "_accelerator_and_" in name.lower() and not self.is_torchs
        return is_of_capability or name in _DEFINITION.findall(added_text(self.name))

    def is_imported_in(self, content: bytes) -> bool:
        """Tells whether a file, or a patch, imports it."""
        forms = (f"from {self.name} import ", f"import {self.name}")
        return any(form.encode() in content for form in forms)


USUAL_MODULES = (
    AddedModule(f"test/{_FOR_TESTS}.py"),
    AddedModule(f"{HELPER_FOLDER}/{_FOR_HELPERS}.py"),
)


def added_modules(upstream: Path, taken: Collection[str]) -> tuple[AddedModule, ...]:
    """Returns the module for tests, and that for torch's helpers. No file in `taken` has their names."""
    stems = {PurePosixPath(path).stem for path in taken}

    def free(usual: str) -> str:
        names = (f"{usual}_{number}" if number > 1 else usual for number in count(1))
        return next(name for name in names if name not in stems)

    folder = next(iter(test_folders(upstream)), "test")
    # Other projects have packages of tests, or tell pytest to leave the path alone.
    is_plain = not (is_other_project(upstream) or (upstream / folder / "__init__.py").exists())
    return (
        AddedModule(f"{folder}/{free(_FOR_TESTS)}.py", is_plain),
        AddedModule(f"{HELPER_FOLDER}/{free(_FOR_HELPERS)}.py"),
    )


def is_added_path(path: str) -> bool:
    """Tells whether the path has the name of an added module."""
    return path.endswith(".py") and bool(_NAME.fullmatch(PurePosixPath(path).stem))
