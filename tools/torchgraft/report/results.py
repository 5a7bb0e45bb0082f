"""What a run found, and `results.json`."""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId, file_of
from torchgraft.report.history.night import Night
from torchgraft.report.ids import variant_device
from torchgraft.report.json_text import json_lines
from torchgraft.report.recipe import Recipe
from torchgraft.report.triage import Triage, run_fingerprint
from torchgraft.workspace.atomic import replacing
from torchgraft.workspace.limits import LARGEST_RESULTS
from torchgraft.workspace.records import convert, plain
from torchgraft.workspace.tables import Table, as_table
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where

RESULTS_VERSION = 1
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


OUTCOMES = tuple(Outcome)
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
    called: str = ""  # the first of the watched APIs that it called, or UNSEEN
    op: str = ""  # the op that was running on the device when it raised, crashed or hung
    dtype: str = ""  # of that op's call
    limit: str = ""  # the name of the limit that excuses it
    other_limits: tuple[str, ...] = ()  # further limits without which it would fail
    fell_back: tuple[str, ...] = ()  # the ops that the backend ran on the CPU
    in_subprocess: bool = False  # it started another process, whose ops are not recorded
    left_out: int = 0  # of a file: how many of its tests were not in the sample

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
        always = {name: getattr(self, name) for name in _RESULT_KEYS[:4]}
        always |= {"limit": self.limit or None, "fell_back": list(self.fell_back)}
        rest = (name for name in _RESULT_KEYS if name not in always)
        return always | {name: value for name in rest if (value := getattr(self, name))}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Result":
        """Raises ValueError for a row that is no result."""
        known = {name: row[name] for name in _RESULT_KEYS if row.get(name) is not None}
        wrong = [name for name, value in known.items() if type(value) not in _RESULT_TYPES[name]]
        if wrong or "id" not in known or known.get("outcome") not in OUTCOMES:
            raise ValueError(f"bad {wrong[0] if wrong else 'id or outcome'} in {repr(row)[:100]}")
        # Thousands of tests share one reason.
        for name in known.keys() & {"message", "category", "expected"}:
            known[name] = sys.intern(known[name])
        known["outcome"] = Outcome(known["outcome"])
        for name in known.keys() & {"fell_back", "other_limits"}:
            known[name] = tuple(map(str, known[name]))
        return cls(**known)


_RESULT_KEYS = tuple(each.name for each in fields(Result))
_RESULT_TYPES = (
    dict.fromkeys(_RESULT_KEYS, (str,))
    | dict.fromkeys(("used_device", "simulator_limit", "flaky", "in_subprocess"), (bool,))
    | {"seconds": (int, float), "fell_back": (list,), "other_limits": (list,), "left_out": (int,)}
)


@dataclass(frozen=True)
class Setting:
    """Where, and on what, the tests ran."""

    backend: str
    simulated: bool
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

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"recipe": plain(self.recipe)}

    @classmethod
    def from_json(cls, row: dict[str, Any], where: str) -> "Setting":
        table = as_table(row, where)
        return cls(
            backend=table.require("backend", str),
            simulated=table.get("simulated", bool, False),
            device=table.get("device", str, ""),
            torch=table.get("torch", str, ""),
            release=table.get("release", str, ""),
            command=table.strings("command"),
            shard=table.get("shard", str, ""),
            plan=table.get("plan", str, ""),
            device_type=table.get("device_type", str, ""),
            selection=table.strings("selection"),
            vendor=table.get("vendor", str, ""),
            commit=table.get("commit", str, ""),
            torch_commit=table.get("torch_commit", str, ""),
            began=table.get("began", str, ""),
            fingerprint={
                name: str(each) for name, each in table.table("fingerprint").values.items()
            },
            recipe=convert(row["recipe"], Recipe, Where(where)) if row.get("recipe") else None,
        )


@dataclass(frozen=True)
class BadDevice:
    """A card that failed its probe in a new process, and got no more tests."""

    host: str
    device: str  # as the profile's `visible_devices` names it
    reason: str
    after: str = ""  # the test that ran on it last, unless it was bad from the start

    @classmethod
    def from_table(cls, table: Table) -> "BadDevice":
        return cls(*(table.get(each.name, str, "") for each in fields(cls)))


