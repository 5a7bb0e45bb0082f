"""Lets a test file find a module of another folder, however the file is started."""

import ast
import posixpath
from collections.abc import Sequence

from torchgraft.adapt.sites.rule import provided
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import dotted, last_name, receiver, string

_SAME_PLACE = ("str", "Path", "abspath", "realpath", "normpath", "resolve", "absolute")


def _place(file: SourceFile, node: ast.AST | None, names: dict[str, str]) -> str:
    """Returns the path that an expression makes from `__file__`, or nothing if that is not plain."""
    steps: list[str | None] = []
    if isinstance(node, ast.Attribute) and node.attr == "parent":
        inner, steps = node.value, [".."]
    elif isinstance(node, ast.Subscript) and last_name(node.value) == "parents":
        number = getattr(node.slice, "value", None)
        inner = getattr(node.value, "value", node.value)
        steps = [".."] * (number + 1) if isinstance(number, int) else [None]
    elif isinstance(node, ast.Call) and last_name(node) in (*_SAME_PLACE, "dirname", "join"):
        inner = node.args[0] if node.args else receiver(node) or node.func
        steps = [".."] if last_name(node) == "dirname" else list(map(string, node.args[1:]))
    else:
        return names.get(dotted(node), "")
    start = _place(file, inner, names)
    is_known = start and None not in steps
    return posixpath.normpath(posixpath.join(start, *filter(None, steps))) if is_known else ""


def adding_statement(file: SourceFile, folder: str, top: Sequence[ast.stmt]) -> ast.stmt | None:
    """Returns the statement by which the file puts `folder` on `sys.path` for good, if it does."""
    if not file.has_text("sys.path") or any(map(file.has_text, ("path.remove", "path.pop"))):
        return None
    names = {"__file__": file.path}
    for node in top:
        value = getattr(node, "value", None)
        if isinstance(node, ast.Assign):
            names[dotted(node.targets[0])] = _place(file, value, names)
        elif isinstance(value, ast.Call) and value.args:
            adds = dotted(value.func) in ("sys.path.append", "sys.path.insert")
            if adds and _place(file, value.args[-1], names) == folder:
                return node
    return None


def new_statement(file: SourceFile, folder: str) -> str:
    """Returns a line that puts `folder` on `sys.path`: last, so that it hides no module."""
    os, way = provided("os"), posixpath.relpath(f"/{folder}", posixpath.dirname(f"/{file.path}"))
    place = f"{os}.path.dirname(__file__)"
    if way != ".":
        place = f"{os}.path.join({place}, {file.quote}{way}{file.quote})"
    return f"{provided('sys')}.path.append({place})\n"
