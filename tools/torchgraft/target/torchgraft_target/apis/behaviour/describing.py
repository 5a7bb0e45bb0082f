"""What a test can say of a value: expressions, each with the literal that it equals."""

import collections.abc
import contextlib
import dataclasses
import inspect
import io
import os
import re
import types
import typing
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from .literals import literal_or_none
from .names import name_of
from .recipes import DATA
from .running import expression

# A key may start with a mark, which says how it is asserted. Otherwise it is by equality.
IS, INSTANCE, HAS = "is ", "instance ", "has "
Facts = dict[str, str]

_MOST_LISTED = 16
_MOST_ITEMS = 4
_MOST_LINES = 20
_MOST_ATTRIBUTES = 60
_LONGEST = 110
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype)
_OPAQUE = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_SPECIAL = [(resolve_name(name), forms) for name, forms in DATA["facts"].items()]
_CLOSED = tuple(map(resolve_name, DATA["lists"]["closed_types"]))
# A printed tensor names its device, unless that is the CPU.
_PRINTED = re.compile(r"\btensor\(")
# They change when they are read, or say where and when something was made.
_UNREAD = re.compile(
    r"^(meta|stack_trace|next|prev|code|graph|inlined_graph|code_with_constants|T_destination)$"
    r"|time(?!out)|^id$|pid|thread_?id|host|^_abc|^__|lock$|cache$|sequence_nr|^_cdata|version"
)


def _attributes(value: Any, private: bool) -> list[str]:
    kind = type(value)
    if dataclasses.is_dataclass(value):
        own = [each.name for each in dataclasses.fields(value)]
    else:
        own = [*getattr(kind, "_fields", ()), *getattr(value, "__dict__", ())]
    readable = (property, types.GetSetDescriptorType, types.MemberDescriptorType)
    members = ((name, each) for base in kind.__mro__[:-1] for name, each in vars(base).items())
    own += [name for name, each in members if isinstance(each, readable)]
    names = (name for name in dict.fromkeys(own) if str(name).isidentifier())
    wanted = [n for n in names if not _UNREAD.search(n) and (private or not n.startswith("_"))]
    return sorted(wanted, key=lambda name: name.startswith("_"))[:_MOST_ATTRIBUTES]


def _is_alias(one: Any, other: Any) -> bool:
    with contextlib.suppress(RuntimeError):  # not every tensor has a storage
        if {type(one), type(other)} <= {torch.Tensor, torch.nn.Parameter} and one.numel():
            is_shared = one.untyped_storage()._cdata == other.untyped_storage()._cdata
            return bool(is_shared and one.storage_offset() == other.storage_offset())
    return False


