"""Runs a suite with the CPU as its device, to learn which of its tests apply to the API."""

from __future__ import annotations

import importlib.util
import sys
import unittest
from pathlib import Path
from typing import Any

import torch

from .isolation import Died, isolated, restart_clock


def _compile_quickly() -> None:
    """The question is whether a call can be traced, which needs no C++ compiler."""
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
    """All in one child, and each in its own only if that one dies."""
    try:
        return dict(isolated(lambda: {name: _failure(test) for name, test in tests.items()}))
    except Died as death:
        if len(tests) == 1:
            return dict.fromkeys(tests, str(death))
        return {name: _failures({name: test})[name] for name, test in tests.items()}


def failures_on_cpu(source: str) -> dict[str, str]:
    """Why each test fails that does."""
    path = Path("tried_suite.py").absolute()
    path.write_text(source, encoding="utf-8")
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    tests = {
        name: kind(name)
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == path.stem
        for name in unittest.defaultTestLoader.getTestCaseNames(kind)
    }
    return {name: why for name, why in _failures(tests).items() if why}
