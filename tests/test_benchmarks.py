import subprocess
import sys

from support import ROOT

BENCHMARKS = ROOT / "benchmarks"


def test_the_benchmarks_still_find_what_they_import():
    # They take too long for CI, and would break unseen. Those that import torch run in the target.
    scripts = sorted(BENCHMARKS.glob("*.py"))
    names = [each.stem for each in scripts if "\nimport torch\n" not in each.read_text()]
    assert "adapt_sample" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=BENCHMARKS, check=True)
