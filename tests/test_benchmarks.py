import subprocess
import sys
from pathlib import Path

from mistakes import PLAIN
from reference_page import commands
from support import ROOT
from verbs import SIZES, calls

BENCHMARKS = ROOT / "benchmarks"


def test_the_benchmarks_still_find_what_they_import():
    # They take too long for CI, and would break unseen. Those that import torch run in the target.
    scripts = sorted(BENCHMARKS.glob("*.py"))
    names = [each.stem for each in scripts if "\nimport torch\n" not in each.read_text()]
    assert "adapt_sample" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=BENCHMARKS, check=True)


def test_every_verb_is_timed_and_is_given_a_mistake():
    verbs = {name for name, _ in commands()}
    timed = calls(SIZES["small"], Path("old"), Path("new"), Path("python"))
    assert {call.verb for call in timed} == verbs
    assert [verb for verb in verbs if f"\n{verb} " not in PLAIN] == []
