"""Generates suites with no spec for a random sample of public APIs, and puts faults to them.

python benchmarks/api_suites.py PYTHON OUT [--seed N] [--count N] [--no-faults]
"""

import argparse
import json
import os
import random
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import TORCHGRAFT, answer
from torchgraft.apis.inspection import TARGET_CODE
from torchgraft.upstream.target import ask
from torchgraft.workspace.machine import cores

# By torch's own word, and by nothing that the generator knows.
_POPULATION = """
import inspect, json, torch

def takes_tensors(module, name, value):
    if isinstance(value, type):
        return issubclass(value, (torch.nn.Module, torch.nn.Parameter))
    if module is torch.func:
        return True
    packet = getattr(torch.ops.aten, getattr(value, "__name__", name), None)
    if hasattr(packet, "overloads") and not inspect.isfunction(value):
        schemas = (getattr(packet, each)._schema for each in packet.overloads())
        return any("Tensor" in str(a.type) for s in schemas for a in s.arguments if not a.is_out)
    annotations = getattr(value, "__annotations__", {}).items()
    return value in overridable or any("Tensor" in str(a) for n, a in annotations if n != "return")

overridable = torch.overrides.get_testing_overrides()
modules = (torch, torch.nn, torch.nn.functional, torch.linalg, torch.func)
print(json.dumps({"names": [
    f"{module.__name__}.{name}" for module in modules for name, value in sorted(vars(module).items())
    if name[0] != "_" and callable(value) and takes_tensors(module, name, value)
]}))
"""


def population(python: Path) -> list[str]:
    return list(ask(python, _POPULATION)["names"])


def _faults(python: str, suite: str) -> list[list[object]]:
    script = Path(__file__).with_name("api_faults.py")
    command = [*TORCHGRAFT, "exec", "--python", python, "--backend", "sim", "--", script, suite]
    env = os.environ | {"PYTHONPATH": str(TARGET_CODE)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    return list(json.loads(done.stdout.splitlines()[-1]))


def main(python: str, out: Path, seed: int, count: int, faults: bool) -> None:
    public = population(Path(python))
    names = random.Random(seed).sample(public, count)
    where = ("--python", python, "--backend", "sim")
    suites = answer("api", "generate", *names, "--out", out, "--specs", out / "specs", *where)[
        "apis"
    ]
    results = answer("run", "--tree", out, *where)["tests"]
    good = []
    for suite in suites:
        own = [
            t
            for t in results
            if suite["path"] and t["id"].split("::")[0] == Path(suite["path"]).name
        ]
        bad = [test for test in own if test["outcome"] != "passed"]
        if own and not bad and any(test["used_device"] for test in own):
            good.append(suite)
        else:
            said = f"FAILS {bad[0]['id']}: {bad[0].get('message')}" if bad else suite["reason"]
            print(f"{suite['api']}: {said.splitlines()[0][:220] if said else 'NO DEVICE'}")
    print(f"{len(good)} of {count}, from {len(public)}, have a suite that passes on the device")
    print("inputs:", dict(Counter(suite["inputs"] for suite in good)))
    if faults:
        with ThreadPoolExecutor(cores()) as pool:
            tried = list(pool.map(lambda suite: _faults(python, suite["path"]), good))
        for suite, each in zip(good, tried, strict=True):
            if missed := [f"{op}={kind}" for op, kind, caught, _ in each if not caught]:
                print(f"{suite['api']} misses {' '.join(missed)}")
        for phases in (("call",), ("backward",), ("call", "backward")):
            caught = [bool(row[2]) for each in tried for row in each if row[3] in phases]
            share = sum(caught) / len(caught)
            print(
                f"{' and '.join(phases)}: {sum(caught)} of {len(caught)} faults that fired are caught: {share:.1%}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--no-faults", dest="faults", action="store_false")
    main(**vars(parser.parse_args()))
