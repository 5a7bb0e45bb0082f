"""Expressions that read state which an API may change: the process's, or its receiver's."""

import contextlib
import dis
import inspect
import logging
import re
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..grading.own_code import function_of
from ..inspection.subject import InspectedApi
from . import recipes
from .names import name_of, snake
from .signatures import signatures_of

_VERBS = {"set", "get", "is", "are", "use", "override", "enable", "enabled", "current", "has"}
_GETTER = re.compile(r"^_?(is|are|get|try_get|has|current|active|in|can|jit_can)(_|$)|_enabled$")
_SETTER = re.compile(r"(^|_)(set|use|override|enable)(_|$)")


@dataclass(frozen=True)
class Probe:
    text: str
    restore: str = ""  # a statement that has the test put it back at its end
    is_counterpart: bool = False  # it reads just what the API sets


def subject_words(name: str) -> set[str]:
    return set(snake(name).split("_")) - _VERBS


def _needs(value: Any, name: str, is_method: bool) -> int:
    """Counts the required arguments. With no signature at all, the name has to tell."""
    first, *others = signatures_of(value, name, is_method)
    is_unknown = others and [each.name for each in first] == ["arg0"] and not others[0]
    return int(bool(_SETTER.search(name))) if is_unknown else sum(p.is_required for p in first)


def _functions(owner: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yields each function's name, its value, and whether it takes a receiver."""
    for name in sorted(dir(owner)):
        static = inspect.getattr_static(owner, name, None)
        with contextlib.suppress(Exception):
            if static is not None and inspect.isroutine(value := getattr(owner, name)):
                is_bound = isinstance(static, staticmethod | classmethod)
                yield name, value, isinstance(owner, type) and not is_bound


def counterpart(subject: InspectedApi, wanted: str) -> str:
    """Returns the name of the "getter" of a setter, or of the "setter" of a getter."""
    own, other = (_SETTER, _GETTER) if wanted == "getter" else (_GETTER, _SETTER)
    is_due = own.search(subject.last) or (wanted == "setter" and not _SETTER.search(subject.last))
    for name, value, is_method in _functions(subject.owner) if is_due else ():
        fits = other.search(name) or (wanted == "getter" and not _SETTER.search(name))
        is_alike = name != subject.last and subject_words(name) == subject_words(subject.last)
        if fits and is_alike and _needs(value, name, is_method) == (wanted == "setter"):
            return name
    return ""


def _getters(owner: Any, prefix: str, subject: InspectedApi, receiver: str) -> Iterator[Probe]:
    functions = list(_functions(owner))
    is_small = len(functions) < 80 or isinstance(owner, type)
    for name, value, is_method in functions:
        is_related = is_small or subject_words(name) & subject_words(subject.last) - {"jit"}
        if not (_GETTER.search(name) and is_related) or name == subject.last:
            continue
        if (receiver or not is_method) and not _needs(value, name, is_method):
            yield Probe(f"{receiver if is_method else prefix}.{name}()")


def _assigned_globals(function: Any) -> set[str]:
    return {each.argval for each in dis.get_instructions(function) if each.opname == "STORE_GLOBAL"}


def _globals(subject: InspectedApi) -> Iterator[Probe]:
    """Yields a probe for each global that the API's code names."""
    members = vars(subject.value).values() if isinstance(subject.value, type) else [subject.value]
    for function in filter(None, map(function_of, members)):
        module = function.__globals__["__name__"]
        for name in function.__code__.co_names:
            value, text = function.__globals__.get(name, sys), f"{module}.{name}"
            if isinstance(value, dict | list | set):
                fill = "extend" if isinstance(value, list) else "update"
                refill = f"self.addCleanup({text}.{fill}, {text}.copy())"
                yield Probe(text, f"{refill}\nself.addCleanup({text}.clear)")
            elif isinstance(value, threading.local):
                yield Probe(text)
            elif isinstance(value, bool | int | str | None) or name in _assigned_globals(function):
                yield Probe(text, f"self.addCleanup(setattr, {module}, {name!r}, {text})")


def _loggers(subject: InspectedApi) -> Iterator[Probe]:
    names = sorted(logging.root.manager.loggerDict) if "log" in subject.name else []
    for name in (each for each in names if each.startswith("torch") and each.count(".") < 2):
        logger = f"logging.getLogger({name!r})"
        yield Probe(f"{logger}.level", f"self.addCleanup({logger}.setLevel, {logger}.level)")


def probes_of(subject: InspectedApi, receiver: str) -> list[Probe]:
    """Returns all probes for an API. For a method, `receiver` is the variable of its object."""
    prefix = subject.name.rpartition(".")[0]
    is_of_tensors = subject.name.startswith("torch.Tensor.")
    found = [] if is_of_tensors else list(_getters(subject.owner, prefix, subject, receiver))
    if getter := counterpart(subject, "getter"):
        text = f"{receiver or prefix}.{getter}()"
        restore = "" if receiver else f"self.addCleanup({subject.name}, {text})"
        found.insert(0, Probe(text, restore, is_counterpart=True))
    neighbours = vars(subject.owner) if inspect.ismodule(subject.owner) else {}
    for name, value in sorted(neighbours.items()):
        is_own = isinstance(value, type) and value.__module__ == subject.owner.__name__
        if is_own and subject_words(name) & subject_words(subject.last) and name_of(value):
            found += _getters(value, name_of(value), subject, "")
    found += [
        *map(Probe, recipes.DATA["lists"]["probes"]),
        *_globals(subject),
        *_loggers(subject),
    ]
    return list({probe.text: probe for probe in reversed(found)}.values())[::-1]