class Description:
    """Collects facts about a value. `known` are the test's variables; `private` adds hidden state."""

    def __init__(self, known: dict[str, Any], private: bool = False) -> None:
        self.facts: Facts = {}
        self._known, self._private = known, private
        self._seen: set[int] = set()
        self._alive: list[Any] = []  # or an id could come up again

    def _try(self, text: str, read: Callable[[], Any], depth: int = 0) -> None:
        with contextlib.suppress(Exception):
            self.add(text, read(), depth)

    def add(self, text: str, value: Any, depth: int) -> None:
        if text not in self._known:
            self._identify(text, value)
        written = literal_or_none(value)
        if written is not None and len(written) <= _LONGEST and not _PRINTED.search(written):
            self.facts[text] = written
        elif isinstance(value, str):
            self._text(text, value)
        elif isinstance(value, bytes | io.BytesIO):
            self._saved(text, value)
        elif typing.get_origin(value):
            self._try(f"typing.get_args({text})", lambda: typing.get_args(value), depth)
        elif isinstance(value, _OPAQUE):
            self._opaque(text, value)
        elif depth > 0 and id(value) not in self._seen and not isinstance(value, _PLAIN):
            self._seen.add(id(value))
            self._alive.append(value)
            for form in _forms(value, self._private):
                self._try(form.replace("{}", text), partial(_read, form, value), depth - 1)

    def _opaque(self, text: str, value: Any) -> None:
        if inspect.ismethod(value):  # one that an object keeps, to call it later
            self.facts[f"{text}.__name__"] = repr(value.__name__)
            self._identify(f"{text}.__self__", value.__self__)
        elif name := name_of(value):
            self.facts.setdefault(IS + text, name)

    def _identify(self, text: str, value: Any) -> None:
        if isinstance(value, _PLAIN[:-1]) or (isinstance(value, tuple) and not value):
            return
        same = [name for name, each in self._known.items() if each is value and name != text]
        if same and not isinstance(value, torch.dtype):
            self.facts[IS + text] = same[0]
        elif shared := [name for name, each in self._known.items() if _is_alias(value, each)]:
            self.facts[f"{text}.data_ptr()"] = f"{shared[0]}.data_ptr()"
        elif text == "result" and not isinstance(value, _OPAQUE):
            kinds = (name for base in type(value).__mro__[:-1] if (name := name_of(base)))
            if (kind := next(kinds, "")) not in ("", "tuple", "list", "dict"):
                self.facts[INSTANCE + text] = kind

    def _text(self, text: str, value: str) -> None:
        lines = [line.strip().split(";")[0] for line in _PRINTED.split(value)[0].splitlines()]
        telling = [w for line in lines if len(line) > 8 and (w := literal_or_none(line))]
        for number, line in enumerate(telling[:_MOST_LINES]):
            self.facts[f"{HAS}{text}  # {number}"] = line
        # Of any other path, what exists depends on the machine.
        folder = getattr(self._known.get("folder"), "name", None)
        if not (isinstance(folder, str) and value.startswith(folder)):
            return
        paths = {**self._known, "folder.name": folder}
        if same := [
            n for n, each in paths.items() if isinstance(each, str) and each == value and n != text
        ]:
            self.facts[text] = same[0]
        else:
            self._try(f"os.path.exists({text})", Path(value).exists)
            self._contents(text, value)
            self._loaded(text, lambda: value)

    def _saved(self, text: str, value: bytes | io.BytesIO) -> None:
        if isinstance(value, io.BytesIO):
            text, value = f"{text}.getvalue()", value.getvalue()
        data = value
        if data:
            self._loaded(f"io.BytesIO({text})", lambda: io.BytesIO(data))
            self.facts[f"{text}[:2]"] = repr(data[:2])

    def _contents(self, text: str, path: str) -> None:
        if Path(path).is_dir():
            self._try(f"sorted(os.listdir({text}))", lambda: sorted(os.listdir(path)))  # noqa: PTH208
        elif zipfile.is_zipfile(path):
            self.facts[f"zipfile.is_zipfile({text})"] = "True"

    def _loaded(self, text: str, source: Callable[[], Any]) -> None:
        """Describes what was saved, by loading it again."""
        self._try(f"torch.load({text})", lambda: torch.load(source(), weights_only=True), 2)
        self._try(f"torch.jit.load({text}).code", lambda: torch.jit.load(source()).code)


def _item_forms(value: Any) -> list[str]:
    if isinstance(value, collections.abc.Mapping):
        keys = [key for each in list(value)[-_MOST_ITEMS:] if (key := literal_or_none(each))]
        return ["list({})", "len({})", *(f"{{}}[{key}]" for key in keys)]
    if isinstance(value, collections.abc.MappingView):
        return ["list({})", "len({})"]
    if hasattr(type(value), "__len__") and not hasattr(value, "_fields"):
        is_indexed = hasattr(type(value), "__getitem__")
        places = range(min(len(value), _MOST_ITEMS)) if is_indexed else ()
        return ["len({})", *(f"{{}}[{place}]" for place in places)]
    return []


def _forms(value: Any, private: bool) -> Iterator[str]:
    """Yields expressions for the parts of a value, with `{}` in its place."""
    yield from next((forms for kind, forms in _SPECIAL if isinstance(value, kind)), ())
    if isinstance(value, _CLOSED):
        return
    if type(value).__module__.startswith("sympy"):
        yield "str({})"
        return
    yield from _item_forms(value)
    yield from (f"{{}}.{name}" for name in _attributes(value, private))
    if isinstance(value, torch.nn.Module):
        yield from (f"{{}}.{name}" for name in [*value._parameters.keys(), *value._buffers.keys()])
    has_own_text = any("__repr__" in vars(base) for base in type(value).__mro__[:-1])
    if has_own_text and not (_attributes(value, False) or hasattr(value, "__len__")):
        yield "str({})"


def _read(form: str, value: Any) -> Any:
    is_listed = "tolist" in form
    if is_listed and len(value.flatten() if torch.is_tensor(value) else value) > _MOST_LISTED:
        raise ValueError("too long to read")
    found = eval(
        expression(form.replace("{}", "value")), {"value": value, "torch": torch, "os": os}
    )
    is_list_of_keys = form == "list({})" and literal_or_none(found) is None
    is_kept = form.removeprefix("{}.") in getattr(value, "__dict__", ())
    is_of_the_cpu = form == "{}.is_shared()" and not found  # a device's memory counts as shared
    if is_list_of_keys or is_of_the_cpu or (inspect.ismethod(found) and not is_kept):
        raise ValueError("it says nothing")
    return found


def described(text: str, value: Any, known: dict[str, Any], private: bool = False) -> Facts:
    description = Description(known, private)
    with contextlib.suppress(Exception):  # what was found until then still holds
        description.add(text, value, 4)
    return description.facts
