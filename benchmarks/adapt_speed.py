"""Times `adapt` over a whole release beside `ast.parse` of the same files.

python benchmarks/adapt_speed.py UPSTREAM [--tenfold]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from timing import TORCHGRAFT, Cost, cost, parse_time


def adapt(upstream: Path, folder: Path, *flags: str) -> Cost:
    folders = ["--upstream", upstream, "--patches", folder / "patches"]
    return cost([*TORCHGRAFT, "adapt", *folders, *flags], TORCHGRAFT_CACHE=folder / "cache")


def tenfold(upstream: Path, folder: Path) -> Path:
    for path in (upstream / "test").rglob("*.py"):
        for copy in range(10):
            target = folder / f"test/copy{copy}" / path.relative_to(upstream / "test")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    return folder


def main(upstream: Path, with_tenfold: bool) -> None:
    print(f"ast.parse: {parse_time(upstream):.1f} s")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        runs = {
            "first run": adapt(upstream, scratch / "plain"),
            "nothing changed": adapt(upstream, scratch / "plain"),
            "--move": adapt(upstream, scratch / "moved", "--move"),
        }
        if with_tenfold:
            large = tenfold(upstream, scratch / "large")
            runs["ten times the size"] = adapt(large, scratch / "tenfold")
    for label, each in runs.items():
        print(f"{label}: {each.seconds:.1f} s, {each.megabytes:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--tenfold" in sys.argv)
