"""Runs benchmarks one after the other, each beside its peers.

python benchmarks/all.py [--patches DIR] [--all | NAME...]

With no argument it runs the quick set, which ends within ten minutes. --all takes some hours.
A NAME picks the benchmarks that contain it. DIR holds a real set of patches for 2.7.1.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import TORCHGRAFT
from torchgraft import Project

HERE = Path(__file__).absolute().parent
# SIM runs the script under the simulator. The other capitals are filled in.
QUICK = (
    "start_speed",
    "adapt_speed NEW",
    "adapt_size NEW 2.8.0",
    "patch_set OLD NEW PATCHES",
    "run_speed NEW PYTHON --hardware",
    "mistakes NEW PYTHON",
)
SLOW = (
    "verbs OLD NEW PATCHES PYTHON --size small",
    "adapt_growth",
    "patch_growth",
    "twin_histories",
    "adapt_speed NEW --tenfold",
    "verbs OLD NEW PATCHES PYTHON --size large",
    "review_speed OLD PATCHES",
    "migrate_set OLD PATCHES NEW PYTHON",
    "migrate_set OLD PATCHES --prove OLD_PYTHON",
    "run_speed NEW PYTHON",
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
    "triage_script PYTHON SCRATCH",
    "three_nights OLD OLD_PYTHON NEW PYTHON SCRATCH",
    "ops_selection NEW PYTHON SCRATCH",
    "limits_proof PYTHON SCRATCH",
    "matrix_costs NEW PYTHON SCRATCH",
    "limits_costs NEW PYTHON SCRATCH",
    "limits_faults NEW PYTHON SCRATCH --seed 3",
    "review_recall NEW PYTHON 2.8.0 8",
    "adapt_sample NEW PYTHON --release 2.8.0 --seed 1230",
    "opinfo_parity SIM",
    "adapt_soundness NEW 2.8.0 --move --python PYTHON",
    "vendor_collection OLD PATCHES OLD_PYTHON 120",
    "whole_suite NEW PYTHON SCRATCH --release 2.8.0",
)


def _inputs(words: set[str], patches: Path | None) -> dict[str, Path]:
    """Fetches the releases that the words ask for."""
    project, inputs = Project(HERE), {}
    for release, folder, python in (("2.7.1", "OLD", "OLD_PYTHON"), ("2.8.0", "NEW", "PYTHON")):
        if {folder, python} & words:
            fetched = project.fetch(release)
            inputs |= {folder: fetched.folder, python: fetched.target.python}
            if patches:
                # This copies the files of torch that the patches change into the upstream folder.
                with tempfile.TemporaryDirectory() as out:
                    project.apply(release=release, patches=patches, out=out)
    return inputs | ({"PATCHES": patches.absolute()} if patches else {})


def _chosen(names: list[str], everything: bool, patches: Path | None) -> list[str]:
    lines = QUICK + SLOW if names or everything else QUICK
    if unknown := [name for name in names if not any(name in line for line in lines)]:
        sys.exit(f"There is no benchmark {unknown[0]}. They are:\n" + "\n".join(lines))
    chosen = []
    for line in (each for each in lines if not names or any(name in each for name in names)):
        if "PATCHES" in line and not patches:
            print(f"Left out, as it needs --patches: {line}")
        else:
            chosen.append(line)
    return chosen


def main(names: list[str], everything: bool, patches: Path | None) -> int:
    lines, failed = _chosen(names, everything, patches), []
    inputs = _inputs(set(" ".join(lines).replace("SIM", "PYTHON").split()), patches)
    for line in lines:
        print(f"\n== {line}", flush=True)
        name, *words = line.split()
        runner = [sys.executable]
        if "SIM" in words:
            runner = [*TORCHGRAFT, "exec", "--backend", "sim", "--python", inputs["PYTHON"], "--"]
        with tempfile.TemporaryDirectory() as scratch:
            arguments = [{**inputs, "SCRATCH": scratch}.get(w, w) for w in words if w != "SIM"]
            if subprocess.call([*runner, HERE / f"{name}.py", *arguments]):
                failed.append(line)
    print(f"\nEnded with a complaint: {', '.join(failed)}" if failed else "\nAll ended well.")
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--all", dest="everything", action="store_true")
    parser.add_argument("--patches", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
