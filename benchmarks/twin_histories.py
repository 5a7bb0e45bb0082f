"""Puts a marked edit into one of several twin tests, changes the release at random, and looks where
the mark ends up: with `apply`, with `upgrade`, with GNU patch and with `git apply`.

python benchmarks/twin_histories.py [--count 5000] [--seed 0]
"""

import argparse
import ast
import copy
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree
from torchgraft.upgrade.patches import upgrade_patches
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.places import find_places

MARK, HOME, AWAY = "on_device", "test/test_a.py", "test/test_b.py"
HEADER = "import os\nimport sys\nimport unittest\n\nimport torch\n\ndtype = x = None"
STATEMENTS = [
    "x = torch.ones(3, dtype=dtype)",
    "y = torch.arange(3)",
    "self.assertEqual(x.sum(), 3)",
    "z = torch.stack([x, x])",
    "self.assertTrue(x.is_contiguous())",
    "x.add_(1)",
    "self.assertEqual(x.dim(), 1)",
    "w = x.clone()",
    "self.assertFalse(x.requires_grad)",
]
NAMES = ["half", "float", "double", "int", "long", "short", "bool", "cfloat"]
WORDS = ["basic", "small", "plain", "values", "shape", "extra", "other", "quick", "wide", "flat"]
RIGHT, REFUSED, NEEDLESS = "right", "refused", "needless"
# The mark is in one part of a split test. With the new release alone, the other looks like any test.
ONE_PART = "one part"
WRONG, LOST = "WRONG", "LOST"


@dataclass
class Test:
    name: str
    body: list[str]
    decorators: list[str]
    owner: str = "TestA"
    path: str = HOME
    is_meant: bool = False  # the edit belongs in it
    is_intact: bool = True  # it has its old name, class and file, and all of its lines


@dataclass
class Release:
    tests: list[Test]
    top: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)

    def text(self, path: str) -> str:
        lines = [*self.imports, *HEADER.splitlines(), *self.top]
        for owner in dict.fromkeys(test.owner for test in self.tests if test.path == path):
            lines += ["", "", f"class {owner}(unittest.TestCase):"]
            own = [test for test in self.tests if (test.path, test.owner) == (path, owner)]
            for number, test in enumerate(own):
                lines += [""] * bool(number) + [f"    @{each}" for each in test.decorators]
                lines += [f"    def {test.name}(self):", *(f"        {x}" for x in test.body)]
        return "\n".join(lines) + "\n"

    def write(self, root: Path) -> Path:
        (root / "test").mkdir(parents=True)
        for path in {HOME, *(test.path for test in self.tests)}:
            (root / path).write_text(self.text(path))
        return root


