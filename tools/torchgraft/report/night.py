"""What the history says of one run."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class KeptRun:
    """One row of the history."""

    number: int
    time: str  # UTC, in ISO 8601
    backend: str
    chip: str
    selection: tuple[str, ...]
    release: str
    commit: str
    torch: str
    torch_commit: str
    vendor: str
    faults: tuple[str, ...]
    limits: tuple[str, ...]
    counts: dict[str, int]
    fingerprint: dict[str, str] = field(default_factory=dict)
    simulated: bool = False
    # `passed` and `tests`, of those that upstream runs on CUDA. Runs of older releases have none.
    share: dict[str, int] = field(default_factory=dict)

    @property
    def failures(self) -> int:
        return sum(self.counts[each] for each in ("failed", "error", "crashed", "timeout"))

    @property
    def passes(self) -> str:
        if self.share.get("tests"):
            return f"{self.share.get('passed', 0):,} of {self.share['tests']:,} CUDA tests pass"
        return f"{self.counts['passed']:,} passed"

    @property
    def label(self) -> str:
        commit = f", commit {self.commit[:10]}" if self.commit else ""
        return f"run {self.number} of {self.time[:10]}{commit}"


@dataclass(frozen=True)
class ChangedTests:
    """Tests that began or ceased to fail for one cause."""

    cause: str  # from triage, or else the tests' message
    op: str | None
    tests: list[str]
    # What is not as in the earlier run: "test", "torch", "backend", "limits" or "settings".
    changed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Night:
    """What changed since the last run of the same kind. The first run has no `earlier`."""

    earlier: KeptRun | None
    trend: list[KeptRun]  # oldest first, and ending with the run itself
    new_failures: list[ChangedTests] = field(default_factory=list)
    fixed: list[ChangedTests] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    newly_skipped: list[str] = field(default_factory=list)
    left_device: list[str] = field(default_factory=list)  # they pass, and no longer touch it

    @property
    def doubts(self) -> list[str]:
        """Reasons why the run is not green even if nothing failed: it tested less than the last."""
        losses = {
            "Tests that have vanished": self.vanished,
            "Tests that are newly skipped": self.newly_skipped,
            "Tests that have left the device": self.left_device,
        }
        since = self.earlier.label if self.earlier else ""
        return [f"{what} since {since}: {len(ids):,}." for what, ids in losses.items() if ids]
