"""Tells a matrix, a triage, a run and a skip list apart, and reads them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchgraft.backends.profile import Profile
from torchgraft.diagnose.matrix.model import Matrix, load_matrix, matrix_files
from torchgraft.errors import TorchgraftError
from torchgraft.report.results import Run, Setting
from torchgraft.report.shards import load_run, with_stored_triage
from torchgraft.report.triage import TRIAGE_NAME, Triage, read_triage
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.lists.model import Lists
from torchgraft.workspace.limits import LARGEST_RESULTS
from torchgraft.workspace.parsing import parse_json
from torchgraft.workspace.text import read_text


@dataclass
class LimitInputs:
    matrices: list[Matrix] = field(default_factory=list)
    # Each with its triage, if it has one.
    runs: list[tuple[Run, Path]] = field(default_factory=list)
    lone_triages: list[Triage] = field(default_factory=list)  # their runs are gone
    lists: Lists = field(default_factory=Lists)

    @property
    def settings(self) -> list[Setting]:
        return [*(each.setting for each in self.matrices), *(run.setting for run, _ in self.runs)]

    @property
    def backends(self) -> set[tuple[str, bool]]:
        """The backends on which the inputs were made, each with whether it was simulated."""
        made = {(each.backend, each.simulated) for each in self.settings}
        return made | {(each.backend, each.simulated) for each in self.lone_triages if each.backend}

    def _add_run(self, path: Path) -> None:
        self.runs.append((with_stored_triage(load_run([path]), [path]), path))

    def _add_triage(self, path: Path) -> None:
        triage = read_triage(path)
        for results in (Path(triage.results), path.absolute().parent.parent):
            try:
                run = load_run([results])
            except TorchgraftError:
                continue
            if run.fingerprint == triage.run:
                self.runs.append((replace(run, triage=triage), results))
                return
        self.lone_triages.append(triage)

    def _add_folder(self, folder: Path) -> None:
        if matrix_files(folder):
            self.matrices.append(load_matrix([folder]))
        elif (folder / TRIAGE_NAME).is_file():
            self._add_triage(folder / TRIAGE_NAME)
        elif any(folder.glob("results*.json*")):
            self._add_run(folder)
        else:
            raise TorchgraftError(
                f"{folder} holds no matrix.json, triage.json or results.json. "
                "Name a folder that `matrix`, `triage` or `run` wrote, or a skip list."
            )

    def _add_own_file(self, path: Path) -> bool:
        """Adds a matrix, a run or a triage. Returns False for a file that is none of these."""
        if path.suffix.lower() != ".json":
            return False
        try:
            top = parse_json(read_text(path, LARGEST_RESULTS), str(path), [])
        except TorchgraftError:  # it may have a record on each line; the reader of lists tells
            return False
        if not isinstance(top, dict) or not {"version", "backend"} <= top.keys():
            return False
        if "cells" in top:
            self.matrices.append(load_matrix([path]))
        elif "tests" in top:
            self._add_run(path)
        else:
            self._add_triage(path)
        return True

    @classmethod
    def read(cls, paths: Iterable[Path], profile: Profile) -> "LimitInputs":
        inputs, lists = cls(), []
        for path in paths:
            if not path.exists():
                raise TorchgraftError(f"{path}: no such file or folder.")
            if path.is_dir():
                inputs._add_folder(path)
            elif not inputs._add_own_file(path):
                lists.append(path)
        inputs.lists = read_lists(lists, profile)
        return inputs
