"""What `torchgraft --help` takes beyond starting Python.

python benchmarks/start_speed.py
"""

import compileall
import sys
from pathlib import Path
from statistics import median

import torchgraft
from timing import TORCHGRAFT, cost

if __name__ == "__main__":
    compileall.compile_dir(Path(torchgraft.__file__).parent, quiet=1)  # as pip does
    commands = ([sys.executable, "-c", "pass"], [*TORCHGRAFT, "--help"])
    rounds = [[cost(command).seconds for command in commands] for _ in range(21)]
    bare, helped = map(median, zip(*rounds, strict=True))
    print(f"--help: {helped - bare:.3f} s more than Python's {bare:.3f} s")
