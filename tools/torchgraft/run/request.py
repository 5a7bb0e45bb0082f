"""What a run is asked to do."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from torchgraft.backends.profile import Profile
from torchgraft.report.recipe import NARROWING_OPTIONS, Recipe
from torchgraft.report.results import Run
from torchgraft.report.shards import results_name
from torchgraft.run.options import RunOptions
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.target import Target
from torchgraft.workspace.config import DEFAULT_TIMEOUT


def _absolute(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_absolute, value))
    return value.absolute() if isinstance(value, Path) else value


@dataclass(frozen=True, kw_only=True)
class RunRequest(RunOptions):
    """The options of a run, with what the workspace and the interpreter add to them."""

    tree: Path = field()  # here they have no default
    out: Path = field()
    timeout: float = DEFAULT_TIMEOUT
    target: Target
    profile: Profile
    default_selectors: tuple[str, ...] = ()  # for a new run that is given none
    command: tuple[str, ...] = ()  # how a report says to run one test again
    warnings: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()  # the names of an API; each result says where it called that
    always_replaces: bool = False  # its results take the place even of a larger run's
    backends: tuple[str, ...] = ()  # the names that expectations may use
    profile_file: Path | None = None  # where the profile is from, unless it is built in
    records_ops: bool = True
    keeps_account: bool = True  # which costs a reading of each file's source
    commit: str = ""  # of the tests
    doubts: tuple[str, ...] = ()  # why a pass of these tests is no pass of those they stand for
    confinement: Confinement | None = None  # for tests that are not the user's own

    @property
    def narrowing_flags(self) -> tuple[str, ...]:
        return (
            *(word for each in NARROWING_OPTIONS for word in each.words(getattr(self, each.name))),
            *(("--seed", str(self.seed)) if self.sample else ()),
            *(word for op in self.ops for word in ("--ops", op)),
        )

    @property
    def is_a_check(self) -> bool:
        """Whether it tries again what an earlier run pointed at, and so stands for no night."""
        return bool(self.last_failed or self.ops or self.recheck)

    @property
    def is_filtered(self) -> bool:
        """Whether a file may hold more tests than those that its selectors give."""
        return any(getattr(self, each.name) for each in NARROWING_OPTIONS)

    def is_a_night(self, run: Run) -> bool:
        """Whether the history keeps the run that was made for this request."""
        if self.is_a_check or self.shard or self.sample or run.incomplete:
            return False
        # Of the parts of a stored run, only those that are made in the same way each time.
        return run.stored == self.results or self.device_only or bool(self.hw_classification)

    @property
    def results(self) -> Path:
        return self.out / results_name(self.shard)

    def recipe(self) -> Recipe:
        values = {each.name: _absolute(getattr(self, each.name)) for each in fields(Recipe)}
        return replace(
            Recipe(**values),
            release=self.release or "",
            python=str(self.target.python),
            backend=str(self.profile_file or self.profile.name),
        )
