"""Writes upstream's disabled-tests JSON, which `DISABLED_TESTS_FILE` names."""

from typing import Any

from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, Outcome, Run


def disabled_tests(run: Run) -> dict[str, Any]:
    """Returns the tests that failed, or that an expectation skips.

    The format cannot name a whole file.
    """
    entries: dict[str, Any] = {}
    for test in run.tests:
        names = test.test_id.names
        own_failure = test.outcome in FAILURES and not test.simulator_limit
        if len(names) == 2 and (own_failure or (test.expected and test.outcome != Outcome.XPASSED)):
            reason = test.expected or first_line(test.message)
            entries[f"{names[1]} (__main__.{names[0]})"] = (reason, [])
    return dict(sorted(entries.items()))
