"""Tells whether a test calls an API, and where. The profiler is in C, so Dynamo never traces it."""

import contextlib
import cProfile
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from ..messages import ASSERTIONS, CALLED, PLACES, UNSEEN
from .arguments_watch import Wrappers, entry_of


def _codes(value: Any) -> Iterator[CodeType]:
    if isinstance(value, type):
        entry = entry_of(value)
        for member in vars(value).values() if entry == "__init__" else [getattr(value, entry)]:
            yield from _codes(member) if not isinstance(member, type) else ()
        return
    function = inspect.unwrap(getattr(value, "fget", None) or getattr(value, "__func__", value))
    if inspect.isfunction(function):
        # A dispatcher that was made in a function shares its code with others of its kind.
        inner = (
            inspect.getclosurevars(function).nonlocals
            if "<locals>" in function.__qualname__
            else {}
        )
        held = [each.__code__ for each in inner.values() if inspect.isfunction(each)]
        yield from held or [function.__code__]


def _label(value: Any) -> re.Pattern[str] | None:
    """Returns how the profiler names a function that is written in C."""
    if inspect.isbuiltin(value):  # it may be a method that is bound to an object
        value = getattr(type(value.__self__), value.__name__, value)
    if inspect.ismethoddescriptor(value) and not value.__name__.startswith("__"):
        return re.compile(rf"<method '{value.__name__}' of 'torch")
    if inspect.isbuiltin(value):
        return re.compile(rf"<built-in method torch[\w.]*\.{value.__name__}>")
    return None


def _was_called(name: str, ran: list[Any]) -> bool | None:
    try:
        value = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        return False
    if label := _label(value):
        return any(label.match(each) for each in ran if isinstance(each, str))
    codes = set(_codes(value))
    return not codes.isdisjoint(ran) if codes else None


def _assertions(entries: list[Any]) -> int:
    """Counts the calls of `assert...` in the tests' own code. An `assert` statement is no call."""
    own = (
        e for e in entries if "site-packages" not in getattr(e.code, "co_filename", "site-packages")
    )
    callees = (
        call
        for e in own
        if not e.code.co_filename.startswith(sys.base_prefix)
        for call in e.calls or ()
    )
    return sum(
        call.callcount for call in callees if getattr(call.code, "co_name", "").startswith("assert")
    )


class Watch:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.called = ""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Sets `called`. The profiler sees calls that go round the wrappers, as those from a table."""
        self.called = ""
        if not self._names:
            yield
            return
        counts = list(self._names) == [ASSERTIONS]
        wrappers, profile, was_ousted = Wrappers(), cProfile.Profile(), False
        try:
            with wrappers.around([] if counts else self._names), profile:
                hook = sys.getprofile()
                try:
                    yield
                finally:
                    # Torch's own profiler takes the place of this one.
                    was_ousted = sys.getprofile() is not hook
        finally:
            if counts:
                self.called = "" if was_ousted else str(_assertions(profile.getstats()))
            else:
                self.called = self._place(wrappers, profile, was_ousted)

    def _place(self, wrappers: Wrappers, profile: cProfile.Profile, was_ousted: bool) -> str:
        if wrappers.seen:
            return min(wrappers.seen, key=PLACES.index)
        ran = [entry.code for entry in profile.getstats()]
        calls = [_was_called(name, ran) for name in self._names]
        if any(calls) and not wrappers.made_a_context:
            return CALLED
        return UNSEEN if was_ousted or (calls[0] is None and not wrappers.is_complete) else ""
