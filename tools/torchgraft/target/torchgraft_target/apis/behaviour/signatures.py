"""An API's parameters, from its signature, its docstring or its schema."""

import ast
import builtins
import contextlib
import inspect
import re
import sys
import typing
from dataclasses import dataclass
from typing import Any

import torch

from ..grading.own_code import function_of, syntax_of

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


def _tested_for(name: str, tree: ast.AST, scope: dict[str, Any]) -> dict[str, Any]:
    constants: list[str] = []
    kinds: list[Any] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and getattr(node.left, "id", "") == name:
            parts = (part for each in node.comparators for part in ast.walk(each))
            constants += [repr(p.value) for p in parts if isinstance(p, ast.Constant)]
        is_test = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance"
        if is_test and isinstance(node, ast.Call) and getattr(node.args[0], "id", "") == name:
            kind = resolved(ast.unparse(node.args[1]), scope)
            kinds += kind if isinstance(kind, tuple) else [kind]
    return {"constants": tuple(dict.fromkeys(constants)), "kinds": tuple(kinds)}


def _declared(value: Any) -> list[Parameter] | None:
    function = function_of(value)
    scope, tree = getattr(function, "__globals__", {}), syntax_of(function) or ast.Pass()
    try:
        listed = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):
        return None
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    own = [each for each in listed if each.name not in ("self", "cls")]
    if own and all(each.kind in starred for each in own):
        return None
    return [
        Parameter(
            each.name.removesuffix("s") if each.kind == each.VAR_POSITIONAL else each.name,
            resolved(each.annotation, scope),
            None if each.kind == each.VAR_POSITIONAL else each.default,
            each.kind == each.KEYWORD_ONLY,
            each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL),
            **_tested_for(each.name, tree, scope),
        )
        for each in listed
        if each.kind != each.VAR_KEYWORD
    ]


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
        return [declared[1:] if takes_receiver else declared]
    unknown = [[Parameter(f"arg{n}") for n in range(count)] for count in (1, 0, 2)]
    return _documented(value, name)[:3] or unknown
