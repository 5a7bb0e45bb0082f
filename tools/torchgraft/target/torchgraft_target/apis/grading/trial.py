"""Runs a suite, to learn which of its tests hold, and which mistakes in its API they notice."""

import contextlib
import inspect
import linecache
import signal
import sys
import time
import unittest
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ...processes import restart_clock
from ...questions import NO_ERROR, Grade, Proof, ProveSuite
from ..inspection.isolation import Died, isolated
from ..inspection.subject import InspectedApi
from .gutting import HOOK, Gutting, hooked
from .mutants import Mutant, OwnCode, reached

Tests = dict[str, unittest.TestCase]


def _compile_quickly() -> None:
    # The question is whether a call can be traced, which needs no C++ compiler.
    compile_with, backends = torch.compile, torch.compiler.list_backends

    class Every(list[str]):
        def __contains__(self, name: object) -> bool:
            return True

    def trace_only(function: Any, *, fullgraph: bool = False, **ignored: Any) -> Any:
        return compile_with(function, backend="aot_eager", fullgraph=fullgraph)

    torch.compile = trace_only
    torch.compiler.list_backends = lambda exclude_tags: Every(backends(exclude_tags))


def _failure(test: unittest.TestCase) -> str:
    restart_clock()
    if "_compiled_" in test.id() and torch.compile.__module__ == "torch":
        _compile_quickly()
    result = unittest.TestResult()
    result.failfast = True
    unittest.TestSuite([test]).run(result)  # which sets its class up
    for _, traceback in (*result.errors, *result.failures):
        lines = [line for line in traceback.splitlines()[1:] if line[:1].strip()]
        return lines[0].rpartition("is not true : ")[2][:200]
    return ""


def _outcomes(tests: Tests, code: OwnCode) -> dict[str, tuple[str, list[str], float]]:
    """Returns each test's failure, sites and seconds. They share a child, unless that dies."""

    def outcome(test: unittest.TestCase) -> tuple[str, list[str], float]:
        start = time.process_time()
        with code.running():
            return _failure(test), list(reached), time.process_time() - start

    try:
        return isolated(lambda: {name: outcome(test) for name, test in tests.items()})
    except Died as death:
        if len(tests) == 1:
            return dict.fromkeys(tests, (str(death), [], 0))
        return {name: _outcomes({name: test}, code)[name] for name, test in tests.items()}


def _any_fails(tests: Iterable[unittest.TestCase], seconds: float, change: Any) -> bool:
    """Runs tests in a child, inside the context `change`. An endless loop counts as a failure."""

    def run() -> bool:
        signal.setitimer(signal.ITIMER_PROF, 2 + 3 * seconds)
        with change:
            return any(map(_failure, tests))

    try:
        return isolated(run)
    except Died:
        return True


def _loaded(source: str, **names: Any) -> ModuleType:
    path = Path("tried_suite.py").absolute()
    path.write_text(source, encoding="utf-8")
    linecache.checkcache(str(path))
    module = sys.modules[path.stem] = ModuleType(path.stem)
    vars(module).update(names, __file__=str(path))
    exec(compile(source, path, "exec"), vars(module))
    return module


def _tests(module: ModuleType) -> Tests:
    tests: Tests = {}
    for title, each in list(vars(module).items()):
        if isinstance(each, type) and issubclass(each, unittest.TestCase):
            for name in unittest.defaultTestLoader.getTestCaseNames(each):
                tests[f"{title}.{name}" if name in tests else name] = each(name)
        elif title.startswith("test") and inspect.isfunction(each):
            tests[title] = unittest.FunctionTestCase(each)
    return tests


def _compares(module: ModuleType) -> bool:
    """Returns whether it compares the device with a reference, so that only that side is at issue."""
    return hasattr(module, "reference") and hasattr(module, "api")


def _gut_compared_side(module: Any, gutting: Gutting, source: str) -> None:
    # A suite with compiled tests alone compares those with eager, which must then stay sound.
    if "def test_compiled" in source and "def test_values" not in source:
        own = vars(module.torch) | {"compile": lambda api, **options: gutting.wrapped(api)}
        module.torch = SimpleNamespace(**own)
    else:
        module.api = gutting.wrapped(module.api)


def _noticed_guttings(
    question: ProveSuite, subject: InspectedApi, module: ModuleType, sound: dict[str, float]
) -> dict[str, bool]:
    """Returns, for each way that applies, whether one of the `sound` tests fails."""
    source, names = question.suite, list(sound)
    # A class that has no constructor is only ever named.
    is_named = f"{subject.last}(" not in source.replace("Test" + subject.last, "")
    is_made = not (isinstance(subject.value, type) and is_named) or _compares(module)
    gutting = Gutting(callable(subject.value) and is_made)
    if _compares(module):
        _gut_compared_side(module, gutting, source)
        telling = ("test_values", "test_same_seed", "test_distribution", "test_compiled")
        names = sorted((n for n in names if n.startswith(telling)), key=lambda n: "t32" not in n)[
            :4
        ]
    else:
        module = _loaded(hooked(source, subject.last, gutting.is_called), **{HOOK: gutting.wrapped})
    tests = _tests(module)

    def learn() -> list[Any]:
        passing = [name for name in names if not _failure(tests[name])]
        return [passing, list(gutting.ways), gutting.is_manager]

    try:
        names, ways, gutting.is_manager = isolated(learn)
    except Died:
        return {}
    noticed = {}
    for gutting.way in dict.fromkeys([*ways, *([NO_ERROR] if question.raises else [])]):
        due = [tests[name] for name in names]
        noticed[gutting.way] = _any_fails(due, sum(sound.values()), contextlib.nullcontext())
    return noticed


def _proof(question: ProveSuite) -> Proof:
    sys.path[:0] = filter(None, [question.folder])
    subject, module = InspectedApi.named(question.api), _loaded(question.suite)
    code, tests = OwnCode(subject.value), _tests(module)
    outcomes = _outcomes(tests, code)
    failures = {name: why for name, (why, _, _) in outcomes.items() if why}
    sound = {name: seconds for name, (why, _, seconds) in outcomes.items() if not why}

    def reaching(site: str) -> list[str]:
        return [name for name in sound if site in outcomes[name][1]]

    def is_killed(mutant: Mutant) -> bool:
        due = [tests[name] for name in reaching(mutant.site)]
        return bool(due) and _any_fails(due, sum(sound.values()), code.running(mutant))

    # A mutant would be on both sides of a comparison.
    killed = {each: is_killed(each) for each in code.mutants if not _compares(module)}
    calling = {name: seconds for name, seconds in sound.items() if outcomes[name][1]}
    # Tests that compare share their inputs, so only the first may reach a constructor.
    due = calling if calling and not _compares(module) else sound
    noticed = _noticed_guttings(question, subject, module, due)
    grade = Grade(
        {name: bool(reaching(site)) for site, name in code.branches.items()},
        {mutant.name: is_dead for mutant, is_dead in killed.items()} or noticed,
        {mutant.argument: is_dead for mutant, is_dead in killed.items() if mutant.argument},
    )
    return Proof(failures, noticed, grade)


def prove(question: ProveSuite) -> Proof:
    try:
        return isolated(partial(_proof, question), 1500, warms_up=False)
    except Died as death:
        return Proof(reason=str(death))
