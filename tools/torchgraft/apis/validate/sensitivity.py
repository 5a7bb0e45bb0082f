"""Checks that upstream's tests of an API would notice wrong values. Many only expect an error."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgraft.apis.suites.generate import look_up
from torchgraft.errors import TorchgraftError
from torchgraft.report.results import FAILURES
from torchgraft.run.trials import TrialRunner, selectors_of


def doubt_about(api: str, tests: Sequence[str], tree: Path, out: Path, runner: TrialRunner) -> str:
    """Says why these passing tests are not enough, or "". Only an API with an op's name is tried."""
    op = api.rpartition(".")[2].lower()
    name = f"torch.ops.aten.{op}"
    if name in look_up([name], runner.target, runner.profile)[1]:
        return ""
    if runner.profile.simulated:
        faulty = replace(runner, simulation=replace(runner.simulation, faults=(f"{op}=values",)))
        with contextlib.suppress(TorchgraftError):  # the op may have no kernel to spoil
            run = faulty.run(tree, out, [s for test in tests for s in selectors_of(test)])
            if any(test.outcome in FAILURES for test in run.tests):
                return ""
            return f"Upstream's tests pass even if {op} gives wrong values, so a suite is added."
    return f"It is not known whether upstream's tests notice wrong values of {op}, so a suite is added."
