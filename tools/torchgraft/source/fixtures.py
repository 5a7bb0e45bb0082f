"""Reads pytest's fixtures and marks: what a function provides, and what it asks for."""

import ast
from collections.abc import Iterator, Sequence

from torchgraft.source.name_lists import name_lists
from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.syntax import Function, argument, callee_of, last_name, string

MARKS_VARIABLE = "pytestmark"
# Among the names that code asks for: it works a name out as it runs, so it may get any fixture.
ANY_FIXTURE = "*"
_NAMES = name_lists(__file__)
SET_UPS, MODULE_SET_UPS, _BY_NAME = _NAMES["set_ups"], _NAMES["module_set_ups"], _NAMES["by_name"]
FIXTURES = (*SET_UPS, *_NAMES["other_hooks"])
MODULE_FIXTURES = (*MODULE_SET_UPS, *_NAMES["other_module_hooks"], MARKS_VARIABLE)


def _fixture_decorator(file: ParsedFile, node: ast.AST) -> ast.expr | None:
    for each in node.decorator_list if isinstance(node, Function) else ():
        if file.qualified(callee_of(each)).endswith(("pytest.fixture", "_asyncio.fixture")):
            return each
    return None


def fixture_name(file: ParsedFile, node: ast.AST) -> str:
    """Returns the name by which tests ask for the function, or nothing if it is no fixture."""
    if not (isinstance(node, Function) and (decorator := _fixture_decorator(file, node))):
        return ""
    return string(argument(decorator, "name")) or node.name


def is_autouse(file: ParsedFile, node: ast.AST) -> bool:
    given = argument(_fixture_decorator(file, node), "autouse")
    return given is not None and getattr(given, "value", True) is not False


def _given_directly(function: Function) -> Iterator[str]:
    """Yields the arguments that `parametrize` fills, and no fixture."""
    for each in function.decorator_list:
        is_direct = last_name(each) == "parametrize" and not argument(each, "indirect")
        if is_direct and isinstance(each, ast.Call) and each.args:
            names = getattr(each.args[0], "elts", each.args[:1])
            yield from (n.strip() for part in names for n in (string(part) or "").split(","))


def arguments_to_fill(function: Function) -> set[str]:
    """Returns the arguments of a test or a fixture for which pytest looks for a fixture."""
    spec = function.args
    names = {each.arg for each in (*spec.args, *spec.kwonlyargs)} - {"self", "cls"}
    return names.difference(_given_directly(function)) if names else names


def asked_by_name(nodes: Sequence[ast.AST], words: set[str]) -> set[str]:
    """Returns the fixtures that calls such as `usefixtures` name. `words` are the nodes' attributes."""
    if words.isdisjoint(_BY_NAME):
        return set()
    calls = (node for node in nodes if isinstance(node, ast.Call) and last_name(node) in _BY_NAME)
    return {string(each) or ANY_FIXTURE for call in calls for each in call.args}


def marks_in(statement: ast.AST) -> list[ast.expr]:
    """Returns what `pytestmark = ...` puts on each test."""
    value = getattr(statement, "value", None)
    return list(getattr(value, "elts", [value])) if value else []