@dataclass(frozen=True)
class LimitUse:
    """What one limit did in a run. Each number counts tests."""

    name: str
    excused: int = 0
    fell_back: int = 0  # they used an op that it says falls back, and the op did
    passed: int = 0  # they used its op in its dtype, and passed
    guess: bool = False

    @property
    def is_needed(self) -> bool:
        return bool(self.excused or self.fell_back)

    def plus(self, other: "LimitUse") -> "LimitUse":
        sums = (getattr(self, key) + getattr(other, key) for key in _LIMIT_COUNTS)
        return replace(self, **dict(zip(_LIMIT_COUNTS, sums, strict=True)))

    @classmethod
    def from_table(cls, table: Table) -> "LimitUse":
        excused, fell_back, passed = (table.get(key, int, 0) for key in _LIMIT_COUNTS)
        guess = table.get("guess", bool, False)
        return cls(table.require("name", str), excused, fell_back, passed, guess)


_LIMIT_COUNTS = ("excused", "fell_back", "passed")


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
        """The ops that ran on the CPU, each with the number of its tests. Most tests first."""
        counts = Counter(op for test in self.tests for op in test.fell_back)
        return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))

    @property
    def nothing_ran(self) -> bool:
        return all(test.outcome == Outcome.SKIPPED for test in self.tests)

    @property
    def is_trustworthy(self) -> bool:
        """Nothing is wrong with it but its failures."""
        # With more shards than files, some get nothing to do.
        idle = self.nothing_ran and not self.setting.shard
        return not (self.incomplete or idle or self.bad_devices or self.doubts)

    @property
    def ok(self) -> bool:
        return self.is_trustworthy and not any(test.outcome in FAILURES for test in self.tests)

    def doubting(self, doubts: Iterable[str]) -> "Run":
        return replace(self, doubts=list(dict.fromkeys([*self.doubts, *doubts])))

    def idle_device_doubts(self) -> list[str]:
        """One, if tests ran on an accelerator and none of them was for it."""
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
            "version": RESULTS_VERSION,
            **self.setting.as_json(),
            "ok": self.ok,
            "seconds": round(self.seconds, 3),
            "incomplete": self.incomplete,
            "doubts": self.doubts,
            "counts": self.counts(),
            "stale_expectations": self.stale_expectations,
            "warnings": self.warnings,
            "bad_devices": [asdict(device) for device in self.bad_devices],
            "limits": [asdict(use) for use in self.limits],
            "stale_limits": [use.name for use in self.limits if not use.is_needed],
            "fallbacks": [{"op": op, "tests": count} for op, count in self.fallbacks()],
            "needless": self.needless,
            "sources": self.sources,
            "tests": (test.as_json() for test in self.tests),
        }


def write_results(path: Path, run: Run) -> None:
    with replacing(path) as file:
        file.writelines(line.encode() for line in json_lines(run.as_json()))


def by_file(tests: Iterable[Result]) -> dict[str, list[Result]]:
    files: dict[str, list[Result]] = {}
    for test in tests:
        files.setdefault(test.path, []).append(test)
    return files


def read_results(path: Path) -> Run:
    def record(row: dict[str, Any]) -> Any:
        return Result.from_json(row) if "outcome" in row else row

    try:
        top = as_table(json.loads(read_text(path, LARGEST_RESULTS), object_hook=record), str(path))
    except (ValueError, RecursionError) as error:
        raise TorchgraftError(f"{path}: not a results file: {error}.") from error
    top.check_version("results", RESULTS_VERSION)
    tests = top.require("tests", list)
    if not all(isinstance(test, Result) for test in tests):
        raise top.error("each of its tests needs an id and an outcome.")
    return Run(
        setting=Setting.from_json(dict(top.values), str(path)),
        tests=tests,
        seconds=top.get("seconds", float, 0.0),
        incomplete=top.get("incomplete", str, ""),
        stale_expectations=list(top.strings("stale_expectations")),
        warnings=list(top.strings("warnings")),
        bad_devices=[BadDevice.from_table(table) for table in top.tables("bad_devices")],
        limits=[LimitUse.from_table(table) for table in top.tables("limits")],
        sources={path: str(each) for path, each in top.table("sources").values.items()},
        doubts=list(top.strings("doubts")),
        needless=list(top.strings("needless")),
    )
