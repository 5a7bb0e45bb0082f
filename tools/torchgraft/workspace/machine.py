"""What this machine, or its container, allows."""

import os
from pathlib import Path


def container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no such limit, or "max"
        return []


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = container_limit("cpu.max")
    return max(1, min(count or 1, round(quota[0] / quota[1]) if quota else count or 1))
