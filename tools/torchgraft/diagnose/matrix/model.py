"""What works on a device, by op and dtype, and `matrix.json`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from torchgraft.backends.dtypes import in_order
from torchgraft.errors import TorchgraftError
from torchgraft.report.results import BadDevice, Setting
from torchgraft.report.shards import missing_shards, newest_shards
from torchgraft.report.triage import BlamedOp, file_stem
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.limits import LARGEST_RESULTS
from torchgraft.workspace.records import FileFormat, Text, convert, plain, read_json
from torchgraft.workspace.where import Where

MATRIX_FORMAT = FileFormat("matrix")
MATRIX_FOLDER = "matrix"
MATRIX_NAME = "matrix.json"


class CellStatus(StrEnum):
    OK = "ok"
    FALLBACK = "fallback"
    WRONG = "wrong"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"
    UNTESTED = "untested"


WORKING = (CellStatus.OK, CellStatus.FALLBACK)
BAD = (CellStatus.WRONG, CellStatus.UNSUPPORTED, CellStatus.CRASH)


@dataclass(frozen=True)
class Cell:
    op: Text  # the full name of an entry of OpInfo
    dtype: Text
    status: CellStatus
    samples: int = 0  # how many inputs were tried
    failed: int = 0
    left_out: int = 0  # inputs that could not be judged, or for which the device was too slow
    message: str = ""
    sample: str = ""  # the smallest call that failed
    trigger: str = ""  # what the failing inputs have that the passing ones lack
    in_backward: bool = False  # the forward pass of that sample was right
    blames: tuple[BlamedOp, ...] = ()  # without their scripts, which the matrix has once
    overloads: tuple[
        str, ...
    ] = ()  # of the entry's own ATen op, as `add.out`: those that were called
    not_called: tuple[str, ...] = ()  # and the rest, of which the status says nothing
    gave_up: tuple[str, ...] = ()  # families of inputs, or steps, that the CPU did not survive
    fell_back: tuple[str, ...] = ()
    error: str = ""  # torchgraft's own, for which a part was not compared or has no script

    @property
    def id(self) -> str:
        return f"{self.op}:{self.dtype}"

    def as_json(self) -> dict[str, Any]:
        blames = [
            {key: value for key, value in vars(each).items() if key != "reproduction"}
            for each in self.blames
        ]
        given = {key: value for key, value in (vars(self) | {"blames": blames}).items() if value}
        return given | {"tried": self.samples, "failed": self.failed, "trigger": self.trigger}


def script_name(cause: BlamedOp) -> str:
    # One op may have several faults.
    which = cache_key(cause.traits)[:6] if cause.traits else ""
    return f"scripts/{file_stem(*filter(None, (cause.op, *cause.dtypes, cause.kind, which)))}.py"


@dataclass(frozen=True)
class Matrix:
    setting: Setting
    cells: list[Cell]
    causes: list[BlamedOp] = field(default_factory=list)  # each has a script
    # For each ATen op, the dtypes in which a working cell used it.
    works: dict[str, tuple[str, ...]] = field(default_factory=dict)
    backward: bool = True
    effort: int = 0
    seconds: float = 0.0
    incomplete: str = ""  # why some cells are missing
    warnings: tuple[str, ...] = ()
    bad_devices: tuple[BadDevice, ...] = ()
    stored: Path | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        is_whole = not (self.incomplete or self.bad_devices)
        return is_whole and not any(cell.status in BAD or cell.error for cell in self.cells)

    @property
    def dtypes(self) -> tuple[str, ...]:
        return in_order(cell.dtype for cell in self.cells)

    def rows(self) -> dict[str, dict[str, Cell]]:
        """Returns the cells by op, and then by dtype."""
        rows: dict[str, dict[str, Cell]] = {}
        for cell in sorted(self.cells, key=lambda cell: cell.op.lower()):
            rows.setdefault(cell.op, {})[cell.dtype] = cell
        return rows

    def counts(self) -> dict[str, int]:
        counts = Counter(cell.status for cell in self.cells)
        return {status.value: counts[status] for status in CellStatus}

    def cause_of(self, blame: BlamedOp) -> BlamedOp | None:
        """Returns a cause with a script for that fault, in the same dtype if there is one."""
        alike = [c for c in self.causes if (c.key, c.traits) == (blame.key, blame.traits)]
        exact = [cause for cause in alike if set(cause.dtypes) & set(blame.dtypes)]
        return next(iter(exact or (alike if blame.op else ())), None)

    def script_of(self, cell: Cell) -> BlamedOp | None:
        return next(filter(None, map(self.cause_of, cell.blames)), None)

    def _cell_json(self, cell: Cell) -> dict[str, Any]:
        cause = self.script_of(cell)
        repro = self.stored.parent / script_name(cause) if cause and self.stored else None
        return cell.as_json() | {"repro": repro}

    def as_json(self) -> dict[str, Any]:
        return {
            "version": MATRIX_FORMAT.version,
            **plain(self.setting),
            "ok": self.ok,
            "backward": self.backward,
            "effort": self.effort,
            "seconds": round(self.seconds, 3),
            "incomplete": self.incomplete,
            "warnings": list(self.warnings),
            "bad_devices": plain(list(self.bad_devices)),
            "counts": self.counts(),
            "cells": map(self._cell_json, self.cells),
            "causes": plain(self.causes),
            "works": self.works,
        }


def read_matrix(path: Path) -> Matrix:
    top, where = read_json(path, dict, MATRIX_FORMAT, LARGEST_RESULTS), Where(str(path))
    return convert(top, Matrix, where, setting=convert(top, Setting, where), stored=path.absolute())


def matrix_files(folder: Path) -> list[Path]:
    return newest_shards([*folder.glob(MATRIX_NAME), *folder.glob("matrix-shard-*-of-*.json")])


def _joined(shards: dict[Path, Matrix]) -> Matrix:
    settings = {path: shard.setting for path, shard in shards.items()}
    advice = "Give every shard the same arguments, backend and torch."
    missing = missing_shards(settings, "matrix", "matrices", advice)
    first = next(iter(shards.values()))
    works: dict[str, tuple[str, ...]] = {}
    for shard in shards.values():
        works |= {op: in_order((*works.get(op, ()), *each)) for op, each in shard.works.items()}
    gaps = [f"shard {each} is missing" for each in missing]
    gaps += [f"shard {s.setting.shard}: {s.incomplete}" for s in shards.values() if s.incomplete]
    causes = {script_name(cause): cause for shard in shards.values() for cause in shard.causes}
    return replace(
        first,
        setting=replace(first.setting, shard=""),
        cells=[cell for shard in shards.values() for cell in shard.cells],
        causes=list(causes.values()),
        works=works,
        seconds=max(shard.seconds for shard in shards.values()),
        incomplete="; ".join(gaps),
        warnings=tuple(sorted({each for shard in shards.values() for each in shard.warnings})),
        bad_devices=tuple(each for shard in shards.values() for each in shard.bad_devices),
    )


def load_matrix(paths: Iterable[Path]) -> Matrix:
    """Returns one matrix from its file or its shards, or from the folders that hold them."""
    files = []
    for path in paths:
        if not (found := matrix_files(path) if path.is_dir() else [path]):
            raise TorchgraftError(f"{path} holds no {MATRIX_NAME}. `torchgraft matrix` writes one.")
        files += found
    matrices = {path: read_matrix(path) for path in files}
    only = next(iter(matrices.values()))
    return only if len(matrices) == 1 and not only.setting.shard else _joined(matrices)
