"""Runs real files through torchgraft, one pytest process for each, and pytest-xdist.

python benchmarks/run_speed.py UPSTREAM PYTHON [--hardware | --outcomes]

It times 12 small files on the CPU. With --outcomes it compares the outcomes of 24 on the simulator.

With --hardware it times the 12 on the backend `npu`, and the simulator poses as two cards for every
runner. So torchgraft takes the path of hardware: it probes each card, and it forks a worker only
before the device has started.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

from timing import TORCHGRAFT, cost, spread
from torchgraft import Project

ROUNDS = 3
JOBS = 2
FLAGS = f"-c {os.devnull} --noconftest --assert=plain -p no:cacheprovider -p no:warnings -q"
# None of these starts another interpreter, which costs every runner the same.
SMALL = """nn/test_lazy_modules functorch/test_parsing test_module_tracker test_type_info test_native_functions
test_functional_optim test_subclass test_comparison_utils nn/test_module_hooks nn/test_pruning
nn/test_load_state_dict functorch/test_rearrange"""
MORE = """nn/test_dropout test_stateless nn/test_packed_sequence nn/test_parametrization
test_shape_ops test_complex test_autocast test_dlpack test_weak test_namedtuple_return_api
test_pytree test_numpy_interop"""


def on_path(folder: Path) -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.getenv("PYTHONPATH"))))}


def pytest_for_each(pytest: list[object], files: dict[Path, Path], cwd: Path) -> float:
    """Runs each file in a process of its own. `files` maps each to its JUnit report."""

    def run(file: Path) -> None:
        command = [*map(str, pytest), f"--junit-xml={files[file]}", str(file)]
        env = os.environ | on_path(file.parent)
        subprocess.run(command, cwd=cwd, env=env, capture_output=True, check=False)

    start = time.perf_counter()
    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(run, files))
    return time.perf_counter() - start


def outcomes_of(report: Path, path: str) -> dict[str, str]:
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        owner = case.attrib["classname"].rpartition(".")[2]
        names = [path, *([owner] if owner != Path(path).stem else []), case.attrib["name"]]
        marks = {child.tag: child.get("type") for child in case}
        skipped = "xfailed" if marks.get("skipped") == "pytest.xfail" else "skipped"
        kinds = {"failure": "failed", "error": "error", "skipped": skipped}
        found["::".join(names)] = next((kinds[tag] for tag in kinds if tag in marks), "passed")
    return found


def compare_outcomes(results: Path, reports: dict[str, Path]) -> None:
    got = {test["id"]: test["outcome"] for test in json.loads(results.read_text())["tests"]}
    wanted: dict[str, str] = {}
    for path, report in reports.items():
        wanted |= outcomes_of(report, path)
    differing = sorted(test for test in got | wanted if got.get(test) != wanted.get(test))
    for test in differing:
        print(f"{test}: {got.get(test)} here, {wanted.get(test)} under pytest")
    print(f"{len(reports)} files, {len(got)} tests, {len(differing)} outcomes differ")


def race(runners: dict[str, Callable[[], float]]) -> None:
    """Runs them in turn, so that a busy moment of the machine slows them all."""
    rounds = [[run() for run in runners.values()] for _ in range(ROUNDS)]
    times = dict(zip(runners, zip(*rounds, strict=True), strict=True))
    ours = median(times["torchgraft"])
    for name, seconds in times.items():
        print(f"{name}: {spread(seconds)}, {median(seconds) / ours:.2f} of torchgraft's time")


def main(upstream: Path, python: Path, compares: bool, as_hardware: bool) -> None:
    paths = [f"test/{name}.py" for name in (SMALL + " " + MORE * compares).split()]
    backend = "sim" if compares or as_hardware else "cpu"
    _, variables = Project().interpreter(python=python, backend=backend)
    os.environ.update(variables, OMP_NUM_THREADS="1", PYTHONHASHSEED="0")
    if as_hardware:
        backend, os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "npu", "0,1"
    with tempfile.TemporaryDirectory() as name:
        scratch, tests = Path(name), upstream / "test"
        reports = {path: scratch / f"{number}.xml" for number, path in enumerate(paths)}
        files = {upstream / path: report for path, report in reports.items()}
        ours = [*TORCHGRAFT, "run", "--tree", upstream, "--python", python, "--backend", backend]
        ours += ["-j", JOBS, "--out", scratch, *paths]
        pytest = [python, "-m", "pytest", *FLAGS.split(), "--rootdir", upstream]
        if compares:
            cost(ours)
            pytest_for_each(pytest, files, tests)
        else:
            install = ["pip", "install", "--quiet", "--no-deps", "--target", scratch / "xdist"]
            subprocess.run([python, "-m", *install, "pytest-xdist", "execnet"], check=True)
            xdist, with_xdist = [*pytest, "-n", JOBS, *files], on_path(scratch / "xdist")
            race(
                {
                    "torchgraft": lambda: cost(ours).seconds,
                    "pytest-xdist": lambda: cost(xdist, tests, **with_xdist).seconds,
                    "one pytest for each file": lambda: pytest_for_each(pytest, files, tests),
                }
            )
        compare_outcomes(scratch / "results.json", reports)


if __name__ == "__main__":
    flags = (flag in sys.argv for flag in ("--outcomes", "--hardware"))
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), *flags)
