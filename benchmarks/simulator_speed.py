"""What the simulated NPU costs beside the CPU.

torchgraft exec -- benchmarks/simulator_speed.py
"""

import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

# Times the simulator's loading within the import, which is steadier than two imports compared.
LOADING = """
import time, torchgraft_sim
load, spent = torchgraft_sim.autoload, []
def timed():
    start = time.perf_counter(); load(); spent.append(time.perf_counter() - start)
torchgraft_sim.autoload = timed
start = time.perf_counter()
import torch
print(spent[0] / (time.perf_counter() - start - spent[0]))
"""


def ratio(op: Callable[..., object], size: tuple[int, ...], number: int) -> float:
    best = dict.fromkeys(("cpu", "npu"), float("inf"))
    for _ in range(15):
        for device in best:
            x = torch.randn(size, device=device)
            best[device] = min(best[device], timeit.timeit(partial(op, x, x), number=number))
    return best["npu"] / best["cpu"]


if __name__ == "__main__":
    print(f"torch {torch.__version__}")
    print(f"add of 4 elements: {ratio(torch.add, (4,), 20_000):.2f} of the CPU's time")
    print(f"add of 4 million: {ratio(torch.add, (2048, 2048), 10):.2f}")
    print(f"matmul of 512 by 512: {ratio(torch.mm, (512, 512), 10):.2f}")
    shares = [float(subprocess.check_output([sys.executable, "-c", LOADING])) for _ in range(5)]
    print(f"loading adds {median(shares):.1%} to `import torch`")
