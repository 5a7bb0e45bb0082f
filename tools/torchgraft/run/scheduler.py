"""Decides which worker runs which test. It starts no process, and reads no clock."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from torchgraft.ids import TestId
from torchgraft.report.results import FAILURES, Outcome, Result
from torchgraft.target.torchgraft_target.messages import IN_TEAR_DOWN
from torchgraft.workspace.cache import cache_key

# Tests of one file often share state, so a file is split only when that saves real time.
_WORTH_JOINING = 15.0
_LARGEST_BATCH = 100
_SECONDS_PER_BATCH = 2.0


@dataclass(frozen=True)
class FileTask:
    path: str
    weight: float  # its expected seconds
    fresh: bool = False  # it must not be forked from a process that has imported torch
    ranks: bool = False  # its tests need all the devices of a machine
    names_port: bool = False


class Ledger(Protocol):
    def choose(self, path: str, names: list[str]) -> list[str]:
        """Returns the tests of a file that are to run."""

    def record(self, result: Result) -> Result:
        """Stores it, and returns it as the expectations judge it."""

    def finish_file(self, path: str, seconds: float) -> None: ...


@dataclass(frozen=True)
class Sampling:
    """Runs a file's tests in a random order, until they have taken `seconds`."""

    seconds: float
    seed: int
    on_left_out: Callable[[str, int], None]  # a file, and how many of its tests did not run

    def order(self, names: list[str]) -> list[str]:
        # By name, so that a new test leaves the order of the others as it was.
        return sorted(names, key=lambda name: cache_key(self.seed, name))


@dataclass
class _File:
    task: FileTask
    pending: deque[str] | None = None  # None until it is collected
    to_retry: list[str] = field(default_factory=list)
    to_run_on_all: list[str] = field(default_factory=list)  # they skipped for want of devices
    total: int = 0
    finished: int = 0
    seconds: float = 0.0
    startup: float = 0.0
    workers: int = 0
    setbacks: int = 0
    met_bad_card: bool = False
    left_out: int = 0  # by the sample
    is_second_try: bool = False  # of tests that failed, or that lacked devices

    def seconds_left(self) -> float:
        each = self.task.weight / max(self.total, 1)
        if self.finished >= 5 or self.seconds > _WORTH_JOINING:
            each = self.seconds / self.finished
        return each * len(self.pending or ())


@dataclass
class _Job:
    file: _File
    from_the_back: bool
    assigned: dict[str, None] = field(default_factory=dict)
    finished: int = 0
    fault: Result | None = None
    lacks_devices: bool = False  # the whole file does


