"""Executes a scenario's statements as the body of a test would be."""

import contextlib
import itertools
import linecache
import sys
import unittest
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any

import torch

from .names import namespace_for

_numbers = itertools.count()
_BEFORE_ANY_CALL = ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.fork")
_refusing: list[bool] = []


def _refuse_programs(event: str, arguments: object) -> None:
    if event in _BEFORE_ANY_CALL:
        raise PermissionError("no program is started while calls are tried")


@cache
def expression(text: str) -> CodeType:
    return compile(text, "<string>", "eval")


def execute(source: str, names: dict[str, Any]) -> None:
    # TorchScript reads the source of a function.
    file = f"scenario_{next(_numbers)}.py"
    linecache.cache[file] = (len(source), None, f"{source}\n".splitlines(keepends=True), file)
    names.update(namespace_for(source))
    exec(compile(source, file, "exec", dont_inherit=True), names)


@contextlib.contextmanager
def test_names(device_type: str = "cpu") -> Iterator[dict[str, Any]]:
    """Yields the variables that a test starts with."""
    if not _refusing:
        _refusing.append(True)
        sys.addaudithook(_refuse_programs)
    if device_type == "lazy":
        torch._C._lazy_ts_backend._init()
    case = unittest.TestCase()
    try:
        yield {"__name__": "__main__", "self": case, "device_type": device_type}
    finally:
        case.doCleanups()
