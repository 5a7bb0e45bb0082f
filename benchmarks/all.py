"""Runs every benchmark, one after the other, each beside its peers. It takes some hours.

python benchmarks/all.py [--patches DIR] [NAME...]

DIR holds a real set of patches for 2.7.1. A NAME picks the benchmarks that contain it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import TORCHGRAFT
from torchgraft.upstream.fetch import fetch_release
from torchgraft.upstream.torch_files import named_torch_files, supply_torch_files
from torchgraft.workspace.layout import Workspace

HERE = Path(__file__).absolute().parent
# The quick ones first. SIM runs the script under the simulator. The other capitals are filled in.
BENCHMARKS = (
    "start_speed",
    "adapt_growth",
    "patch_growth",
    "twin_histories",
    "adapt_speed NEW",
    "patch_set OLD NEW PATCHES",
    "review_speed OLD PATCHES",
    "run_speed NEW PYTHON",
    "run_speed NEW PYTHON --hardware",
    "history_scale",
    "shortcut_histories PYTHON",
    "simulator_speed SIM",
    "run_scale PYTHON",
    "adapt_soundness OLD 2.7.1 --move",
    "run_speed NEW PYTHON --outcomes",
    "api_suites PYTHON SCRATCH --seed 3",
    "api_find NEW PYTHON",
    "triage_costs NEW PYTHON SCRATCH",
    "triage_faults NEW PYTHON SCRATCH --seed 1230",
    "three_nights OLD OLD_PYTHON NEW PYTHON SCRATCH",
    "ops_selection NEW PYTHON SCRATCH",
    "limits_proof PYTHON SCRATCH",
    "limits_costs NEW PYTHON SCRATCH",
    "limits_faults NEW PYTHON SCRATCH --seed 3",
    "review_recall NEW PYTHON 2.8.0 8",
    "adapt_sample NEW PYTHON --release 2.8.0 --seed 1230",
    "opinfo_parity SIM",
    "adapt_soundness NEW 2.8.0 --move --python PYTHON",
    "vendor_collection OLD PATCHES OLD_PYTHON 120",
    "whole_suite NEW PYTHON SCRATCH --release 2.8.0",
)


def _inputs(patches: Path | None) -> dict[str, Path]:
    old, new = (Workspace.require(HERE).release(name) for name in ("2.7.1", "2.8.0"))
    inputs = {"OLD": old.upstream, "NEW": new.upstream}
    for release, name in ((old, "OLD_PYTHON"), (new, "PYTHON")):
        inputs[name] = fetch_release(release).target.python
        supply_torch_files(release, also=list(named_torch_files(patches)) if patches else ())
    return inputs | ({"PATCHES": patches.absolute()} if patches else {})


def main(names: list[str], patches: Path | None) -> int:
    inputs, failed = _inputs(patches), []
    for line in (each for each in BENCHMARKS if not names or any(n in each for n in names)):
        print(f"\n== {line}", flush=True)
        name, *words = line.split()
        if "PATCHES" in words and not patches:
            print("left out: it needs --patches")
            continue
        simulated = [*TORCHGRAFT, "exec", "--backend", "sim", "--python", inputs["PYTHON"], "--"]
        with tempfile.TemporaryDirectory() as scratch:
            arguments = [{**inputs, "SCRATCH": scratch}.get(w, w) for w in words if w != "SIM"]
            runner = simulated if "SIM" in words else [sys.executable]
            if subprocess.call([*runner, HERE / f"{name}.py", *arguments]):
                failed.append(line)
    print(f"\nEnded with a complaint: {', '.join(failed)}" if failed else "\nAll ended well.")
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--patches", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
