"""Divides files among machines by duration. Every machine computes the same plan."""

import heapq
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.records import FileFormat, read_json

DURATIONS_NAME = "durations.json"
# Under the first name, the machine that joins shards would plan the next ones unlike the others.
JOINED_DURATIONS_NAME = "joined-durations.json"
DURATIONS_FORMAT = FileFormat("durations")
# A first guess for a file that has never run.
_BYTES_PER_SECOND = 10_000
_SMALLEST_PIECE = 1.0


@dataclass(frozen=True)
class _Durations:
    files: dict[str, float] = field(default_factory=dict)


def read_durations(path: Path) -> dict[str, float]:
    files = read_json(path, _Durations, DURATIONS_FORMAT).files
    return {name: max(0.0, seconds) for name, seconds in files.items()}


def write_durations(path: Path, seconds: Mapping[str, float]) -> None:
    files = {name: round(value, 2) for name, value in sorted(seconds.items())}
    write_file(
        path, json.dumps({"version": DURATIONS_FORMAT.version, "files": files}, indent=1) + "\n"
    )


def weights(tree: Path, files: Sequence[str], durations: Mapping[str, float]) -> dict[str, float]:
    return {
        path: 0.05 + durations.get(path, (tree / path).stat().st_size / _BYTES_PER_SECOND)
        for path in files
    }


@dataclass(frozen=True)
class Share:
    """The pieces of one file that a shard runs."""

    pieces: frozenset[int]
    of: int

    def holds(self, name: str) -> bool:
        return zlib.crc32(name.encode(errors="replace")) % self.of in self.pieces


def plan_shard(weight: Mapping[str, float], index: int, count: int) -> tuple[dict[str, Share], str]:
    """Returns this shard's files, and a fingerprint of the whole plan."""
    fair = sum(weight.values()) / count
    largest = max(fair / 2, _SMALLEST_PIECE)
    cuts = {
        path: min(count, math.ceil(w / largest)) if w > fair / 2 else 1
        for path, w in weight.items()
    }
    pieces = sorted(
        (-weight[path] / parts, path, piece)
        for path, parts in cuts.items()
        for piece in range(parts)
    )
    loads = [(0.0, shard) for shard in range(1, count + 1)]
    owners = []
    mine: dict[str, set[int]] = {}
    for cost, path, piece in pieces:
        load, shard = heapq.heappop(loads)
        heapq.heappush(loads, (load - cost, shard))
        owners.append((path, piece, shard))
        if shard == index:
            mine.setdefault(path, set()).add(piece)
    shares = {path: Share(frozenset(held), cuts[path]) for path, held in mine.items()}
    return shares, cache_key(count, sorted(owners))
