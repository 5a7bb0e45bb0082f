"""Reads pytest's fixtures and marks: what a function provides, and what it asks for."""

import ast
from collections.abc import Iterator, Sequence

from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.syntax import Function, callee_of, keyword, last_name, string

MARKS_VARIABLE = "pytestmark"
# Among the names that code asks for: it works a name out as it runs, so it may get any fixture.
ANY_FIXTURE = "*"
# What unittest and pytest call before the tests of a class or of a file. These may skip them.
SET_UPS = ("setUp", "asyncSetUp", "setUpClass", "setup_method", "setup_class")
MODULE_SET_UPS = ("setUpModule", "setup_module", "setup_function")
FIXTURES = (
    *SET_UPS,
    *("tearDown", "asyncTearDown", "tearDownClass", "teardown_method", "teardown_class"),
    *("__init__", "__new__", "__init_subclass__", "run", "pytest_generate_tests"),
)
MODULE_FIXTURES = (
    *MODULE_SET_UPS,
    *("tearDownModule", "teardown_module", "teardown_function"),
    *("pytest_generate_tests", MARKS_VARIABLE),
)
_BY_NAME = ("usefixtures", "getfixturevalue", "lazy_fixture")


def _fixture_decorator(file: ParsedFile, node: ast.AST) -> ast.expr | None:
    for each in node.decorator_list if isinstance(node, Function) else ():
        if file.qualified(callee_of(each)).endswith(("pytest.fixture", "_asyncio.fixture")):
            return each
    return None


def _option(decorator: ast.expr | None, name: str) -> ast.expr | None:
    given = keyword(decorator, name) if isinstance(decorator, ast.Call) else None
    return given.value if given else None


def fixture_name(file: ParsedFile, node: ast.AST) -> str:
    """Returns the name by which tests ask for the function, or nothing if it is no fixture."""
    if not (isinstance(node, Function) and (decorator := _fixture_decorator(file, node))):
        return ""
    return string(_option(decorator, "name")) or node.name


def is_autouse(file: ParsedFile, node: ast.AST) -> bool:
    given = _option(_fixture_decorator(file, node), "autouse")
    return given is not None and getattr(given, "value", True) is not False


def _given_directly(function: Function) -> Iterator[str]:
    """Yields the arguments that `parametrize` fills, and no fixture."""
    for each in function.decorator_list:
        is_direct = last_name(each) == "parametrize" and not _option(each, "indirect")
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
    return {string(argument) or ANY_FIXTURE for call in calls for argument in call.args}


def marks_in(statement: ast.AST) -> list[ast.expr]:
    """Returns what `pytestmark = ...` puts on each test."""
    value = getattr(statement, "value", None)
    return list(getattr(value, "elts", [value])) if value else []
