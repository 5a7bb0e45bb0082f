"""What it costs to run a training job under triage. Times are those of the CPU, over all processes.

python benchmarks/triage_script.py PYTHON OUT [MODEL...]

A MODEL is resnet, lstm, or a folder with a GPT-2, for which PYTHON needs transformers.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from timing import TORCHGRAFT

JOB = Path(__file__).with_name("training_job.py")
STEPS, MORE_STEPS = 100, 400
SLOWDOWN, GROWTH = 2.0, 1.05


def measured(*arguments: object) -> tuple[float, float]:
    """Returns the command's seconds, and the most megabytes that one of its processes held."""
    # With more threads, the time in which they wait for each other would count.
    env, start, peak = os.environ | {"OMP_NUM_THREADS": "1"}, sum(os.times()[2:4]), 0
    process = psutil.Popen([*TORCHGRAFT, *map(str, arguments)], env=env, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, *(each.memory_info().rss for each in family))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{arguments} ended with status {process.returncode}")
    return sum(os.times()[2:4]) - start, peak / 1e6


def meets_targets(python: str, out: Path, model: str) -> bool:
    def triaged(steps: int) -> tuple[float, float]:
        return measured("triage", JOB, "--python", python, "--out", out, "--", model, steps)

    triaged(1)  # builds what is built once
    plain, plain_memory = measured("exec", "--python", python, "--", JOB, model, STEPS)
    seconds, memory = triaged(STEPS)
    script = json.loads((out / "triage.json").read_text())["script"]
    later_memory = triaged(MORE_STEPS)[1]
    print(f"{model}: {script['compared']:,} of {script['calls']:,} calls compared in {STEPS} steps")
    print(f"  {seconds:.1f} s against {plain:.1f} s, {seconds / plain:.2f} x, target {SLOWDOWN:g}")
    print(
        f"  {memory:.0f} MB against {plain_memory:.0f} MB, and {later_memory:.0f} MB in "
        f"{MORE_STEPS} steps, {later_memory / memory:.2f} x, target {GROWTH}"
    )
    return seconds <= SLOWDOWN * plain and later_memory <= GROWTH * memory


def main(python: str, out: Path, models: list[str]) -> int:
    met = [meets_targets(python, out, model) for model in models or ("resnet", "lstm")]
    return 0 if all(met) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="*")
    sys.exit(main(**vars(parser.parse_args())))
