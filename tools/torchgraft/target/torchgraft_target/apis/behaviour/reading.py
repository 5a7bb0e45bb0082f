"""Reads from an API's code what its conditions depend on, and which values they look for."""

import ast
import builtins
import contextlib
import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from ..grading.mutants import conditions_of, site_of
from ..grading.own_code import function_of, own_functions, parts_of, syntax_of
from .literals import literal_or_none
from .names import name_of

_DOTTED = re.compile(r"[A-Za-z_][\w.]*")
_HAVING = {"startswith": "{}a", "endswith": "a{}", "split": "a{}b", "rpartition": "a{}b"}
_OF_CONTAINERS = {*dir(dict), *dir(list), *dir(str), *dir(set)}


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


@cache
def _sources(tree: ast.AST) -> dict[str, set[str]]:
    """Returns, for each variable, all names from which it is computed."""
    sources: dict[str, set[str]] = {}
    for node in [*ast.walk(tree)] * 2:
        value = getattr(node, "value", None) or getattr(node, "iter", None)
        for target in getattr(node, "targets", [getattr(node, "target", None)]):
            if target and value and not isinstance(target, ast.Attribute):
                used = {each for name in _names(value) for each in (name, *sources.get(name, ()))}
                for name in _names(target):
                    sources.setdefault(name, set()).update(used)
    return sources


def _inputs(node: ast.AST, tree: ast.AST) -> set[str]:
    return {each for name in _names(node) for each in (name, *_sources(tree).get(name, ()))}


def condition_inputs(tree: ast.FunctionDef) -> Iterator[tuple[str, set[str]]]:
    """Yields the site of each condition and loop, and the parameters that it may depend on."""
    own = {each.arg for each in ast.walk(tree.args) if isinstance(each, ast.arg)}
    for node in parts_of(tree):
        loops = [(node, node.iter)] if isinstance(node, ast.For) else []
        for place, test in (*loops, *((each, each) for each in conditions_of(node))):
            # An inner function gets its values in ways that are not followed.
            yield site_of(place), (_inputs(test, tree) & own) or own


def _value(node: ast.AST, function: Any) -> Any:
    """Evaluates a name or a literal as the function would. Anything else gives `...`."""
    scope = dict(function.__globals__) if "self" in _names(node) else function.__globals__
    with contextlib.suppress(Exception):
        if "self" in _names(node):
            scope["self"] = scope[function.__qualname__.partition(".")[0]]
        is_local = _names(node).intersection(function.__code__.co_varnames) - {"self"}
        if not (is_local or any(isinstance(each, ast.Call) for each in ast.walk(node))):
            return eval(ast.unparse(node), scope)
    return ...


def _compared_with(node: ast.Compare, function: Any) -> Iterator[Any]:
    for value in (_value(side, function) for side in (node.left, *node.comparators)):
        is_many = isinstance(value, list | tuple | set | dict | frozenset)
        yield from sorted(value, key=repr)[:4] if is_many and value else [value]
        if type(value) is int:
            yield from (value + 1, value - 1)
        if isinstance(value, str) and isinstance(node.ops[0], ast.In | ast.NotIn):
            yield f"a{value}b"


def looked_for(name: str, function: Any) -> tuple[list[str], list[Any], list[tuple[Any, Any]]]:
    """Returns what code does with a parameter.

    That is the constants that it is compared with, the classes that it is tested for, and each
    function that it is handed to, with its position or keyword there.
    """
    values: list[Any] = []
    kinds: list[Any] = []
    handed: list[tuple[Any, Any]] = []
    tree = syntax_of(function) or ast.Pass()
    for node in parts_of(tree):
        if not (isinstance(node, ast.Compare | ast.Call) and name in _inputs(node, tree)):
            continue
        if isinstance(node, ast.Compare):
            values += _compared_with(node, function)
        elif (callee := _value(node.func, function)) is isinstance:
            kind = _value(node.args[1], function)
            kinds += kind if isinstance(kind, tuple) else [kind]
        elif getattr(node.func, "attr", "") in _HAVING and node.args:
            parts = [each for each in [_value(node.args[0], function)] if isinstance(each, str)]
            values += [_HAVING[node.func.attr].format(each) for each in parts]  # type: ignore[attr-defined]
        else:
            given = [*enumerate(node.args), *((each.arg, each.value) for each in node.keywords)]
            handed += [(callee, key) for key, each in given if ast.unparse(each) == name]
    kinds += [each for each in values if isinstance(each, type)]
    texts = (literal_or_none(each) or name_of(each) for each in values)
    return list(dict.fromkeys(filter(None, texts))), [k for k in kinds if k is not ...], handed


class Read(NamedTuple):
    """Something that code takes from outside. A variable of the environment is named `$NAME`."""

    name: str
    value: Any
    is_called: bool
    site: str


def outer_reads(value: Any, depth: int = 1) -> Iterator[Read]:
    """Yields the reads of an API, and of its helpers down to `depth`."""
    site = ""
    for function in own_functions(value):
        nodes = list(parts_of(syntax_of(function) or ast.Pass()))
        callees: dict[ast.AST, ast.Call] = {
            each.func: each for each in nodes if isinstance(each, ast.Call)
        }
        for node in nodes:
            site = site_of(node) if isinstance(node, ast.stmt) else site
            text = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""
            head, dot, rest = text.partition(".")
            if not _DOTTED.fullmatch(text) or head not in function.__globals__:
                continue
            root, found = function.__globals__[head], _value(node, function)
            home = root.__name__ if inspect.ismodule(root) else f"{function.__module__}.{head}"
            call = callees.get(node)
            if call and call.args and text in ("os.getenv", "os.environ.get"):
                yield Read(f"${_value(call.args[0], function)}", "", False, site)
            elif not (call and (call.args or call.keywords)):
                yield Read(f"{home}{dot}{rest}", found, bool(call), site)
            if (
                depth
                and call
                and inspect.isfunction(found)
                and found.__module__ == function.__module__
            ):
                yield from outer_reads(found, depth - 1)


def _code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _code_names(inner) if isinstance(inner, CodeType) else ()


def state_used_by(value: Any, owner: Any, depth: int = 1) -> set[str]:
    """Returns the attributes and the global variables that a function of `owner` reads or writes."""
    found: set[str] = set()
    if not (function := function_of(value)):
        return found
    for name in set(_code_names(function.__code__)) - _OF_CONTAINERS - set(vars(builtins)):
        each = function.__globals__.get(name, inspect.getattr_static(owner, name, ...))
        if inspect.isfunction(each) or isinstance(each, property):
            found |= state_used_by(each, owner, depth - 1) if depth else set()
        elif each is ...:
            found |= {name} if isinstance(owner, type) else set()
        elif not (callable(each) or inspect.ismodule(each) or "log" in name):
            found.add(name)
    return found
