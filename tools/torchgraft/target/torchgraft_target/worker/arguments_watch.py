"""Tells whether an API itself is given tensors on the device, and not only the test around it."""

import contextlib
import ctypes
import functools
import gc
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..messages import CALLED, NO_TENSOR, OFF_DEVICE, ON_CPU, ON_DEVICE

_Context = contextlib._GeneratorContextManager
_DEEPEST = 4
_HOST = {"cpu", "meta"}
_OF_C = (type(str.join), type(len), type(vars(int)["real"]))


def _devices(value: Any, depth: int = 0) -> Iterator[tuple[str, bool]]:
    """Yields the type of each device in a value, and whether that of a tensor or a storage."""
    if isinstance(value, torch.Tensor | torch.UntypedStorage | torch.TypedStorage):
        yield getattr(value, "_untyped_storage", value).device.type, True
    elif isinstance(value, torch.device):
        yield value.type, False
    elif isinstance(value, torch.Generator | torch.Stream):
        yield value.device.type, False
    elif depth < _DEEPEST:
        if isinstance(value, torch.nn.Module):
            value = [*value.parameters(), *value.buffers()]
        elif isinstance(value, torch.optim.Optimizer):
            value = [group["params"] for group in getattr(value, "param_groups", ())]
        items = value.values() if isinstance(value, dict) else value
        for item in items if isinstance(value, dict | list | tuple) else ():
            yield from _devices(item, depth + 1)


def _place_of_call(given: Any, result: Any) -> str:
    try:
        with torch._C.DisableTorchFunction():  # a subclass may count what is asked of it
            taken, made = set(_devices(given)), set(_devices(result))
    except Exception:  # reading an unknown object may raise anything
        return CALLED
    if {kind for kind, _ in taken | made} - _HOST:
        return ON_DEVICE
    if any(is_tensor for _, is_tensor in taken):
        return ON_CPU
    return OFF_DEVICE if taken or made else NO_TENSOR


def entry_of(kind: type) -> str:
    """Returns the method that does a class's work. To make a module or a context is not to use it."""
    forward = getattr(kind, "forward", torch.nn.Module.forward)
    if issubclass(kind, torch.nn.Module) and forward is not torch.nn.Module.forward:
        return "forward"
    return "__enter__" if inspect.isfunction(getattr(kind, "__enter__", None)) else "__init__"


def _places(name: str) -> Iterator[tuple[Any, str]]:
    """Yields where a test may find the API: its owner, and the modules that imported it."""
    path, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    if isinstance(value := getattr(owner, last), type):
        owner, last = value, entry_of(value)
        if inspect.isfunction(getattr(owner, last)):
            yield owner, last
        return
    if not isinstance(owner, type) and inspect.isroutine(getattr(type(owner), last, None)):
        owner = type(owner)
    if callable(value) or inspect.isdatadescriptor(value):
        yield owner, last
    for module in list(sys.modules.values()) if callable(value) else ():
        held = list(getattr(module, "__dict__", {}).items()) if module is not owner else []
        yield from ((module, alias) for alias, each in held if each is value)


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replaces an attribute for a while, also of a type that is written in C and refuses that."""
    own = vars(owner)
    before = [own[name]] if name in own else []
    try:
        setattr(owner, name, value)
        put, drop = functools.partial(setattr, owner), functools.partial(delattr, owner)
    except TypeError:
        if not isinstance(inspect.getattr_static(owner, name), _OF_C):
            raise  # an operator, which Python does not look up by its name
        (members,) = gc.get_referents(own)
        put, drop = members.__setitem__, members.pop
        put(name, value)

    def forget_lookups() -> None:
        if isinstance(owner, type):
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    forget_lookups()
    try:
        yield
    finally:
        put(name, *before) if before else drop(name)
        forget_lookups()


class Wrappers:
    """Notes where each call of some APIs runs. They see every thread, as backward has its own."""

    def __init__(self) -> None:
        self.seen: set[str] = set()
        self.is_complete = False  # the first of the names could be wrapped
        self.made_a_context = False  # by `@contextmanager`, which runs nothing until it is entered
        self._is_reading = False  # reading a tensor may call the very API

    def _note(self, given: Any, result: Any) -> None:
        if not (self._is_reading or ON_DEVICE in self.seen):
            self._is_reading = True
            self.seen.add(_place_of_call(given, result))
            self._is_reading = False

    def _note_on_entering(self, given: Any, context: Any) -> None:
        def enter(own: Any) -> Any:
            self._note(given, None)
            return _Context.__enter__(own)

        self.made_a_context = True
        context.__class__ = type(_Context.__name__, (_Context,), {"__enter__": enter})

    def _noting(self, real: Any) -> Any:
        @functools.wraps(real)
        def noting(*args: Any, **kwargs: Any) -> Any:
            result = None
            try:
                return (result := real(*args, **kwargs))
            finally:
                note = self._note_on_entering if type(result) is _Context else self._note
                note((args, kwargs), result)

        return noting

    def _wrapper(self, owner: Any, name: str) -> Any:
        real = getattr(owner, name)
        if not isinstance(owner, type):
            return self._noting(real)
        member = inspect.getattr_static(owner, name)
        if hasattr(member, "__set__"):
            return property(self._noting(member.__get__), self._noting(member.__set__))
        if isinstance(member, classmethod):
            return classmethod(self._noting(member.__func__))
        is_static = isinstance(member, staticmethod) or not hasattr(member, "__get__")
        return staticmethod(self._noting(real)) if is_static else self._noting(real)

    @contextlib.contextmanager
    def around(self, names: Sequence[str]) -> Iterator[None]:
        """Wraps the APIs. A wrapper can change a test, so the outcome of that run does not count."""
        with contextlib.ExitStack() as undo:
            for name in names:
                with contextlib.suppress(ImportError, AttributeError, TypeError, ValueError):
                    for owner, last in list(_places(name)):
                        undo.enter_context(_replaced(owner, last, self._wrapper(owner, last)))
                        self.is_complete |= name == names[0]
            self.seen.clear()
            yield
