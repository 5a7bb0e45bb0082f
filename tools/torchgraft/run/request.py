"""What a run is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.backends.profile import Profile
from torchgraft.report.recipe import Recipe
from torchgraft.report.results import DEVICE_ONLY, Run
from torchgraft.report.shards import results_name
from torchgraft.simulator.launch import Simulation
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.target import Target
from torchgraft.workspace.config import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class RunRequest:
    tree: Path
    target: Target
    profile: Profile
    out: Path  # the folder for results
    selectors: tuple[str, ...] = ()
    default_selectors: tuple[str, ...] = ()  # for a new run that is given none
    keyword: str = ""
    expectations: tuple[Path, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    memory_gb: float | None = None
    jobs: int | None = None
    retries: int = 0
    resume: bool = False
    last_failed: bool = False
    shard: str = ""
    durations: Path | None = None
    executor: str = "local"
    simulation: Simulation = field(default_factory=Simulation)
    release: str = ""
    command: tuple[str, ...] = ()  # how a report says to run one test again
    warnings: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()  # APIs, of which each result says whether it called one
    always_replaces: bool = False  # its results take the place even of a larger run's
    backends: tuple[str, ...] = ()  # the names that expectations may use
    profile_file: Path | None = None  # where the profile is from, unless it is built in
    records_ops: bool = True
    limits: tuple[Path, ...] = ()
    no_fallback: bool = False  # a test fails if one of its ops falls back to the CPU
    device_only: bool = False
    ops: tuple[str, ...] = ()  # only tests that reached one of them
    recheck: bool = False
    hw_classification: tuple[str, ...] = ()
    commit: str = ""  # of the tests
    sample: float | None = None  # the seconds that the tests of one file may take
    seed: int = 0  # of the sample
    doubts: tuple[str, ...] = ()  # why a pass of these tests is no pass of those they stand for
    confinement: Confinement | None = None  # for tests that are not the user's own

    @property
    def narrowing_flags(self) -> tuple[str, ...]:
        valued = {"--ops": self.ops, "--hw-classification": self.hw_classification}
        plain = {DEVICE_ONLY: self.device_only, "--recheck": self.recheck}
        return (
            *(("-k", self.keyword) if self.keyword else ()),
            *(word for flag, values in valued.items() for each in values for word in (flag, each)),
            *(flag for flag, is_given in plain.items() if is_given),
            *(("--sample", f"{self.sample:g}", "--seed", str(self.seed)) if self.sample else ()),
        )

    @property
    def is_a_check(self) -> bool:
        """It tries again what an earlier run pointed at, and stands for no night."""
        return bool(self.last_failed or self.ops or self.recheck)

    @property
    def is_filtered(self) -> bool:
        """A file may hold more tests than those that its selectors give."""
        return any(
            (self.keyword, self.hw_classification, self.device_only, self.recheck, self.sample)
        )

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
        return Recipe(
            tree=self.tree.absolute(),
            python=self.target.python,
            backend=str(self.profile_file or self.profile.name),
            release=self.release,
            selectors=self.selectors,
            keyword=self.keyword,
            expectations=tuple(path.absolute() for path in self.expectations),
            timeout=self.timeout,
            memory_gb=self.memory_gb,
            jobs=self.jobs,
            retries=self.retries,
            shard=self.shard,
            durations=self.durations.absolute() if self.durations else None,
            executor=self.executor,
            devices=self.simulation.devices,
            chip=self.simulation.chip,
            faults=self.simulation.faults,
            limits=tuple(path.absolute() for path in self.limits),
            no_fallback=self.no_fallback,
            device_only=self.device_only,
            recheck=self.recheck,
            hw_classification=self.hw_classification,
            sample=self.sample,
            seed=self.seed,
        )
