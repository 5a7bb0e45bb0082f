"""What a run found, and `results.json`."""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId, file_of
from torchgraft.report.ids import variant_device
from torchgraft.report.night import Night
from torchgraft.report.recipe import Recipe
from torchgraft.report.triage import Triage, run_fingerprint
from torchgraft.workspace.limits import LARGEST_RESULTS
from torchgraft.workspace.records import FileFormat, Text, convert, convert_row, plain
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where

RESULTS_FORMAT = FileFormat("results")
RESULTS_NAME = "results.json"
FALLBACK = "FALLBACK"  # the category of a test that only `--no-fallback` fails
DEVICE_ONLY = "--device-only"  # in a run's selection


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"  # outside the test itself: in its import, its setup or its teardown
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    SKIPPED = "skipped"
    XFAILED = "xfailed"  # it failed, as an expectation says
    XPASSED = "xpassed"  # it passed, though an expectation says that it fails


PASSES = (Outcome.PASSED, Outcome.XPASSED)
RAISED = (Outcome.FAILED, Outcome.ERROR)  # the failures that leave their process alive
FAILURES = (*RAISED, Outcome.CRASHED, Outcome.TIMEOUT)


@dataclass(frozen=True, slots=True)
class Result:
    """One test's outcome. An id that is only a path stands for a whole file."""

    id: str
    outcome: Outcome
    seconds: float = 0.0
    used_device: bool | None = None
    message: str = ""
    details: str = ""  # the traceback or stack dump, and the last output
    category: str = ""
    expected: str = ""  # the reason of the expectation that covers it
    simulator_limit: bool = False
    flaky: bool = False
    called: str = ""  # where it ran the watched API, as the target words it
    op: str = ""  # the op that was running on the device when it raised, crashed or hung
    dtype: str = ""  # of that op's call
    limit: str = ""  # the name of the limit that excuses it
    other_limits: tuple[str, ...] = ()  # further limits without which it would fail
    fell_back: tuple[str, ...] = ()  # the ops that the backend ran on the CPU
    in_subprocess: bool = False  # it started another process, whose ops are not recorded
    left_out: int = 0  # of a file: how many of its tests were not in the sample
    on_cuda: bool | None = None  # upstream runs it on CUDA. Results of older releases do not say

    @property
    def test_id(self) -> TestId:
        return TestId.parse(self.id)

    @property
    def limits(self) -> tuple[str, ...]:
        return (self.limit, *self.other_limits) if self.limit else ()

    @property
    def path(self) -> str:
        return file_of(self.id)

    def as_json(self) -> dict[str, Any]:
        """Six keys are always there. The others are left out if they are empty."""
        values = _result_values(self)
        return {
            "id": self.id,
            "outcome": self.outcome,
            "seconds": self.seconds,
            "used_device": self.used_device,
            "limit": self.limit or None,
            "fell_back": self.fell_back,
            **({} if self.on_cuda is None else {"on_cuda": self.on_cuda}),
        } | dict(compress(zip(_RESULT_KEYS, values, strict=True), values))


_RESULT_KEYS = tuple(each.name for each in fields(Result))
_result_values = attrgetter(*_RESULT_KEYS)


def read_result(row: dict[str, Any], where: Where) -> Result:
    for key in ("message", "category", "expected"):  # thousands of tests share one of these
        if type(text := row.get(key)) is str:
            row[key] = sys.intern(text)
    return convert_row(row, Result, where)


@dataclass(frozen=True)
class Uncollected:
    """A selected test that has no result, as its file never yielded it or the run never came to it."""

    id: str
    reason: str = ""
    on_cuda: bool | None = None


@dataclass(frozen=True)
class Setting:
    """The backend, device, versions and options with which tests ran."""

    backend: Text
    simulated: bool = False
    device: str = ""
    torch: str = ""
    release: str = ""
    command: tuple[str, ...] = ()  # runs a test again, if its id is added
    shard: str = ""  # "I/N"
    plan: str = ""  # equal for shards that divided the tests in the same way
    device_type: str = ""
    selection: tuple[str, ...] = ()  # the selectors and flags that narrowed it; none in a full run
    recipe: Recipe | None = None  # results of older releases have none
    vendor: str = ""  # the vendor's package and its version
    commit: str = ""  # of the tests, if they came from git
    torch_commit: str = ""
    began: str = ""  # UTC, in ISO 8601
    # What the results depend on, by the name of each part. Results of older releases have none.
    fingerprint: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class BadDevice:
    """A card that failed its probe in a new process, and got no more tests."""

    host: str = ""
    device: str = ""  # as the profile's `visible_devices` names it
    reason: str = ""
    after: str = ""  # the test that ran on it last, unless it was bad from the start


@dataclass(frozen=True)
class LimitUse:
    """What one limit did in a run. Each number counts tests."""

    name: Text
    excused: int = 0
    fell_back: int = 0  # they used an op that it says falls back, and the op did
    passed: int = 0  # they used its op in its dtype, and passed
    guess: bool = False

    @property
    def is_needed(self) -> bool:
        return bool(self.excused or self.fell_back)

    def plus(self, other: "LimitUse") -> "LimitUse":
        return replace(
            self,
            excused=self.excused + other.excused,
            fell_back=self.fell_back + other.fell_back,
            passed=self.passed + other.passed,
        )