class History:
    def __init__(self, seed: int) -> None:
        self.random = chance = random.Random(seed)
        self.numbers = count(1)
        body = STATEMENTS[:1] + chance.sample(STATEMENTS[1:], chance.randint(3, 8))
        # The twins differ in one line, or only in their names.
        self.differing = chance.choice([None, 0, chance.randrange(len(body))])
        decorators = chance.choice([[], [], ["unittest.skipIf(False, 'never')"]])
        self.model = Test("", body, decorators)
        self.old = Release(
            [self.twin(f"test_{n}") for n in chance.sample(NAMES, chance.randint(3, 6))]
        )
        self.meant = chance.choice(self.old.tests)
        self.meant.is_meant = True
        self.line = chance.choice(self.meant.body)
        self.kind = chance.choice(["replace", "replace", "insert", "decorate"])
        self.form = chance.choice(["git", "git", "function"])
        self.new = copy.deepcopy(self.old)
        changes = (self.shift, self.copy, self.split, self.move, self.rename, self.reorder)
        self.steps = chance.choices(changes, k=chance.randint(0, 3))
        for step in self.steps:
            step()
        self.stack = chance.choice(["", "", "beside", "below", "above"])
        others = [test.name for test in self.old.tests if not test.is_meant]
        self.other = chance.choice(["", chance.choice(others)])  # the other patch edits it too

    def twin(self, name: str) -> Test:
        test = copy.deepcopy(self.model)
        if self.differing is not None:
            test.body.insert(self.differing, f"dtype = kind({next(self.numbers)}, {name[5:]!r})")
        test.name = name
        return test

    def fresh_name(self, old: str = "") -> str:
        stem = old if old and self.random.random() < 0.6 else "test"
        return f"{stem}_{self.random.choice(WORDS)}{next(self.numbers)}"

    def pick(self) -> Test:
        meant = [test for test in self.new.tests if test.is_meant]
        return self.random.choice(meant if self.random.random() < 0.5 else self.new.tests)

    def add(self, test: Test) -> None:
        self.new.tests.insert(self.random.randint(0, len(self.new.tests)), test)

    def shift(self) -> None:
        # Some shifts are as long as a test, so that a twin comes to the very same line.
        length = len(self.meant.body) + len(self.meant.decorators) + 2
        length = self.random.choice([length, 2 * length, self.random.randint(1, 30)])
        self.new.top += [f"LIMIT_{next(self.numbers)} = 1" for _ in range(length)]

    def copy(self) -> None:
        source = self.pick()
        twin = copy.deepcopy(source) if self.random.random() < 0.5 else self.twin("test_new")
        twin.name, twin.is_meant = self.fresh_name(source.name), False
        self.add(twin)

    def split(self) -> None:
        if len((first := self.pick()).body) < 4:
            return
        first.is_intact, cut = False, self.random.randint(2, len(first.body) - 2)
        second = copy.deepcopy(first)
        second.name = self.fresh_name(first.name)
        second.body = first.body[: self.random.randint(0, 1)] + first.body[cut:]
        first.body = first.body[:cut]
        first.name = self.fresh_name(first.name) if self.random.random() < 0.3 else first.name
        self.new.tests.insert(self.new.tests.index(first) + 1, second)
        for part in (first, second):
            part.is_meant &= self.kind == "decorate" or self.line in part.body

    def move(self) -> None:
        test = self.pick()
        test.is_intact = False
        test.owner, test.path = self.random.choice(
            [("TestB", HOME), ("TestA", AWAY), ("TestB", AWAY)]
        )

    def rename(self) -> None:
        test = self.pick()
        test.name, test.is_intact = self.fresh_name(test.name), False

    def reorder(self) -> None:
        self.random.shuffle(self.new.tests)

    def edited(self, release: Release) -> Release:
        release = copy.deepcopy(release)
        test = next(each for each in release.tests if each.is_meant)
        row = test.body.index(self.line)
        if self.kind == "decorate":
            test.decorators.insert(0, f"unittest.skip('{MARK}')")
        else:
            marked = f"{self.line} or '{MARK}'" if self.kind == "replace" else f"print('{MARK}')"
            test.body[row + (self.kind == "insert") : row + 1] = [marked]
        return release

    def with_other_edit(self, release: Release) -> Release:
        release = copy.deepcopy(release)
        length = len(self.meant.body) + len(self.meant.decorators) + 2
        release.imports = [f"import other_{number}" for number in range(length)]
        for test in release.tests:
            if test.name == self.other:
                test.body.insert(0, "print('by a colleague')")
        return release

    def patches(self) -> dict[str, tuple[Release, Release]]:
        old, other = self.old, self.with_other_edit(self.old)
        if self.stack == "below":
            return {"1.patch": (old, other), "2.patch": (other, self.edited(other))}
        found = {"2.patch": (old, self.edited(old))}
        if self.stack == "above":
            return found | {"3.patch": (self.edited(old), self.edited(other))}
        return found | ({"1.patch": (old, other)} if self.stack else {})

    def write_patches(self, folder: Path) -> Path:
        sides = folder.with_name("sides")
        folder.mkdir()
        for name, pair in self.patches().items():
            for side, release in zip("ab", pair, strict=True):
                release.write(sides / side)
            (sides / "attributes").write_text("*.py diff=python\n" * (self.form == "function"))
            git = [
                "git",
                "-c",
                "core.attributesFile=attributes",
                "diff",
                "--no-index",
                "--no-prefix",
            ]
            done = subprocess.run([*git, "a", "b"], cwd=sides, capture_output=True, check=False)
            (folder / name).write_bytes(done.stdout)
            shutil.rmtree(sides)
        return folder

    def judge(self, files: dict[str, bytes], *, knows_old: bool) -> str:
        marked = set()
        for path, content in files.items():
            try:
                classes = [n for n in ast.parse(content).body if isinstance(n, ast.ClassDef)]
            except SyntaxError:
                return WRONG
            tests = ((owner.name, test) for owner in classes for test in owner.body)
            marked |= {(path, o, t.name) for o, t in tests if MARK in ast.unparse(t)}
        meant = {(t.path, t.owner, t.name) for t in self.new.tests if t.is_meant}
        if marked < meant:
            return ONE_PART if marked and not knows_old else LOST
        return RIGHT if marked == meant else WRONG

    def refusal(self, patch: str, *, knows_old: bool) -> str:
        """A refusal is needless if a reader could settle it at once, from what the tool had."""
        meant = [test for test in self.new.tests if test.is_meant]
        intact = [test.name for test in self.new.tests if test.is_intact]
        if self.stack and self.other and self.other not in intact:
            return REFUSED  # for the other patch's sake
        if knows_old:
            alike = [
                t for t in self.new.tests if t.body == meant[0].body and t.name not in self.names
            ]
            is_plain = meant[0].name == self.meant.name or len(alike) == 1
            return (
                NEEDLESS
                if len(meant) == 1 and meant[0].body == self.meant.body and is_plain
                else REFUSED
            )
        telling = (f"def {self.meant.name}(", *(x for x in self.meant.body if "kind(" in x))
        text = self.new.text(HOME)
        is_told = any(each in patch and text.count(each) == 1 for each in telling)
        is_same = self.old.text(HOME) == text
        return NEEDLESS if is_same or (meant[0].is_intact and is_told) else REFUSED

    @property
    def names(self) -> set[str]:
        return {test.name for test in self.old.tests}


