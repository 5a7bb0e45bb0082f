"""What this machine, or its container, allows."""

import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except (OSError, ValueError):
        return []


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yields the figures in these files, for each control group that holds this process.

    Version 1 of control groups has a tree for each controller, and other names than version 2.
    """
    for line in _words(_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        tree, own = _GROUPS / controller if controllers else _GROUPS, Path(path.lstrip("/"))
        for group in (own, *own.parents):
            words = [word for name in names for word in _words(tree / group / name)]
            if words and all(map(str.isdigit, words)):  # "max" and -1 mean no limit
                yield list(map(int, words))


def memory_limits() -> list[int]:
    return [each[0] for each in _limits("memory", "memory.max", "memory.limit_in_bytes")]


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return max(1, min([count or 1, *(round(each[0] / each[-1]) for each in quotas)]))