@dataclass(frozen=True)
class Run:
    setting: Setting
    tests: list[Result]
    seconds: float = 0.0
    incomplete: str = ""  # why some tests have no result
    stale_expectations: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    bad_devices: list[BadDevice] = field(default_factory=list)
    stored: Path | None = field(default=None, compare=False)  # the file that a new run went to
    triage: Triage | None = field(default=None, compare=False)
    limits: list[LimitUse] = field(default_factory=list)  # those that hold for this device
    sources: dict[str, str] = field(default_factory=dict)  # of each test file, with what it reads
    needless: list[str] = field(default_factory=list)  # entries that `--recheck` found to pass
    night: Night | None = field(default=None, compare=False)
    doubts: list[str] = field(default_factory=list)  # why it is not green, even with no failure
    uncollected: list[Uncollected] | None = None  # None if nobody has looked for them

    @property
    def fingerprint(self) -> str:
        """Tells whether a stored triage is about this run."""
        return run_fingerprint((t.id, t.seconds) for t in self.tests if t.outcome in FAILURES)

    def counts(self) -> dict[str, int]:
        outcomes = Counter(test.outcome for test in self.tests)
        devices = Counter(test.used_device for test in self.tests if test.outcome == Outcome.PASSED)
        limited = [t for t in self.tests if t.simulator_limit and t.outcome in FAILURES]
        return {outcome.value: outcomes[outcome] for outcome in Outcome} | {
            "passed_on_device": devices[True],
            "passed_without_device": devices[False],
            "simulator_limits": len(limited),
            "flaky": len([test for test in self.tests if test.flaky]),
        }

    def fallbacks(self) -> list[tuple[str, int]]:
        """Returns the ops that ran on the CPU, each with the number of its tests.

        Most tests first.
        """
        counts = Counter(op for test in self.tests for op in test.fell_back)
        return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))

    @property
    def nothing_ran(self) -> bool:
        return all(test.outcome == Outcome.SKIPPED for test in self.tests)

    @property
    def is_trustworthy(self) -> bool:
        """Whether nothing is wrong with the run, apart from its failures."""
        # With more shards than files, some get nothing to do.
        idle = self.nothing_ran and not self.setting.shard
        return not (self.incomplete or idle or self.bad_devices or self.doubts)

    @property
    def ok(self) -> bool:
        return self.is_trustworthy and not any(test.outcome in FAILURES for test in self.tests)

    def with_doubts(self, doubts: Iterable[str]) -> "Run":
        return replace(self, doubts=list(dict.fromkeys([*self.doubts, *doubts])))

    def idle_device_doubts(self) -> list[str]:
        """Returns a doubt if the backend is an accelerator, and no test that ran was for it."""
        device_type = self.setting.device_type

        def is_for_device(test: Result) -> bool:
            made_for = variant_device(test.id, device_type)
            may_have = test.used_device is None and made_for != "cpu"
            return bool(test.used_device or may_have or made_for == device_type)

        ran = (test for test in self.tests if test.outcome != Outcome.SKIPPED)
        if device_type in ("", "cpu") or self.nothing_ran or any(map(is_for_device, ran)):
            return []
        return [
            f"No test that ran was for the device ({device_type}). For the CPU, pass --backend cpu."
        ]

    def as_json(self) -> dict[str, Any]:
        """`tests` is an iterator, so that a large run is never held twice."""
        return {
            "version": RESULTS_FORMAT.version,
            **plain(self.setting),
            "ok": self.ok,
            "seconds": round(self.seconds, 3),
            "incomplete": self.incomplete,
            "doubts": self.doubts,
            "counts": self.counts(),
            "stale_expectations": self.stale_expectations,
            "warnings": self.warnings,
            "bad_devices": plain(self.bad_devices),
            "limits": plain(self.limits),
            "stale_limits": [use.name for use in self.limits if not use.is_needed],
            "fallbacks": [{"op": op, "tests": count} for op, count in self.fallbacks()],
            "needless": self.needless,
            "sources": self.sources,
            "uncollected": plain(self.uncollected),
            "tests": (test.as_json() for test in self.tests),
        }


def by_file(tests: Iterable[Result]) -> dict[str, list[Result]]:
    files: dict[str, list[Result]] = {}
    for test in tests:
        files.setdefault(test.path, []).append(test)
    return files


def read_results(path: Path) -> Run:
    where, of_tests = Where(str(path)), Where(f"{path}: not a results file: a test")

    def record(row: dict[str, Any]) -> Any:
        """Converts each test as it is parsed, so that a large run is never held twice."""
        return read_result(row, of_tests) if "outcome" in row else row

    try:
        top = json.loads(read_text(path, LARGEST_RESULTS), object_hook=record)
    except (ValueError, RecursionError) as error:
        raise TorchgraftError(f"{path}: not a results file: {error}.") from error
    RESULTS_FORMAT.check(top, where)
    tests = top.get("tests")
    if not (isinstance(tests, list) and all(isinstance(test, Result) for test in tests)):
        raise where.error("it needs a list of tests, each with an id and an outcome.")
    return convert(top, Run, where, setting=convert(top, Setting, where), tests=tests)
