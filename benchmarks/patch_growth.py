"""Times `apply`, `review` and `upgrade` of one patch, and of one with ten times the hunks.

python benchmarks/patch_growth.py [TESTS]
"""

import sys
import tempfile
from pathlib import Path

from timing import TORCHGRAFT, cost
from torchgraft.patching.diffs.writer import make_diffs

PATH, MOST = "test/test_many.py", 12
TOP = "import torch\nfrom torch.testing._internal.common_utils import TestCase\n\n\nclass TestMany(TestCase):\n"
# A hunk shows its test's name, or only a line that tells the test from its twins.
SHAPES = {
    "named": "    def test_{n}(self):\n        x = torch.ones(3){move}\n{rest}",
    "unnamed": "    def test_{n}(self):\n{rest}        size = {n}\n        x = torch.ones(size){move}\n{rest}",
}
REST = "".join(f"        self.assertEqual(torch.ones({n}).sum(), {n})\n" for n in range(1, 7))


def module(shape: str, tests: int, move: str = "", between: str = "") -> bytes:
    texts = (SHAPES[shape].format(n=n, move=move, rest=REST) for n in range(tests))
    return (TOP + f"\n{between}".join(texts)).encode()


def seconds(shape: str, tests: int) -> dict[str, float]:
    old = module(shape, tests)
    files = {
        f"old/{PATH}": old,
        # Each hunk has another offset.
        f"new/{PATH}": module(shape, tests, between="    # A comment.\n    flag = True\n\n"),
        "patches/many.patch": make_diffs({PATH: (old, module(shape, tests, ".npu()"))})[PATH],
    }
    commands = {
        "apply": "apply --upstream old --patches patches --out exact",
        "apply with offsets": "apply --upstream new --patches patches --out shifted",
        "review": "review patches --upstream old",
        "upgrade": "upgrade --from old --to new --patches patches --out carried",
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        found = {
            name: cost([*TORCHGRAFT, *words.split()], Path(scratch)).seconds
            for name, words in commands.items()
        }
        if Path(scratch, "shifted", PATH).read_bytes().count(b".npu()") != tests:
            sys.exit("The patch was not applied with offsets.")
    return found


def main(tests: int) -> bool:
    worst = 0.0
    for shape in SHAPES:
        few, many = seconds(shape, tests), seconds(shape, 10 * tests)
        for name in few:
            ratio = many[name] / few[name]
            worst = max(worst, ratio)
            print(
                f"{name}, {shape} hunks: {few[name]:.2f} s, then {many[name]:.2f} s: {ratio:.1f} times"
            )
    return worst > MOST


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 300))
