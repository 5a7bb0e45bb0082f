"""Times `adapt` over a whole release against P.

python benchmarks/adapt_speed.py UPSTREAM
"""

import shutil
import sys
import tempfile
from pathlib import Path

from timing import TORCHGRAFT, Cost, cost, parse_time


def adapt(upstream: Path, folder: Path, *flags: str) -> Cost:
    folders = ["--upstream", upstream, "--patches", folder / "patches"]
    return cost([*TORCHGRAFT, "adapt", *folders, *flags], TORCHGRAFT_CACHE=folder / "cache")


def main(upstream: Path) -> None:
    p = parse_time(upstream)
    print(f"P = {p:.1f} s")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        runs = {
            "first run": adapt(upstream, scratch / "plain"),
            "nothing changed": adapt(upstream, scratch / "plain"),
            "--move": adapt(upstream, scratch / "moved", "--move"),
        }
        for path in (upstream / "test").rglob("*.py"):
            for copy in range(10):
                target = scratch / f"large/test/copy{copy}" / path.relative_to(upstream / "test")
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
        runs["ten times the size"] = adapt(scratch / "large", scratch / "tenfold")
    for label, each in runs.items():
        print(f"{label}: {each.seconds / p:.2f} P, {each.megabytes:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
