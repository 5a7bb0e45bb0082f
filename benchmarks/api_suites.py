"""Generates suites with no spec for a random sample of public APIs, and puts faults to them.

python benchmarks/api_suites.py PYTHON OUT [--seed N] [--count N] [--faults [call] [backward]]
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

from timing import TORCHGRAFT, answer
from torchgraft.upstream.target import TARGET_CODE, ask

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


def put_faults(python: str, phase: str, suites: list[str]) -> None:
    script = Path(__file__).with_name("api_faults.py")
    command = [*TORCHGRAFT, "exec", "--python", python, "--backend", "sim", "--", script, phase]
    env, caught = os.environ | {"PYTHONPATH": str(TARGET_CODE)}, []
    with subprocess.Popen([*command, *suites], env=env, stdout=subprocess.PIPE) as process:
        for row in map(json.loads, process.stdout or ()):
            caught += row["caught"].values()
            missed = [fault for fault, is_caught in row["caught"].items() if not is_caught]
            print(
                f"{row['suite']}: {len(row['caught'])} fire; missed: {' '.join(missed) or 'none'}",
                flush=True,
            )
    if process.returncode:
        sys.exit("the trials of faults broke off")
    print(
        f"{phase}: {sum(caught)} of the {len(caught)} faults that fire are caught: {sum(caught) / len(caught):.1%}"
    )


def main(python: str, out: Path, seed: int, count: int, faults: list[str]) -> None:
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
    numeric = [suite["path"] for suite in good if "def placed(" in Path(suite["path"]).read_text()]
    print(f"{len(numeric)} of them compare numbers with the CPU's, and get faults")
    for phase in faults:
        put_faults(python, phase, numeric)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--faults", nargs="*", choices=("call", "backward"), default=["call"])
    main(**vars(parser.parse_args()))