def _ours(history: History, upstream: Path, patches: Path, *, knows_old: bool) -> str | None:
    tree = PatchedTree(upstream)
    if any(each.error for each in tree.apply_set(PatchSet(patches))):
        return None
    return history.judge({p: tree.read(p) or b"" for p in (HOME, AWAY)}, knows_old=knows_old)


def _peer(history: History, command: list[str], root: Path) -> str:
    tree = history.new.write(root / command[0])
    for patch in sorted((root / "patches").iterdir()):
        if subprocess.run([*command, patch], cwd=tree, capture_output=True, check=False).returncode:
            return REFUSED
    return history.judge({HOME: (tree / HOME).read_bytes()}, knows_old=False)


def play(seed: int, *, peers: bool = False) -> dict[str, str]:
    """The outcome of one history, by tool."""
    history = History(seed)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        old, new = history.old.write(root / "old"), history.new.write(root / "new")
        patches = history.write_patches(root / "patches")
        patch = (patches / "2.patch").read_text()
        applied = _ours(history, new, patches, knows_old=False)
        ends = (find_places(None, old, patches), find_places(None, new, root / "carried"))
        upgraded = None
        if upgrade_patches(*ends).ok:
            upgraded = _ours(history, new, root / "carried", knows_old=True) or LOST
        outcomes = {
            "apply": applied or history.refusal(patch, knows_old=False),
            "upgrade": upgraded or history.refusal(patch, knows_old=True),
        }
        if peers:
            outcomes["GNU patch"] = _peer(history, ["patch", "-p1", "-f", "-i"], root)
            outcomes["git apply"] = _peer(history, ["git", "apply"], root)
        return outcomes


def main(first: int, total: int) -> int:
    seeds = range(first, first + total)
    played = on_all_cores(lambda seed: play(seed, peers=True), seeds, chunk=50)
    kinds = (RIGHT, REFUSED, NEEDLESS, ONE_PART, WRONG, LOST)
    print(f"{total:,} histories".ljust(16), *(kind.rjust(9) for kind in kinds))
    for tool in played[0]:
        counts = Counter(each[tool] for each in played)
        print(tool.ljust(16), *(f"{counts[kind]:9,}" for kind in kinds))
    faults = [
        f"seed {seed}: {tool} {each[tool]}"
        for seed, each in zip(seeds, played, strict=True)
        for tool in ("apply", "upgrade")
        if each[tool] in (WRONG, LOST)
    ]
    print(*faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="of the first history")
    arguments = parser.parse_args()
    sys.exit(main(arguments.seed, arguments.count))
