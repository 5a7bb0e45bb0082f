"""Runs a suite with the CPU as its device, to learn which of its tests apply to the API."""

import linecache
import sys
import unittest
from collections.abc import Collection
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ...processes import restart_clock
from ...questions import NO_ERROR, Proof, ProveSuite
from .gutting import HOOK, Gutting, hooked
from .isolation import Died, isolated
from .subject import InspectedApi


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
    test.run(result)
    for _, traceback in (*result.errors, *result.failures):
        lines = [line for line in traceback.splitlines()[1:] if line[:1].strip()]
        return lines[0].rpartition("is not true : ")[2][:200]
    return ""


def _failures(tests: dict[str, unittest.TestCase]) -> dict[str, str]:
    """Runs all tests in one child, and each in its own only if that one dies."""
    try:
        return isolated(lambda: {name: _failure(test) for name, test in tests.items()})
    except Died as death:
        if len(tests) == 1:
            return dict.fromkeys(tests, str(death))
        return {name: _failures({name: test})[name] for name, test in tests.items()}


def _loaded(source: str, **names: Any) -> ModuleType:
    path = Path("tried_suite.py").absolute()
    path.write_text(source, encoding="utf-8")
    linecache.checkcache(str(path))
    module = sys.modules[path.stem] = ModuleType(path.stem)
    vars(module).update(names, __file__=str(path))
    exec(compile(source, path, "exec"), vars(module))
    return module


def _tests(module: ModuleType) -> dict[str, unittest.TestCase]:
    return {
        name: kind(name)
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == module.__name__
        for name in unittest.defaultTestLoader.getTestCaseNames(kind)
    }


def _gut_compared_side(module: Any, gutting: Gutting, source: str) -> None:
    # A suite with compiled tests alone compares those with eager, which must then stay sound.
    if "def test_compiled" in source and "def test_values" not in source:
        own = vars(module.torch) | {"compile": lambda api, **options: gutting.wrapped(api)}
        module.torch = SimpleNamespace(**own)
    else:
        module.api = gutting.wrapped(module.api)


def _noticed_guttings(
    source: str, subject: InspectedApi, without: Collection[str], raises: bool
) -> dict[str, bool]:
    """Returns, for each way that applies, whether a test fails. `raises` says that the API has errors."""
    # A class that has no constructor is only ever named.
    is_made = not isinstance(subject.value, type) or f"{subject.last}(" in source.replace(
        "Test" + subject.last, ""
    )
    gutting = Gutting(callable(subject.value) and (is_made or "reference" in source))
    module = _loaded(source)
    # A suite that compares the device with a reference is about a fault of the device's side.
    if compares := hasattr(module, "reference") and hasattr(module, "api"):
        _gut_compared_side(module, gutting, source)
    else:
        module = _loaded(hooked(source, subject.last, gutting.is_called), **{HOOK: gutting.wrapped})
    tests = {name: test for name, test in _tests(module).items() if name not in without}
    if compares:
        telling = ("test_values", "test_same_seed", "test_distribution", "test_compiled")
        tests = {name: test for name, test in tests.items() if name.startswith(telling)}
        tests = dict(sorted(tests.items(), key=lambda each: "float32" not in each[0])[:4])

    def learn() -> list[Any]:
        sound = [name for name, test in tests.items() if not _failure(test)]
        return [sound, list(gutting.ways), gutting.is_manager]

    try:
        sound, ways, gutting.is_manager = isolated(learn)
    except Died:
        return {}
    noticed = {}
    for gutting.way in dict.fromkeys([*ways, *([NO_ERROR] if raises else [])]):
        try:
            noticed[gutting.way] = isolated(lambda: any(_failure(tests[name]) for name in sound))
        except Died:
            noticed[gutting.way] = True
    return noticed


def prove(question: ProveSuite) -> Proof:
    subject = InspectedApi.named(question.api)
    tried = _failures(_tests(_loaded(question.suite))) if question.drops_tests else {}
    failures = {name: why for name, why in tried.items() if why}
    return Proof(failures, _noticed_guttings(question.suite, subject, failures, question.raises))
