"""What the benchmarks share. A time is given beside that of a peer from the same run."""

import ast
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

TORCHGRAFT = [sys.executable, "-m", "torchgraft"]
IDENTITY = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")  # for git


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # of the largest single process


def cost(command: Sequence[object], cwd: Path | None = None, **variables: object) -> Cost:
    env = os.environ | {name: str(value) for name, value in variables.items()}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{command} ended with status {process.returncode}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def spread(seconds: Sequence[float]) -> str:
    """Spells out the median of some times, and their range."""
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def answer(*arguments: object) -> Any:
    """What a verb prints as JSON."""
    command = [*TORCHGRAFT, *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def parse_time(upstream: Path) -> float:
    """Returns the seconds that `ast.parse` takes for every file of `test/`, in one process."""
    start = time.perf_counter()
    for path in (upstream / "test").rglob("*.py"):
        with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            ast.parse(path.read_bytes())
    return time.perf_counter() - start
