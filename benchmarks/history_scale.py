"""Keeps many large nights in a history, and judges the last one.

python benchmarks/history_scale.py [NIGHTS] [TESTS]
"""

import random
import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from torchgraft.report.history.judging import with_night
from torchgraft.report.history.store import open_history
from torchgraft.report.results import Outcome, Result, Run, Setting, read_results
from torchgraft.report.results_folder import HISTORY_NAME
from torchgraft.report.storing import write_results

OUTCOMES = (Outcome.PASSED, Outcome.SKIPPED, Outcome.FAILED)


def drawn(number: int, chance: random.Random) -> Result:
    (outcome,) = chance.choices(OUTCOMES, (75, 20, 5))
    test = f"test/area/test_{number % 1000}.py::TestCommonPRIVATEUSE1::test_op_{number}_npu_float32"
    message = f"RuntimeError: op_{number % 97} is wrong" if outcome == Outcome.FAILED else ""
    return Result(test, outcome, 0.01, used_device=number % 3 > 0, message=message)


def main(nights: int = 100, count: int = 300_000) -> None:
    chance = random.Random(1)
    tests = [drawn(number, chance) for number in range(count)]
    sources = {f"test/area/test_{number}.py": f"{number:016}" for number in range(1000)}
    with tempfile.TemporaryDirectory() as name:
        folder, run = Path(name), Run(Setting("npu", False), tests, sources=sources)
        for night in range(nights):
            with open_history(folder) as history:
                history.add(run)
            for number in chance.sample(range(count), count // 100):
                tests[number] = drawn(number, chance)
            began = (datetime.now(UTC) + timedelta(days=night + 1)).isoformat()
            run = replace(run, setting=replace(run.setting, began=began))
        write_results(folder / "results.json", run)
        start = time.process_time()
        run = read_results(folder / "results.json")
        loaded = time.process_time()
        judged = with_night(run, folder, add=True).night
        ratio = (time.process_time() - loaded) / (loaded - start)
        assert judged and judged.new_failures
        print(
            f"{nights} nights of {count:,}: {(folder / HISTORY_NAME).stat().st_size / 1e6:.0f} MB"
        )
        print(f"keeping and judging a night: {ratio:.2f} times the loading of its results")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
