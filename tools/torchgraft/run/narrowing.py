"""Leaves out tests by what is known of them: for `--device-only` and `--recheck`."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.report.fingerprint import TESTS, Fingerprint
from torchgraft.report.ids import variant_device
from torchgraft.report.results import FAILURES, PASSES, Outcome, Result, Run, by_file
from torchgraft.run.expectations import Expectations
from torchgraft.run.fingerprint import JUDGING
from torchgraft.run.request import RunRequest
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_key

_IDLE_TESTS = ".torchgraft/idle-tests-1.json"


def _has_whole_files(run: Run) -> bool:
    recipe = run.setting.recipe
    if not recipe or run.incomplete or recipe.keyword or recipe.hw_classification or recipe.sample:
        return False
    return all(TestId.parse(each).is_whole_file for each in recipe.selectors)


class Narrowing:
    takes_every_test = True
    runs_what_is_skipped = False
    foreseen: Collection[Outcome] = ()  # outcomes that count as expected failures

    def wants_file(self, path: str, expectations: Expectations) -> bool:
        """Returns whether the file is even imported."""
        return True

    def wants(self, test_id: str, expectations: Expectations) -> bool:
        return True

    def needless(self, tests: Mapping[str, Result], expectations: Expectations) -> list[str]:
        return []


def _classes_in(file: Path) -> set[str]:
    return {name.decode() for name in re.findall(rb"(?m)^class (\w+)", file.read_bytes())}


@dataclass
class DeviceOnly(Narrowing):
    takes_every_test = False

    device_type: str
    tree: Path
    idle: set[str] = field(default_factory=set)
    idle_files: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._written_classes = cache(_classes_in)

    def wants_file(self, path: str, expectations: Expectations) -> bool:
        return path not in self.idle_files

    def wants(self, test_id: str, expectations: Expectations) -> bool:
        if test_id in self.idle:
            return False
        test = TestId.parse(test_id)
        is_for_cpu = variant_device(test_id, self.device_type) == "cpu"
        # A variant's class is generated. One that the file spells out only looks like it.
        return not is_for_cpu or test.owner in self._written_classes(self.tree / test.file)


def _state(fingerprint: Fingerprint, source: str | None) -> str:
    """Returns all that decides whether the tests of a file use the device."""
    parts = sorted(item for item in fingerprint.items() if item[0] not in (*JUDGING, TESTS))
    return cache_key(parts, source)


def _learn(known: dict[str, Any], run: Run, device_type: str) -> None:
    for path, tests in by_file(run.tests).items():
        source = _state(run.setting.fingerprint, run.sources.get(path))
        earlier = known[path]["idle"] if path in known and known[path]["source"] == source else []
        idle = {t.id for t in tests if t.outcome in PASSES and t.used_device is False}
        wanted = (t for t in tests if t.used_device or variant_device(t.id, device_type) != "cpu")
        others = {test.id for test in wanted} - idle
        known[path] = {
            "source": source,
            "idle": sorted({*earlier, *idle} - others),
            "is_all": _has_whole_files(run) and not others,
        }


def idle_tests(out: Path, run: Run | None) -> dict[str, Any]:
    """Adds a run's idle tests to those that the results folder keeps, and returns all, by file.

    A test that is left out has no result next time, so they are kept apart from the results.
    """
    file = out / _IDLE_TESTS
    known: dict[str, Any] = json.loads(file.read_bytes()) if file.is_file() else {}
    if run:
        _learn(known, run, run.setting.device_type)
        write_file(file, json.dumps(known))
    return known


def device_only(
    request: RunRequest, fingerprint: Fingerprint, sources: Mapping[str, str], run: Run | None
) -> DeviceOnly:
    device_type = request.profile.device_type
    if device_type == "cpu":
        raise TorchgraftError("--device-only needs a backend with a device, and this is the CPU.")
    known = idle_tests(request.out, run if run and run.setting.device_type == device_type else None)
    current = {
        path: each
        for path, each in known.items()
        if each["source"] == _state(fingerprint, sources.get(path, ""))
    }
    return DeviceOnly(
        device_type,
        request.tree,
        idle={test for each in current.values() for test in each["idle"]},
        idle_files={path for path, each in current.items() if each["is_all"]},
    )


class Recheck(Narrowing):
    """Narrows a run to the tests that an expectation covers, or that a limit excused last time."""

    takes_every_test = False
    runs_what_is_skipped = True
    # What was skipped may well crash, and what a limit excused runs without that limit.
    foreseen = FAILURES

    def __init__(self, stored: Run | None, sources: Mapping[str, str]) -> None:
        self.excused = {t.id: t.limits for t in stored.tests if t.limit} if stored else {}
        self._known: dict[str, list[Result]] = {}
        if stored and _has_whole_files(stored):
            files = by_file(stored.tests)
            self._known = {p: files[p] for p in files if stored.sources.get(p) == sources.get(p)}

    def wants_file(self, path: str, expectations: Expectations) -> bool:
        tests = self._known.get(path)
        return not tests or any(self.wants(test.id, expectations) for test in tests)

    def wants(self, test_id: str, expectations: Expectations) -> bool:
        return test_id in self.excused or bool(expectations.find(test_id))

    def needless(self, tests: Mapping[str, Result], expectations: Expectations) -> list[str]:
        """Returns the entries and limits of which a test now passes, and none does anything else."""
        verdicts: dict[str, list[bool]] = {}
        for test in tests.values():
            names = [entry.label for entry in expectations.find_all(test.id)]
            names += [f"the limit {name}" for name in self.excused.get(test.id, ())]
            for name in names:
                verdicts.setdefault(name, []).append(test.outcome in PASSES and not test.flaky)
        for test_id in self.excused.keys() - tests.keys():
            for name in self.excused[test_id]:
                verdicts.pop(f"the limit {name}", None)
        return [name for name, passes in verdicts.items() if all(passes)]
