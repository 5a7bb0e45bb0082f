"""Groups failures by their cause."""

import re
import shlex
from dataclasses import dataclass

from torchgraft.report.results import FAILURES, Result, Run
from torchgraft.report.sameness import distinct

# What differs between two failures of one cause: addresses, temporary files and figures.
_PARTICULARS = re.compile(r"0x[0-9a-f]+|/tmp/\S+|(?<![\w.])-?\d+(?:\.\d+)?(?:e[+-]?\d+)?")


@dataclass(frozen=True)
class Cause:
    category: str
    summary: str
    simulator_limit: bool
    tests: list[Result]
    command: str


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]


def without_particulars(message: str) -> str:
    return _PARTICULARS.sub("N", message)


def command_for(run: Run, test_id: str) -> str:
    return shlex.join([*(run.setting.command or ("torchgraft", "run")), test_id])


def causes(run: Run) -> list[Cause]:
    """Groups failures by message, the commonest first and the simulator's limits last.

    Failures for which triage has blamed the device are left out.
    """
    explained = run.triage.explained if run.triage else set()
    groups: dict[tuple[bool, str, str], list[Result]] = {}
    failures = (test for test in run.tests if test.outcome in FAILURES)
    for test in distinct(failures, run.setting.device_type).values():
        if test.id not in explained:
            kind = without_particulars(first_line(test.message))
            groups.setdefault((test.simulator_limit, test.category, kind), []).append(test)
    found = [
        Cause(
            category=category or "OTHER",
            summary=first_line(tests[0].message) or tests[0].outcome,
            simulator_limit=limit,
            tests=tests,
            command=command_for(run, tests[0].id),
        )
        for (limit, category, _), tests in groups.items()
    ]
    return sorted(found, key=lambda cause: (cause.simulator_limit, -len(cause.tests)))
