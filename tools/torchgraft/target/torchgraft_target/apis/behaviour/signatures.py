"""An API's parameters, from its signature, its docstring or its schema."""

import ast
import builtins
import contextlib
import inspect
import re
import sys
import typing
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..grading.own_code import function_of, syntax_of
from .reading import looked_for

NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    """One parameter. Without a docstring, Python 3.10 would fail to write one for its defaults."""

    name: str
    annotation: Any = Any
    default: Any = NO_DEFAULT
    keyword_only: bool = False
    positional_only: bool = False
    # What the API's own code compares it with, or tests it for.
    constants: tuple[str, ...] = ()
    kinds: tuple[Any, ...] = ()
    declared_as: str = ""  # the name that the code knows, which differs for an item of *args

    @property
    def is_required(self) -> bool:
        return self.default is NO_DEFAULT

    @property
    def key(self) -> str:
        by_name = self.keyword_only or not (self.is_required or self.positional_only)
        return f"{self.name}=" if by_name else self.name


class _Names(dict[str, Any]):
    """A namespace that also finds what a module imports only for its type checker."""

    def __missing__(self, name: str) -> Any:
        homes = [builtins, typing, torch, torch.fx, torch.nn]
        homes += [m for key, m in sorted(sys.modules.items()) if key.startswith("torch.") and m]
        found = (vars(home)[name] for home in homes if name in getattr(home, "__dict__", ()))
        return sys.modules[name] if name in sys.modules else next(found, Any)


def resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    for _ in range(2):  # it may be quoted twice
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, {}, _Names(scope))
            except Exception:
                return Any
    return Any if annotation is NO_DEFAULT else annotation


def _guided(parameter: Parameter, name: str, function: Any, depth: int) -> Parameter:
    """Adds what the code looks for in a parameter, and the code to which it is handed."""
    constants, kinds, handed = looked_for(name, function)
    for callee, place in handed[:3] if depth else ():
        for number, other in enumerate(_declared(callee, depth - 1) or ()):
            if place in (number, other.name):
                constants += other.constants
                kinds += [other.annotation, *other.kinds] * (parameter.annotation is Any)
    kinds = [each for n, each in enumerate(kinds) if each is not Any and each not in kinds[:n]]
    return replace(parameter, constants=tuple(dict.fromkeys(constants))[:8], kinds=tuple(kinds))


def _keywords(starred: Parameter, function: Any) -> list[Parameter]:
    """Returns what `**kwargs` may hold: the keys that the code reads, and the options of its callee."""
    code = ast.unparse(syntax_of(function) or ast.Pass())
    keys = re.findall(rf"\b{starred.name}(?:\.get\(|\.pop\(|\[)'([a-z_]+)'", code)
    found = [replace(starred, name=key, default=None) for key in dict.fromkeys(keys)]
    for callee, place in looked_for(starred.name, function)[2]:
        options = [e for e in _declared(callee, 0) or () if place is None and e.key.endswith("=")]
        found += [replace(each, declared_as=starred.name) for each in options[:4]]
    return found or [replace(starred, name="extra", default=None)]


def _declared(value: Any, depth: int = 1) -> list[Parameter] | None:
    function = function_of(value)
    try:
        listed = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):
        return None
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    own = [each for each in listed if each.name not in ("self", "cls")]
    if own and all(each.kind in starred for each in own):
        return None
    found = []
    for each in own:
        kind = resolved(each.annotation, getattr(function, "__globals__", {}))
        is_named, is_placed = each.kind == each.KEYWORD_ONLY, each.kind == each.POSITIONAL_ONLY
        one = Parameter(each.name, kind, each.default, is_named, is_placed, declared_as=each.name)
        one = _guided(one, each.name, function, depth)
        if each.kind == each.VAR_POSITIONAL:
            names = (each.name.removesuffix("s") + suffix for suffix in ("", "2"))
            found += [replace(one, name=n, default=None, positional_only=True) for n in names]
        elif each.kind == each.VAR_KEYWORD:
            taken = {other.name for other in own}
            keywords = _keywords(one, function) if depth else []
            found += [other for other in keywords if other.name not in taken]
        else:
            found.append(one)
    return found


def _documented(value: Any, name: str) -> list[list[Parameter]]:
    """Reads signatures from the first lines of a docstring, where code written in C has them."""
    text = inspect.getdoc(value.__init__ if isinstance(value, type) else value) or ""  # type: ignore[misc]
    text += "\n" + (inspect.getdoc(value) or "") if isinstance(value, type) else ""
    found = []
    pattern = rf"^(?:\d\. )?(?:[\w.]*{re.escape(name)}|__init__)(\(.*?\))(?: -> .*)?$"
    for listed in re.findall(pattern, text, re.MULTILINE):
        listed = re.sub(r"<[^<>]*>|\w+(::\w+)+", "None", listed)
        with contextlib.suppress(SyntaxError):
            arguments: ast.arguments = ast.parse(f"def f{listed}: ...").body[0].args  # type: ignore[attr-defined]
            optional = arguments.args[len(arguments.args) - len(arguments.defaults) :]
            found.append(
                [
                    Parameter(
                        each.arg,
                        resolved(ast.unparse(each.annotation), {}) if each.annotation else Any,
                        None if each in (*optional, *arguments.kwonlyargs) else NO_DEFAULT,
                    )
                    for each in (*arguments.args, *arguments.kwonlyargs)
                    if each.arg != "self"
                ]
            )
    return found


def signatures_of(value: Any, name: str, takes_receiver: bool = False) -> list[list[Parameter]]:
    """Returns the signatures, the likeliest first. A receiver is left out."""
    if (declared := _declared(value)) is not None:
        is_unnamed = takes_receiver and "self" not in inspect.signature(value).parameters
        return [declared[is_unnamed:]]
    unknown = [[Parameter(f"arg{n}") for n in range(count)] for count in (1, 0, 2)]
    return _documented(value, name)[:3] or unknown
