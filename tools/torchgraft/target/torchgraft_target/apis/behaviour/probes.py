"""Expressions that read state which an API may change: the process's, or its receiver's."""

import contextlib
import inspect
import logging
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any

from ..inspection.subject import InspectedApi
from . import recipes
from .names import name_of, packages, snake
from .reading import outer_reads
from .signatures import signatures_of

_VERBS = {"set", "get", "is", "are", "use", "override", "enable", "enabled", "current", "has"}
_GETTER = re.compile(r"^_?(is|are|get|try_get|has|current|active|in|can|jit_can)(_|$)|_enabled$")
_SETTER = re.compile(r"(^|_)(set|use|override|enable)(_|$)")


@dataclass(frozen=True)
class Probe:
    text: str
    restore: str = ""  # a statement that has the test put it back at its end
    is_counterpart: bool = False  # it reads just what the API sets

    @property
    def is_global(self) -> bool:
        return self.text.partition(".")[0] in packages


@cache
def subject_words(name: str) -> set[str]:
    return set(snake(name).split("_")) - _VERBS


def _needs(value: Any, name: str, is_method: bool) -> int:
    """Counts the required arguments. With no signature at all, the name has to tell."""
    first, *others = signatures_of(value, name, is_method)
    is_unknown = others and [each.name for each in first] == ["arg0"] and not others[0]
    return int(bool(_SETTER.search(name))) if is_unknown else sum(p.is_required for p in first)


def functions_of(owner: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yields each function's name, its value, and whether it takes a receiver."""
    for name in sorted(dir(owner)):
        static = inspect.getattr_static(owner, name, None)
        with contextlib.suppress(Exception):
            if static is not None and inspect.isroutine(value := getattr(owner, name)):
                is_bound = isinstance(static, staticmethod | classmethod)
                yield name, value, isinstance(owner, type) and not is_bound


def _counterpart(owner: Any, last: str, wanted: str) -> str:
    """Returns the name of the "getter" of a setter, or of the "setter" of a getter."""
    is_setter = bool(_SETTER.search(last))
    for name in dir(owner) if is_setter == (wanted == "getter") else ():
        if is_setter != bool(_SETTER.search(name)) and subject_words(name) == subject_words(last):
            value = getattr(owner, name, None)
            if inspect.isroutine(value) and _needs(value, name, isinstance(owner, type)) == (
                not is_setter
            ):
                return name
    return ""


def _getter(text: str, owner: Any) -> Probe:
    """Makes the probe of a global getter. Its setter, if it has one, puts the state back."""
    prefix, _, name = text.rpartition(".")
    setter = _counterpart(owner, name, "setter")
    return Probe(f"{text}()", setter and f"self.addCleanup({prefix}.{setter}, {text}())")


def _getters(owner: Any, prefix: str, subject: InspectedApi, receiver: str) -> Iterator[Probe]:
    functions = list(functions_of(owner))
    is_small = len(functions) < 80 or isinstance(owner, type)
    for name, value, is_method in functions:
        is_related = is_small or subject_words(name) & subject_words(subject.last) - {"jit"}
        if not (_GETTER.search(name) and is_related) or (name == subject.last and receiver):
            continue
        if (receiver or not is_method) and not _needs(value, name, is_method):
            yield Probe(f"{receiver}.{name}()") if is_method else _getter(f"{prefix}.{name}", owner)


def _from_its_code(subject: InspectedApi) -> Iterator[Probe]:
    """Yields a probe for each global variable and each getter that the API's code names."""
    for text, value, is_called, _ in outer_reads(subject.value):
        holder, _, name = text.rpartition(".")
        if text.partition(".")[0] not in packages or name.startswith("__"):
            continue
        if is_called:
            with contextlib.suppress(Exception):
                yield from [_getter(text, resolve_name(holder))] if _GETTER.search(name) else ()
        elif isinstance(value, dict | list | set):
            fill = "extend" if isinstance(value, list) else "update"
            refill = f"self.addCleanup({text}.{fill}, {text}.copy())"
            yield Probe(text, f"{refill}\nself.addCleanup({text}.clear)")
        elif isinstance(value, threading.local):
            yield Probe(text)
        elif not (callable(value) or inspect.ismodule(value) or "log" in name or value is ...):
            yield Probe(text, f"self.addCleanup(setattr, {holder}, {name!r}, {text})")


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
    if inspect.isroutine(subject.value) and (
        getter := _counterpart(subject.owner, subject.last, "getter")
    ):
        text = f"{receiver or prefix}.{getter}()"
        restore = "" if receiver else f"self.addCleanup({subject.name}, {text})"
        found.insert(0, Probe(text, restore, is_counterpart=True))
    neighbours = vars(subject.owner) if inspect.ismodule(subject.owner) else {}
    for name, value in sorted(neighbours.items()):
        is_own = isinstance(value, type) and value.__module__ == subject.owner.__name__
        if is_own and subject_words(name) & subject_words(subject.last) and name_of(value):
            found += _getters(value, name_of(value), subject, "")
    found += [
        *_from_its_code(subject),
        *map(Probe, recipes.DATA["lists"]["probes"]),
        *_loggers(subject),
    ]
    return list({probe.text: probe for probe in reversed(found)}.values())[::-1]
