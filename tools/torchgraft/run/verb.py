"""`run`: runs tests, and gives each one a true outcome."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.account import Account
from torchgraft.report.history.judging import with_night
from torchgraft.report.results import Run
from torchgraft.run.expectation_files import add_expectations
from torchgraft.run.options import RunOptions
from torchgraft.run.preparing import run_request
from torchgraft.run.repeating import repeated_request, resumed_request
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.workspace.context import Context
from torchgraft.workspace.records import plain


@dataclass(frozen=True)
class FinishedRun(Run):
    """What `run` found. `tests` has each test's result, and `stored` is their file."""

    # It was a part of the stored run, which keeps its own file.
    is_rerun: bool = field(default=False, kw_only=True)
    # With `update_expectations`: the file, and how many failures were added to it.
    recorded_in: Path | None = field(default=None, kw_only=True)
    recorded: int = field(default=0, kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether all is well. Failures that were just recorded as expected are no problem."""
        return self.is_trustworthy if self.recorded_in else super().ok

    @property
    def account(self) -> dict[str, int]:
        """How many tests are in each part of the account. Every selected test is in exactly one."""
        return Account(self).parts()

    def as_json(self) -> dict[str, Any]:
        return {
            **Account(self).as_json(),
            "results": self.stored,
            "night": plain(self.night),
            **super().as_json(),
            "ok": super().ok,
        }


def _expectations_to_update(options: RunOptions, context: Context) -> Path:
    """Returns the first TOML file that was named, or else the release's own."""
    for path in options.expectations:
        if path.suffix.lower() == ".toml":
            return path
    if options.tree or options.repeat or not context.workspace:
        raise TorchgraftError("Name the file to update: --expectations FILE.toml")
    return context.release(options.release).expectations


def _request(options: RunOptions, context: Context) -> RunRequest:
    if options.seed and not (options.sample or options.repeat):
        raise TorchgraftError("--seed is for a sample. Add --sample SECONDS.")
    if options.without and not options.repeat:
        raise TorchgraftError("--without drops a flag of a stored run. Add --repeat RESULTS.")
    if options.repeat and (options.tree or options.release):
        raise TorchgraftError("--repeat runs the same tree, so it takes no --tree or --release.")
    if options.repeat:
        request = repeated_request(options.repeat, options)
    else:
        workspace = context.workspace if options.tree else context.required_workspace("--tree")
        request = run_request(workspace, options)
    return resumed_request(request) if options.resume else request


def run(options: RunOptions, context: Context) -> FinishedRun:
    record = _expectations_to_update(options, context) if options.update_expectations else None
    with context.listener.working("preparing the interpreter"):
        request = _request(options, context)
    if record and not record.exists():
        read = tuple(path for path in request.expectations if path != record)
        request = replace(request, expectations=read)
    context.listener.warn(request.warnings)
    with context.listener.testing() as progress:
        made = run_tests(request, progress)
    if request.is_a_night(made):
        made = with_night(made, request.out, add=True)
    return FinishedRun(
        **vars(made),
        is_rerun=made.stored != request.results,
        recorded_in=record,
        recorded=add_expectations(record, made.tests, request.profile.name) if record else 0,
    )
