"""Chooses the files and tests of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from torchgraft.errors import TorchgraftError
from torchgraft.ids import join_name, split_name
from torchgraft.report.ids import canonical, generic_names
from torchgraft.run.sharding import Share
from torchgraft.workspace.layout import SUITES_FOLDER
from torchgraft.workspace.pytest_settings import pytest_words
from torchgraft.workspace.selectors import Selector, python_files, select
from torchgraft.workspace.upstream_layout import test_folders


def is_test_file(path: str) -> bool:
    return path.rpartition("/")[2].startswith("test_") or path.endswith("_test.py")


def test_files(tree: Path) -> list[str]:
    if not tree.is_dir():
        raise TorchgraftError(f"{tree}: no such folder. `torchgraft apply` writes an adapted tree.")
    folders = (*found, SUITES_FOLDER) if (found := test_folders(tree)) else ("",)
    patterns = pytest_words(tree, "python_files")
    return [
        path
        for name in folders
        for path in python_files(tree, name)
        if is_test_file(path) or any(PurePosixPath(path).match(each) for each in patterns if each)
    ]


@dataclass
class FileChoice:
    """The tests of one file that are to run."""

    selectors: list[Selector]
    run_elsewhere: set[str] = field(default_factory=set)
    share: Share | None = None

    @property
    def is_whole(self) -> bool:
        return any(not selector.names for selector in self.selectors)

    def has_no_test_of_its_own(self, path: str, names: Sequence[str]) -> bool:
        """Returns whether all its tests run elsewhere. Of the shards that share it, one is told so."""
        is_mine = self.is_whole and (not self.share or self.share.holds(path))
        return is_mine and all(split_name(name)[0] in self.run_elsewhere for name in names)

    def pick(self, names: Sequence[str], device_type: str) -> tuple[list[str], list[Selector]]:
        """Returns the chosen names, and the selectors that name no test."""
        chosen, unmatched = set[str](), []
        by_spelling = {canonical(name, device_type): name for name in names}
        if self.is_whole:
            chosen = {name for name in names if split_name(name)[0] not in self.run_elsewhere}
        for selector in (each for each in self.selectors if each.names):
            wanted = Selector(
                selector.path, tuple(canonical(n, device_type) for n in selector.names)
            )
            if exact := by_spelling.get(join_name(wanted.names)):
                chosen.add(exact)
                continue
            found = [
                name for spelt, name in by_spelling.items() if _covers(wanted, spelt, device_type)
            ]
            chosen.update(found)
            if not found and selector.path.endswith(".py") and "*" not in str(selector):
                unmatched.append(selector)
        mine = self.share.holds if self.share else bool
        return (
            [name for name in names if name in chosen and mine(canonical(name, device_type))],
            [selector for selector in unmatched if mine(join_name(selector.names))],
        )


def _covers(selector: Selector, name: str, device_type: str) -> bool:
    names = split_name(name)
    generic = generic_names(names, device_type) or ()
    return selector.covers_test(names) or selector.covers_test(generic)


def choose_files(
    tree: Path, selectors: Sequence[str], known: Sequence[str]
) -> dict[str, FileChoice]:
    """Returns the selected files. One that is named outright is taken whatever its name."""
    parsed = [Selector.parse(text, tree) for text in selectors]
    if not parsed:
        return {path: FileChoice([Selector(path)]) for path in known}
    named = {
        s.path for s in parsed if s.path.endswith(".py") and not s.path.startswith(("/", ".."))
    }
    files = sorted({*known, *(path for path in named if (tree / path).is_file())})
    return {path: FileChoice(found) for path, found in select(parsed, files, tree).items()}
