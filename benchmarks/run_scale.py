"""Runs 30,000 and 300,000 trivial tests with expectations, and searches the larger run's page.

python benchmarks/run_scale.py PYTHON        (needs Chromium, ChromeDriver and selenium)
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from selenium import webdriver

from timing import TORCHGRAFT, cost

PER_FILE = 3000
SUITE = f"""
class TestMany:
    pass

def make(n):
    def test(self):
        if n < 360:
            raise RuntimeError(f"op {{n}} is not implemented for DT_DOUBLE")
    return test

for n in range({PER_FILE}):
    setattr(TestMany, f"test_reference_numerics_op{{n}}_npu_float64", make(n))
"""
SEARCH = """
const box = document.getElementById("search"), start = performance.now();
box.value = arguments[0];
box.dispatchEvent(new Event("input"));
document.body.offsetHeight;
return performance.now() - start;
"""


def run(python: str, folder: Path, files: int) -> tuple[float, float]:
    """Seconds, and the controller's peak in MB."""
    (folder / "test").mkdir(parents=True)
    entries = []
    for number in range(files):
        (folder / f"test/test_{number}.py").write_text(SUITE)
        names = (
            f"test/test_{number}.py::TestMany::test_reference_numerics_op{n}_npu_float64"
            for n in range(320)
        )
        entries += [f'[[expect]]\ntests = ["{name}"]\nreason = "no float64"\n' for name in names]
    (folder / "known.toml").write_text("\n".join(entries))
    flags = [
        "--tree",
        ".",
        "--out",
        ".",
        "--backend",
        "cpu",
        "--expectations",
        "known.toml",
        "--format",
        "json",
    ]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [*TORCHGRAFT, "run", "--python", python, *flags], cwd=folder, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
        peak = int(status[0]) if status else peak
        time.sleep(0.05)
    return time.perf_counter() - start, peak / 1024


def search(page: Path) -> None:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in [
        "--headless",
        "--disable-background-networking",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(flag)
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        start = time.perf_counter()
        browser.get(page.as_uri())
        loaded = time.perf_counter() - start
        slowest = max(
            browser.execute_script(SEARCH, text)
            for text in ("t", "op12", "test_7 DT_DOUBLE", "none", "")
        )
    print(
        f"page: {page.stat().st_size / 2**20:.0f} MB, open in {loaded:.1f} s, slowest search {slowest:.0f} ms"
    )


def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        (seconds, _), (more_seconds, peak) = run(python, small, 10), run(python, large, 100)
        print(
            f"300,000 results: {more_seconds:.0f} s, {more_seconds / seconds:.1f} times a tenth; {peak:.0f} MB"
        )
        report = cost([*TORCHGRAFT, "report", large, "--out", large / "report.html"])
        print(f"report: {report.seconds:.1f} s, {report.megabytes:.0f} MB")
        search(large / "report.html")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
