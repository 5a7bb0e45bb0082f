"""Times each verb from the command line and from `Project`, on a small and a large input.

python benchmarks/verbs.py OLD NEW PATCHES PYTHON [--size small|large] [--only VERB]...

OLD and NEW hold the tests of two releases, PATCHES is a set for OLD, and PYTHON has NEW's torch.
Each way starts in a new workspace. `Project` is called in this process, as a script would call it.
`adapt`, `migrate`, `review`, `api find` and `api generate` get an empty cache. The others use yours, so that
nothing is compiled again. Some verbs need what earlier ones leave: `--only run --only triage`.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from timing import IDENTITY, TORCHGRAFT, cost
from torchgraft import Project

RELEASE = "new"
# The flags that are not spelt as their keywords.
FLAGS = {"faults": "--fault", "dtypes": "--dtype", "from_": "--from"}
# Every other verb needs these, so they always run.
BASIS = ("init", "fetch", "adapt", "apply")
CAPTURE = (
    "import sys, torch; n = int(sys.argv[1]);"
    "torch.save({'call_param_args': [torch.randn(n, n), torch.randn(n, n)]}, 'call.pt')"
)


@dataclass(frozen=True)
class Size:
    adapted: list[str]
    tests: list[str]  # they reach `gather`, which gets a fault
    patches: int | None  # how many of the set; None for all
    ops: list[str]  # empty for all
    apis: list[str]
    matrix_rows: int  # of the two factors of the captured call


SIZES = {
    "small": Size(
        adapted=["test/test_scatter_gather_ops.py"],
        tests=["test/test_scatter_gather_ops.py"],
        patches=1,
        ops=["cumsum"],
        apis=["torch.cummax"],
        matrix_rows=8,
    ),
    "large": Size(
        adapted=["test"],
        tests=[
            f"test/test_{name}.py"
            for name in ("scatter_gather_ops", "shape_ops", "view_ops", "sort_and_select")
        ],
        patches=None,
        ops=[],
        apis=["torch.add", "torch.nn.GRU", "torch.linalg.det", "torch.is_nonzero"],
        matrix_rows=2048,
    ),
}


@dataclass(frozen=True)
class Call:
    verb: str
    given: Any = None  # what comes before the flags
    options: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    is_cold: bool = False  # it starts with an empty cache
    before: Callable[[], object] = lambda: None

    def words(self) -> list[object]:
        words: list[object] = [*self.verb.split(), *as_list(self.given)]
        for name, value in self.options.items():
            flag = FLAGS.get(name, "--" + name.replace("_", "-"))
            words += [flag] if value is True else [flag, value]
        return words


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def from_command(call: Call) -> float:
    return cost([*TORCHGRAFT, *call.words()]).seconds


def from_project(call: Call) -> float:
    is_driver = call.verb == "merge-driver"
    method = getattr(
        Project(), "install_merge_driver" if is_driver else call.verb.replace(" ", "_")
    )
    start = time.perf_counter()
    method(*([] if call.given is None else [call.given]), **({} if is_driver else call.options))
    return time.perf_counter() - start


def choose_tests(size: Size, new: Path, python: Path) -> None:
    """Replaces what `init` has chosen."""
    shutil.rmtree("adapters/apis")
    Path("adapters/tests.toml").write_text(f"[[adapt]]\ntests = {size.adapted}\n")
    Path("torchgraft.toml").write_text(
        f'release = "{RELEASE}"\n[run]\ntests = {size.tests}\n'
        f'[releases.{RELEASE}]\nsource = "{new}"\npython = "{python}"\n'
    )


def edit_by_hand(file: str) -> None:
    with Path("build", RELEASE, file).open("a") as text:
        text.write("# edited\n")


def copy_patches(patches: Path, count: int | None) -> None:
    """Copies that many patches of median size, or all."""
    files = [path for path in patches.rglob("*") if path.suffix in (".patch", ".diff")]
    files.sort(key=lambda path: path.stat().st_size)
    for file in files[len(files) // 2 :][:count] if count else files:
        copy = Path("ours") / file.relative_to(patches)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def commit_patches() -> None:
    """Makes a commit that adds all the patches, and an empty set to pick it into."""
    for step in ("add ours", "commit --quiet -m patches"):
        subprocess.run(["git", *IDENTITY, *step.split()], check=True)
    Path("picked").mkdir()


def calls(size: Size, old: Path, new: Path, python: Path) -> list[Call]:
    file, results = size.tests[0], f"build/{RELEASE}"
    capture = [python, "-c", CAPTURE, size.matrix_rows]
    return [
        Call("init", options={"release": RELEASE, "source": new}),
        Call("fetch", before=lambda: choose_tests(size, new, python)),
        Call("doctor"),
        Call("adapt", is_cold=True),
        Call("apply"),
        Call("edit", file, {"no_editor": True}),
        Call("refresh", options={"reason": "a trial"}, before=lambda: edit_by_hand(file)),
        Call("status"),
        Call("merge-driver", options={"install": True}),
        Call("apply", None, {"upstream": old, "patches": "ours", "out": "tree"}, "of PATCHES"),
        Call("upgrade", None, {"from_": old, "to": new, "patches": "ours", "out": "next"}),
        Call("pick", "HEAD", {"from_": old, "to": new, "patches": "picked"}, before=commit_patches),
        Call("migrate", "ours", {"upstream": old, "out": "migrated", "move": True}, is_cold=True),
        Call("review", "ours", {"upstream": old}, is_cold=True),
        Call("exec", ["pass.py"], before=Path("pass.py").touch),
        Call("sync"),
        Call("sync", label="again"),
        Call("run", options={"faults": "gather=values"}),
        Call("report", options={"out": "report.html"}),
        Call("history"),
        Call("triage"),
        Call("matrix", size.ops, {"dtypes": "float32", "faults": "cumsum=values"}),
        Call("limits infer", f"{results}/matrix"),
        Call("limits export", None, {"out": "devices.py", "using": f"{results}/matrix"}),
        Call("api find", size.apis[0], is_cold=True),
        Call("api generate", size.apis, {"backend": "cpu"}, is_cold=True),
        Call("api replay", "call.pt", {"api": "torch.matmul"}, before=lambda: cost(capture)),
        Call("api validate", size.apis),
    ]


def timed(call: Call, way: Callable[[Call], float], folder: Path) -> float:
    with tempfile.TemporaryDirectory() as cache, contextlib.chdir(folder):
        call.before()
        with mock.patch.dict(os.environ, {"TORCHGRAFT_CACHE": cache} if call.is_cold else {}):
            return way(call)


def main(old: Path, new: Path, patches: Path, python: Path, size: str, only: list[str]) -> None:
    for name in [size] if size else SIZES:
        print(f"{name + ' input':20} {'command':>9} {'Project':>9}")
        with tempfile.TemporaryDirectory() as scratch:
            folders = {way: Path(scratch, way.__name__) for way in (from_command, from_project)}
            for folder in folders.values():
                subprocess.run(["git", "init", "--quiet", folder], check=True)
                with contextlib.chdir(folder):
                    copy_patches(patches, SIZES[name].patches)
            for call in calls(SIZES[name], old, new, python):
                if not only or call.verb in (*BASIS, *only):
                    times = (f"{timed(call, *each):7.2f} s" for each in folders.items())
                    print(f"{call.verb + ' ' + call.label:20}", *times, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("old", "new", "patches", "python"):
        parser.add_argument(argument, type=lambda text: Path(text).absolute())
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--only", action="append", default=[], metavar="VERB")
    main(**vars(parser.parse_args()))
