"""Times `review` of a set of patches, and of its median patch alone, beside `ast.parse` of the release.

python benchmarks/review_speed.py UPSTREAM PATCHES
"""

import sys
from pathlib import Path

from timing import TORCHGRAFT, cost, parse_time
from torchgraft.patching.folder import PatchSet


def main(upstream: Path, patches: Path) -> None:
    print(f"ast.parse: {parse_time(upstream):.1f} s")
    files = sorted(
        map(patches.joinpath, PatchSet(patches).names()), key=lambda path: path.stat().st_size
    )
    for label, given in (("one patch", files[len(files) // 2]), (f"all {len(files)}", patches)):
        seconds = cost([*TORCHGRAFT, "review", given, "--upstream", upstream]).seconds
        print(f"{label}: {seconds:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
