"""Migrates hand patches that are given as a file's text before and after."""

from dataclasses import dataclass
from pathlib import Path

from support import write
from torchgraft import Project
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.upgrade.migrating.results import Migration

RELEASE = "2.8.0"
IMPORTS = """\
import unittest

import torch
from torch.testing._internal.common_cuda import TEST_CUDA
from torch.testing._internal.common_utils import run_tests, TestCase


"""


def marked(text):
    """Returns the two versions of a file from a diff, which may be indented by 8."""
    rows = [row.removeprefix(8 * " ") for row in text.strip("\n").rstrip().split("\n")]
    return tuple(
        "".join(row[1:] + "\n" for row in rows if not row.startswith(other)) for other in "+-"
    )


def in_a_class(text):
    head = f"{IMPORTS}class TestA(TestCase):\n"
    rows = (side.splitlines(keepends=True) for side in marked(text))
    return tuple(head + "".join(f"    {row}".rstrip(" ") for row in side) for side in rows)


def diff(path, old, new):
    return make_diffs({path: (old.encode(), new.encode())})[path]


def write_set(folder, files):
    """`files` has each file's two versions. Each gets a patch that is named after it."""
    write(folder / "up", {path: old.encode() for path, (old, _) in files.items()})
    write(folder / "old", {f"{path}.patch": diff(path, *sides) for path, sides in files.items()})


@dataclass
class Migrated:
    result: Migration
    root: Path

    @property
    def verdicts(self):
        return [file.verdict for file in self.result.files]

    def text(self, path="test/test_a.py"):
        return (self.root / "build" / RELEASE / path).read_bytes().decode()

    def edits(self, path="test/test_a.py"):
        """Returns the lines that the stored hand edits remove and add, without their indentation."""
        file = self.root / "adapters/edits" / RELEASE / f"{path}.edit"
        rows = file.read_text().splitlines() if file.exists() else []
        changed = (row for row in rows if row[:1] in "+-" and row[:3] not in ("+++", "---"))
        return [row[0] + row[1:].strip() for row in changed if row[1:].strip()]


def migrate(folder, files=None, **options):
    if files:
        write_set(folder, files)
    result = Project(folder).migrate(
        folder / "old", upstream=folder / "up", out=folder / "new", release=RELEASE, **options
    )
    project = Project(folder / "new")
    assert project.adapt(check=True).ok
    assert {file.status for file in project.status().files} <= {"edited", "hand-made"}
    return Migrated(result, folder / "new")
