"""Changes tests, helpers, faults, limits and flags at random, takes a shortcut, and checks that its
verdict is that of a fresh, full run, or that it names what has changed.

python benchmarks/shortcut_histories.py PYTHON [--count 300] [--seed 0]

What a fresh run would give follows from the settings, since the tests are so small. Each full run
in a history checks that too.
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

from torchgraft import Project
from torchgraft.errors import TorchgraftError
from torchgraft.report.results import FAILURES, Run
from torchgraft.report.shards import load_run

FILES = {
    "tree/test/test_a.py": """import torch
def test_floor():
    assert torch.tensor([1.5], device="npu").floor().item() == 1
def test_own():
    assert {own}
""",
    "tree/test/test_b.py": """import torch
def test_helper():
    from helper import VALUE
    assert VALUE
def test_ceil():
    import helper
    assert torch.tensor([1.5], device=helper.DEVICE).ceil().item() == 2
""",
    "tree/test/test_c.py": """import pathlib, acme, torch
def test_mul():
    torch.ones(1, device="npu").mul(2)
def test_data():
    assert pathlib.Path(__file__).with_name("data.txt").read_text() == "True"
def test_vendor():
    assert acme.WORKS
""",
    "tree/test/helper.py": "VALUE, DEVICE = {helper}, {device!r}\n",
    "tree/test/data.txt": "{data}",
    "vendor/acme.py": "WORKS = {vendor}\n",
    "limits.toml": 'version = 1\n[[limit]]\nname = "a"\nreason = "b"\nkind = "unsupported"\nop = "{limit}"\n',
}
FAULTS = ("floor=values", "floor=unsupported", "ceil=values", "mul=fallback")
SAME, NAMED, WRONG = "the same verdict", "named the difference", "WRONG"


@dataclass(frozen=True)
class Settings:
    own: bool = True
    helper: bool = True
    data: bool = True
    vendor: bool = True
    device: str = "cpu"
    limit: str = "floor"
    faults: tuple[str, ...] = ()
    no_fallback: bool = False

    def changed(self, chance: random.Random) -> "Settings":
        others: dict[str, Any] = {
            "device": "npu" if self.device == "cpu" else "cpu",
            "limit": "sinh" if self.limit == "floor" else "floor",
            "faults": chance.choice([(), *((each,) for each in FAULTS)]),
        }
        name = chance.choice([*vars(self), "faults"])
        return replace(self, **{name: others.get(name, not getattr(self, name))})

    def failing(self) -> set[str]:
        is_refused = "floor=unsupported" in self.faults and self.limit != "floor"
        fails = {
            "floor": "floor=values" in self.faults or is_refused,
            "ceil": "ceil=values" in self.faults and self.device == "npu",
            "mul": "mul=fallback" in self.faults and self.no_fallback,
        } | {name: not getattr(self, name) for name in ("own", "helper", "data", "vendor")}
        return {f"test_{name}" for name, is_so in fails.items() if is_so}


class History:
    def __init__(self, root: Path, python: Path, seed: int) -> None:
        self.root, self.python, self.random = root, python, random.Random(seed)
        self.settings, self.out = Settings(), root / "out"

    def write(self) -> None:
        for name, text in FILES.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text.format(**vars(self.settings)))

    def change(self) -> None:
        for _ in range(self.random.choice([0, 1, 1, 1, 2])):
            self.settings = self.settings.changed(self.random)
        self.write()

    def run(self, **arguments: Any) -> Run:
        variables = {"PYTHONPATH": str(self.root / "vendor"), "PYTHONDONTWRITEBYTECODE": "1"}
        with mock.patch.dict(os.environ, variables):
            return Project(self.root).run(
                tree=self.root / "tree",
                python=self.python,
                jobs=1,
                limits=self.root / "limits.toml",
                faults=self.settings.faults,
                no_fallback=self.settings.no_fallback,
                **{"out": self.out} | arguments,
            )

    # Each shortcut returns its run, and the tests that it stands for, unless that is all of them.

    def full(self) -> tuple[Run, set[str] | None]:
        self.change()
        return self.run(), None

    def kill_and_resume(self) -> tuple[Run, set[str] | None]:
        lines = (self.out / "results.jsonl").read_bytes().splitlines(keepends=True)
        if self.random.random() < 0.8:  # this is what a kill leaves
            (self.out / "results.json").unlink(missing_ok=True)
            kept = lines[: self.random.randint(1, len(lines))]
            (self.out / "results.jsonl").write_bytes(b"".join(kept))
        self.change()
        run = self.run(resume=True)
        recipe = run.setting.recipe
        assert recipe
        self.settings = replace(self.settings, faults=recipe.faults, no_fallback=recipe.no_fallback)
        return run, None

    def last_failed(self) -> tuple[Run, set[str] | None]:
        self.change()
        return self.run(last_failed=True), None

    def device_only(self) -> tuple[Run, set[str] | None]:
        self.change()
        on_device = {"test_floor", "test_mul", *["test_ceil"] * (self.settings.device == "npu")}
        return self.run(device_only=True), on_device

    def ops(self) -> tuple[Run, set[str] | None]:
        self.change()
        op = self.random.choice(["floor", "mul", "ceil"])
        reaches = op != "ceil" or self.settings.device == "npu"
        return self.run(ops=op), {f"test_{op}"} if reaches else set()

    def shards(self) -> tuple[Run, set[str] | None]:
        folder = Path(tempfile.mkdtemp(dir=self.root))
        (durations := folder / "planned.json").write_text('{"version": 1, "files": {}}')
        self.run(shard="1/2", out=folder, durations=durations)
        self.change()
        self.run(shard="2/2", out=folder, durations=durations)
        return load_run([folder]), None

    def verdict(self, run: Run, scope: set[str] | None) -> str:
        expected = self.settings.failing()
        ran = {test.test_id.test for test in run.tests}
        failed = {test.test_id.test for test in run.tests if test.outcome in FAILURES}
        missed = (expected if scope is None else expected & scope) - failed
        if failed != expected & ran:
            return WRONG
        if any("differs in" in doubt or "incomplete" in doubt for doubt in run.doubts):
            return WRONG if run.ok else NAMED
        return WRONG if missed else SAME

    def steps(self) -> Iterator[tuple[str, str]]:
        shortcuts = (
            self.kill_and_resume,
            self.last_failed,
            self.device_only,
            self.ops,
            self.shards,
        )
        for step in self.random.choices((self.full, *shortcuts), k=self.random.randint(1, 3)):
            try:
                yield step.__name__, self.verdict(*step())
            except TorchgraftError as error:
                is_named = "differ" in str(error) or "incomplete" in str(error)
                # With nothing to run, it says that a fresh run would find nothing either.
                scope = self.settings.failing() if step == self.last_failed else set()
                is_idle = "No such test failed" in str(error) or "reached" in str(error)
                yield step.__name__, NAMED if is_named else SAME if is_idle and not scope else WRONG


def play(python: Path, seeds: range) -> Iterator[tuple[int, str, str]]:
    """The seed, the shortcut and the verdict of each step. All histories start from one full run."""
    with tempfile.TemporaryDirectory() as scratch:
        first = History(Path(scratch, "first"), python, 0)
        first.write()
        assert first.run().ok
        for seed in seeds:
            history = History(shutil.copytree(first.root, Path(scratch, str(seed))), python, seed)
            yield from ((seed, *step) for step in history.steps())
            shutil.rmtree(history.root)


def main(python: Path, count: int, seed: int) -> bool:
    counts: Counter[tuple[str, str]] = Counter()
    for each, step, verdict in play(python, range(seed, seed + count)):
        counts[step, verdict] += 1
        if verdict == WRONG:
            print(f"seed {each}: {step} gave a wrong verdict", flush=True)
    for (step, verdict), number in sorted(counts.items()):
        print(f"{step}: {number} x {verdict}")
    print(f"{count} histories, {counts.total()} steps")
    return any(verdict == WRONG for _, verdict in counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="of the first history")
    sys.exit(main(**vars(parser.parse_args())))
