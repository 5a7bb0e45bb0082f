"""Dotted names: the one by which a test reaches an object, and the imports that source needs."""

import ast
import contextlib
import importlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

STANDARD = (
    *("collections", "contextlib", "copy", "dataclasses", "datetime", "functools", "io"),
    *("logging", "math", "operator", "os", "pathlib", "tempfile", "typing", "unittest"),
    *("warnings", "zipfile"),
)
# The packages that a test may name. The API's own is added.
packages = {"torch", "sympy", "numpy", *STANDARD}


def _attribute(name: str) -> Any:
    first, *rest = name.split(".")
    value = sys.modules.get(first)
    for part in rest:
        value = getattr(value, part, None)
    return value


def name_of(value: Any) -> str:
    """Returns the shortest name of a class or a function, or "" if it cannot be imported."""
    module = getattr(value, "__module__", None)
    own = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(own, str)):
        return ""
    if module == "builtins":
        return own if _attribute(f"builtins.{own}") is value else ""
    parts = module.removeprefix("_").split(".")
    homes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    names = (f"{home}.{name}" for home in homes for name in (own, own.rpartition(".")[2]))
    found = next((name for name in names if _attribute(name) is value), "")
    return found if parts[0] in packages else ""


def dotted_names(tree: ast.AST) -> Iterator[str]:
    """Yields the longest chains of attributes that start at a package."""
    is_chain = isinstance(tree, ast.Attribute | ast.Name)
    if is_chain and re.fullmatch(r"[\w.]+", text := ast.unparse(tree)):
        if text.partition(".")[0] in packages and "." in text:
            yield text
        return
    for child in ast.iter_child_nodes(tree):
        yield from dotted_names(child)


def module_of(name: str) -> str:
    """Returns the deepest module on the way to it, which is imported if need be."""
    parts = name.split(".")
    module = parts[0]
    value: Any = importlib.import_module(module)
    for length, part in enumerate(parts[1:], start=2):
        prefix = ".".join(parts[:length])
        if not hasattr(value, part):
            with contextlib.suppress(ImportError):
                importlib.import_module(prefix)
        if (value := getattr(value, part, None)) is None or sys.modules.get(prefix) is not value:
            break
        module = prefix
    return module


@cache
def modules_in(source: str) -> dict[str, str]:
    return {name: module_of(name) for name in dotted_names(ast.parse(source))}


def namespace_for(source: str) -> dict[str, Any]:
    tops = {"torch", *(name.partition(".")[0] for name in modules_in(source))}
    return {name: sys.modules[name] for name in tops}


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().strip("_")
