"""The account of a run: each selected test in exactly one part, and the share that passes on the device."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from torchgraft.backends.vocabulary import CUDA
from torchgraft.ids import file_of
from torchgraft.report.ids import variant_device
from torchgraft.report.results import FAILURES, PASSES, Outcome, Result, Run, Uncollected, by_file
from torchgraft.report.sameness import common_id, distinct
from torchgraft.workspace.layout import SUITES_FOLDER

PARTS = ("passed_on_device", "failed", "excused", "skipped", "cpu_only", "not_collected")
NOT_REACHED = "the run ended before it"
BY_EXPECTATION = "an expectation skips it"
_WANTS_A_DEVICE = re.compile(r"cuda|gpu|cudnn|triton|nccl|accelerator|devices", re.IGNORECASE)
_FOR_THE_CPU = "Only runs on cpu"  # upstream's `onlyCPU`


class Kind(Enum):
    """A row of the account, with its part and its label."""

    ON_DEVICE = "passed_on_device", "passed on the device"
    FAILED = "failed", "failed"
    ERROR = "failed", "errors"
    CRASHED = "failed", "crashed"
    TIMEOUT = "failed", "timed out"
    SIMULATOR_LIMIT = "failed", "stopped by a limit of the simulator"
    BY_A_LIMIT = "excused", "excused by a limit"
    XFAILED = "excused", "failed as expected"
    SKIPPED = "skipped", "skipped"
    NOT_COLLECTED = "not_collected", "not collected"
    UNKNOWN = "cpu_only", "passed, device use not known"
    IDLE = "cpu_only", "passed without touching the device"
    ON_CPU = "cpu_only", "passed on the CPU"
    FOR_CPU = "cpu_only", "for the CPU only"

    def __init__(self, part: str, label: str) -> None:
        self.part, self.label = part, label


class Entry(NamedTuple):
    """One test of the account."""

    id: str
    kind: Kind
    on_cuda: bool | None  # upstream runs it on CUDA. None if that is not known
    result: Result | None = None  # for a test that was never collected, that of its file
    reason: str = ""  # why it was skipped, or never collected


@dataclass(frozen=True)
class Share:
    """Of the tests that upstream runs on CUDA, how many pass on the device."""

    passed: int
    tests: int

    def __str__(self) -> str:
        """The percentage, rounded down, so that only all of them make 100%."""
        tenths = 1000 * self.passed // max(self.tests, 1)
        return f"{tenths // 10}%" if tenths >= 100 or not self.passed else f"{tenths / 10:.1f}%"


def is_api_suite(path: str) -> bool:
    return path.startswith(f"{SUITES_FOLDER}/")


def folder_of(path: str) -> str:
    """Returns the folder under which every chart counts a file."""
    return "/".join(path.split("/")[:-1][:2]) or "."


def skip_reason(test: Result) -> str:
    return f"{BY_EXPECTATION}: {test.expected}" if test.expected else test.message


def _is_a_cpu_copy(test: Result, device_type: str) -> bool:
    return variant_device(test.id, device_type) not in (None, device_type, CUDA)


def shows_a_device(test: Result, device_type: str) -> bool:
    """Tells from its result alone whether a test is meant for an accelerator."""
    if made_for := variant_device(test.id, device_type):
        is_idle = test.outcome in PASSES and test.used_device is False
        return made_for in (device_type, CUDA) and not (is_idle or test.message == _FOR_THE_CPU)
    is_gated = test.outcome == Outcome.SKIPPED and _WANTS_A_DEVICE.search(test.message)
    return bool(test.used_device or test.op or is_gated)


def _kind(test: Result, device_type: str) -> Kind:
    outcome = test.outcome
    if outcome in FAILURES:
        return Kind.SIMULATOR_LIMIT if test.simulator_limit else Kind[outcome.upper()]
    if device_type != "cpu" and not test.on_cuda and _is_a_cpu_copy(test, device_type):
        return Kind.FOR_CPU
    if outcome == Outcome.SKIPPED:
        return Kind.FOR_CPU if test.message == _FOR_THE_CPU else Kind.SKIPPED
    if outcome == Outcome.XFAILED:
        return Kind.BY_A_LIMIT if test.limit else Kind.XFAILED
    if device_type == "cpu":
        return Kind.ON_CPU
    return {True: Kind.ON_DEVICE, False: Kind.IDLE, None: Kind.UNKNOWN}[test.used_device]


class Account:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._device_type = run.setting.device_type or run.setting.backend.replace("sim", "npu")
        self.merged = 0  # further names of tests that have two
        self.entries: list[Entry] = []
        tests, uncollected = by_file(run.tests), dict[str, list[Uncollected]]()
        for each in run.uncollected or ():
            uncollected.setdefault(file_of(each.id), []).append(each)
        for path in tests | uncollected:
            results = distinct(tests.get(path, ()), self._device_type)
            self.merged += len(tests.get(path, ())) - len(results)
            self.entries += self._of_file(path, results, uncollected.get(path, []))
        self.counts = Counter((entry.kind, entry.on_cuda) for entry in self.entries)

    @property
    def is_estimated(self) -> bool:
        """Whether only results were at hand, and no source: of an earlier version, or of a killed run."""
        return self._run.uncollected is None

    def _entry(self, test: Result) -> Entry:
        kind, on_cuda = _kind(test, self._device_type), test.on_cuda
        if on_cuda is None:
            on_cuda = not is_api_suite(test.id) and shows_a_device(test, self._device_type)
        return Entry(
            test.id, kind, on_cuda, test, skip_reason(test) if kind == Kind.SKIPPED else ""
        )

    def _of_file(
        self, path: str, results: dict[str, Result], uncollected: list[Uncollected]
    ) -> Iterator[Entry]:
        """Yields a file's tests. Its own result counts only if no test stands in its place."""
        own = results.pop(path, None)
        yield from map(self._entry, results.values())
        cause = None if results else own
        for each in uncollected:
            if common_id(each.id, self._device_type) not in results:
                yield Entry(each.id, Kind.NOT_COLLECTED, each.on_cuda, cause, each.reason)
        if not own or own.left_out:
            return
        if self.is_estimated and not (results and own.outcome in FAILURES):
            yield Entry(path, Kind.NOT_COLLECTED, None, own, skip_reason(own))
        elif own.outcome != Outcome.SKIPPED and (results or not uncollected):
            yield self._entry(own)  # as when it crashes after its last test

    def count(self, kind: Kind, *, on_cuda: bool = False) -> int:
        """Counts the tests of a kind, or only those that upstream runs on CUDA."""
        return sum(
            self.counts[kind, each] for each in ((True,) if on_cuda else (True, False, None))
        )

    @cached_property
    def share(self) -> Share:
        tests = sum(self.count(kind, on_cuda=True) for kind in Kind)
        return Share(self.count(Kind.ON_DEVICE, on_cuda=True), tests)

    @property
    def unknown(self) -> int:
        """The number of tests of which it is not known whether upstream runs them on CUDA."""
        return sum(self.counts[kind, None] for kind in Kind)

    def parts(self, *, on_cuda: bool = False) -> dict[str, int]:
        return {
            part: sum(self.count(kind, on_cuda=on_cuda) for kind in Kind if kind.part == part)
            for part in PARTS
        }

    def by_folder(self) -> dict[str, Share]:
        """Returns the share of each folder that has CUDA tests, the largest folder first."""
        tests, passed = Counter[str](), Counter[str]()
        for entry in (each for each in self.entries if each.on_cuda):
            tests[folder := folder_of(file_of(entry.id))] += 1
            passed[folder] += entry.kind == Kind.ON_DEVICE
        return {folder: Share(passed[folder], count) for folder, count in tests.most_common()}

    def as_json(self) -> dict[str, Any]:
        share = vars(self.share) | {
            "account": self.parts(on_cuda=True),
            "device_use_unknown": self.count(Kind.UNKNOWN, on_cuda=True),
            "may_be_cuda_tests": self.unknown,
            "estimated": self.is_estimated,
        }
        return {"share": share, "account": self.parts()}