class Scheduler:
    """Hands out files and tests. `is_wanted` is asked at the last moment; "" names a whole file."""

    def __init__(
        self,
        tasks: Iterable[FileTask],
        ledger: Ledger,
        retries: int = 0,
        is_wanted: Callable[[str, str], bool] | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        self._is_wanted, self._sampling = is_wanted, sampling
        ordered = sorted(tasks, key=lambda task: (-task.weight, task.path))
        self._waiting = {
            ranks: deque(task for task in ordered if task.ranks == ranks) for ranks in (False, True)
        }
        self._ledger, self._retries = ledger, retries
        self._open: dict[str, _File] = {}
        self._jobs: dict[int, _Job] = {}
        self._attempts: dict[str, list[Result]] = {}
        self._losses: Counter[str] = Counter()
        self._total_weight = sum(task.weight for task in ordered)
        self._weight_done = 0.0

    @property
    def done(self) -> bool:
        return not (any(self._waiting.values()) or self._open)

    def share_done(self) -> float:
        begun = sum(
            f.task.weight * min(1, f.finished / max(f.total, 1)) for f in self._open.values()
        )
        return (self._weight_done + begun) / self._total_weight if self._total_weight else 1.0

    def _next_file(self, ranks: bool) -> _File | None:
        begun = [file for file in self._open.values() if file.task.ranks == ranks]
        if abandoned := next((file for file in begun if not file.workers), None):
            return abandoned
        while self._waiting[ranks]:
            task = self._waiting[ranks].popleft()
            if not self._is_wanted or self._is_wanted(task.path, ""):
                return self._open.setdefault(task.path, _File(task))
            self._weight_done += task.weight
        joinable = [
            file
            for file in begun
            if not (file.setbacks or self._sampling)
            and len(file.pending or ()) > file.workers
            and file.seconds_left() / file.workers > _WORTH_JOINING + 2 * file.startup
        ]
        return max(joinable, key=lambda file: file.seconds_left() / file.workers, default=None)

    def next_job(self, slot: int, ranks: bool = False) -> FileTask | None:
        """Returns the slot's next file, or None if there is none of that kind just now."""
        if not (file := self._next_file(ranks)):
            return None
        self._jobs[slot] = _Job(file, from_the_back=file.workers > 0)
        file.workers += 1
        return file.task

    def collected(self, slot: int, names: list[str], seconds: float) -> None:
        file = self._jobs[slot].file
        if file.pending is None:
            chosen = self._ledger.choose(file.task.path, names)
            file.pending = deque(self._sampling.order(chosen) if self._sampling else chosen)
            file.total, file.startup = len(file.pending), seconds

    def _end_sample(self, job: _Job) -> bool:
        """Returns whether the file has had its time. Its other tests are then left out."""
        file = job.file
        if not self._sampling or file.seconds < self._sampling.seconds or file.is_second_try:
            return False
        file.left_out += len(job.assigned) + len(file.pending or ())
        file.pending = deque()
        job.assigned.clear()
        return True

    def takes_back_tests(self, slot: int) -> bool:
        """Returns whether the slot is to end at once, and not run the tests that it holds."""
        return self._end_sample(self._jobs[slot])

    def _next_wanted(self, job: _Job, is_wanted: Callable[[str, str], bool]) -> list[str]:
        """Hands out one test at a time, since each result may make others needless."""
        file = job.file
        while file.pending:
            name = file.pending.pop() if job.from_the_back else file.pending.popleft()
            if is_wanted(file.task.path, name):
                job.assigned[name] = None
                return [name]
            file.finished += 1
        return []

    def next_batch(self, slot: int) -> list[str]:
        job = self._jobs[slot]
        if self._is_wanted:
            return self._next_wanted(job, self._is_wanted)
        file, pending = job.file, job.file.pending or deque()
        # Small enough that another worker can still take over the rest.
        affordable = _SECONDS_PER_BATCH * file.finished / max(file.seconds, 1e-6)
        size = min(len(pending), max(1, min(_LARGEST_BATCH, file.finished, int(affordable))))
        take = pending.pop if job.from_the_back else pending.popleft
        batch = [take() for _ in range(size)][:: -1 if job.from_the_back else 1]
        job.assigned.update(dict.fromkeys(batch))
        return batch

    def _count(self, job: _Job, result: Result) -> str:
        """Returns the test's name."""
        name = result.test_id.name
        job.assigned.pop(name, None)
        job.finished += 1
        job.file.finished += 1
        job.file.seconds += result.seconds
        return name

    def needs_all_devices(self, slot: int, result: Result) -> None:
        """Gives another try to a test, or a whole file, that skipped on the slot's own cards."""
        job = self._jobs[slot]
        if result.id == job.file.task.path:
            job.fault, job.lacks_devices = result, True
        else:
            job.file.to_run_on_all.append(self._count(job, result))

    def finished(self, slot: int, result: Result) -> None:
        job = self._jobs[slot]
        name = self._count(job, result)
        earlier = self._attempts.pop(result.id, [])
        if earlier and result.outcome == Outcome.PASSED:
            first = earlier[0]
            result = replace(result, flaky=True, message=first.message, details=first.details)
        elif earlier and result.outcome not in FAILURES:
            result = earlier[-1]  # alone, it has skipped itself
        judged = self._ledger.record(result)
        # The tear-down of a class or a fixture may fail for what other tests did.
        if (
            judged.outcome in FAILURES
            and len(earlier) < self._retries
            and not (judged.simulator_limit or result.details.startswith(IN_TEAR_DOWN))
        ):
            self._attempts[result.id] = [*earlier, result]
            job.file.to_retry.append(name)

    def faulted(self, slot: int, result: Result) -> None:
        """Notes that the file as a whole was skipped, or failed outside any test."""
        self._jobs[slot].fault = result

    def lost(self, slot: int) -> None:
        """Notes that the slot's machine went away. A test that takes down three is not tried again."""
        if not (job := self._jobs.get(slot)):
            return
        path = job.file.task.path
        running = str(TestId.of(path, next(iter(job.assigned), "")))
        self._losses[running] += 1
        if self._losses[running] < 3:
            self._release(self._jobs.pop(slot))
            return
        result = Result(running, Outcome.CRASHED, message="three machines were lost while it ran")
        (self.finished if job.assigned else self.faulted)(slot, result)
        self.ended(slot)

    def ended(self, slot: int, on_bad_card: bool = False) -> None:
        job = self._jobs.pop(slot)
        file, path = job.file, job.file.task.path
        if file.pending is None and job.lacks_devices:
            file.task = replace(file.task, ranks=True)
        elif on_bad_card and not job.finished and not file.met_bad_card:
            file.met_bad_card = True  # only once, in case it is the file that breaks them
        elif file.pending is None:
            self._ledger.record(
                job.fault or Result(path, Outcome.ERROR, message="it gave no answer")
            )
            file.pending = deque()
        elif job.fault and job.finished:
            self._ledger.record(job.fault)
        elif job.fault or (job.assigned and not job.finished):
            self._set_back(job, file.pending)
        self._release(job)

    def _set_back(self, job: _Job, pending: deque[str]) -> None:
        file = job.file
        file.setbacks += 1
        if file.setbacks > 1 and file.workers == 1:
            cause = job.fault.message if job.fault else "it gave no answer"
            for name in (*job.assigned, *pending):
                message = f"not run, as its file could not be started again: {cause}"
                test_id = TestId.of(file.task.path, name)
                self._ledger.record(Result(str(test_id), Outcome.ERROR, message=message))
            job.assigned.clear()
            pending.clear()

    def _release(self, job: _Job) -> None:
        file = job.file
        file.workers -= 1
        if file.pending is None:
            return
        self._end_sample(job)
        file.pending.extendleft(reversed(job.assigned))
        if file.pending or file.workers:
            return
        file.is_second_try = True
        if file.to_retry:  # in a new process, as the old one's state may be the cause
            file.pending, file.to_retry = deque(file.to_retry), []
            return
        if file.to_run_on_all:
            file.pending, file.to_run_on_all = deque(file.to_run_on_all), []
            file.task = replace(file.task, ranks=True)
            return
        del self._open[file.task.path]
        self._weight_done += file.task.weight
        if self._sampling and file.left_out:
            self._sampling.on_left_out(file.task.path, file.left_out)
        self._ledger.finish_file(file.task.path, file.startup + file.seconds)
