from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.listener import Listener
from torchgraft.report.history.judging import with_night
from torchgraft.report.results import Run
from torchgraft.run.earlier_runs import stopped_setting
from torchgraft.run.expectation_files import add_expectations
from torchgraft.run.repeating import recipe_request, stored_recipe
from torchgraft.run.request import RunRequest
from torchgraft.run.runner import run_tests
from torchgraft.simulator.launch import Simulation
from torchgraft.workspace.layout import Workspace


@dataclass(frozen=True)
class FinishedRun(Run):
    """`tests` has each test's result, and `stored` is the file that they went to."""

    # It was a part of the stored run, which keeps its own file.
    is_rerun: bool = field(default=False, kw_only=True)
    # With `update_expectations`: the file, and how many failures were added to it.
    recorded_in: Path | None = field(default=None, kw_only=True)
    recorded: int = field(default=0, kw_only=True)

    @property
    def ok(self) -> bool:
        """Failures that were just recorded as expected are no problem."""
        return self.is_trustworthy if self.recorded_in else super().ok

    def as_json(self) -> dict[str, Any]:
        night = self.night.as_json() if self.night else None
        return {"results": self.stored, "night": night, **super().as_json(), "ok": super().ok}


def given_values(**values: Any) -> dict[str, Any]:
    """Only those that were given, so that the others keep their defaults."""
    return {name: value for name, value in values.items() if value}


def limit_flags(limits: Sequence[Path], no_fallback: bool) -> list[str]:
    """For the command with which a report says to run one test again."""
    flags = [word for path in limits for word in ("--limits", str(path.absolute()))]
    return [*flags, "--no-fallback"] if no_fallback else flags


def repeated_request(results: Path, **changes: Any) -> RunRequest:
    """That of a stored run, with any of its recipe's fields changed. It keeps its results folder."""
    request = recipe_request(replace(stored_recipe(results), **given_values(**changes)))
    return replace(request, out=results if results.is_dir() else results.parent)


def with_stopped_flags(request: RunRequest, given: Collection[str]) -> RunRequest:
    """For `--resume`: what the stopped run was told still holds, unless it is `given` anew."""
    setting = stopped_setting(request) if request.resume else None
    if not (setting and (recipe := setting.recipe)):
        return request
    names = ("timeout", "memory_gb", "retries", "limits", "no_fallback", "durations")
    kept = given_values(**{name: getattr(recipe, name) for name in names if name not in given})
    asked = given_values(**vars(request.simulation)) if request.profile.simulated else None
    stopped = Simulation(recipe.devices, recipe.chip, recipe.faults)
    return replace(
        request,
        **kept,
        expectations=tuple(
            dict.fromkeys(p.absolute() for p in (*recipe.expectations, *request.expectations))
        ),
        simulation=request.simulation if asked is None else replace(stopped, **asked),
        command=setting.command or request.command,
    )


def expectations_to_update(
    given: Sequence[Path], workspace: Workspace | None, release: str | None
) -> Path:
    """The first TOML file that was named, or else the release's own."""
    for path in given:
        if path.suffix.lower() == ".toml":
            return path
    if not workspace:
        raise TorchgraftError("Name the file to update: --expectations FILE.toml")
    return workspace.release(release).expectations


def finish_run(request: RunRequest, record: Path | None, listener: Listener) -> FinishedRun:
    """Runs the tests, and adds their failures to the expectations in `record`."""
    if record and not record.exists():
        read = tuple(path for path in request.expectations if path != record)
        request = replace(request, expectations=read)
    listener.warn(request.warnings)
    with listener.testing() as progress:
        run = run_tests(request, progress)
    if request.is_a_night(run):
        run = with_night(run, request.out, add=True)
    return FinishedRun(
        **vars(run),
        is_rerun=run.stored != request.results,
        recorded_in=record,
        recorded=add_expectations(record, run.tests, request.profile.name) if record else 0,
    )
