"""The Python code of an API, and changed forms of it that run in its place."""

import __future__

import ast
import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

# A class's other methods are APIs of their own.
_OF_A_CLASS = re.compile(r"__(new|init|post_init|enter|exit|call|iter|next)__|forward")
# Neither a hand-over to `__torch_function__` nor a note for developers is the API's behaviour.
_BOILERPLATE = re.compile(
    r"if [\w.]*(has_torch_function|TYPE_CHECKING)|[\w.]*(log\w*\.(debug|info)|_log_api_usage_once)\("
)


def function_of(value: Any) -> Any:
    """Returns the Python function behind a class, a property or a decorated callable, or None."""
    if isinstance(value, type):
        value = value.__new__ if value.__init__ is object.__init__ else value.__init__  # type: ignore[misc]
    value = getattr(value, "fget", None) or getattr(value, "__func__", value)
    with contextlib.suppress(Exception):
        value = inspect.unwrap(value)
    return value if inspect.isfunction(value) else None


@cache
def _source(code: CodeType) -> str:
    lines, first = inspect.getsourcelines(code)
    head = "if True:\n" * lines[0][0].isspace()
    return "\n" * (first - 1 - bool(head)) + head + "".join(lines)


def syntax_of(function: Any) -> ast.FunctionDef | None:
    """Parses a function anew, with the line numbers of its file."""
    with contextlib.suppress(AttributeError, OSError, SyntaxError, IndexError):
        node = ast.parse(_source(function.__code__)).body[0]
        node = node.body[0] if isinstance(node, ast.If) else node
        if isinstance(node, ast.FunctionDef) and node.name == function.__code__.co_name:
            return node
    return None


def is_inert(node: ast.AST) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_bare = isinstance(node, ast.AnnAssign) and not node.value
    return is_text or is_bare or isinstance(node, ast.Pass | ast.Global | ast.Nonlocal)


def parts_of(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and all in it that runs, in the order of the source."""
    if isinstance(node, ast.If | ast.Expr) and _BOILERPLATE.match(ast.unparse(node)):
        inner = getattr(node, "orelse", [])
    elif is_inert(node) or isinstance(node, ast.arguments):
        return
    else:
        yield node
        apart = [getattr(node, name, None) for name in ("annotation", "returns")]
        apart += getattr(node, "decorator_list", [])
        inner = [child for child in ast.iter_child_nodes(node) if child not in apart]
    for child in inner:
        yield from parts_of(child)


def own_functions(value: Any) -> list[FunctionType]:
    """Returns the functions that are the API. An abstract or empty one has nothing to test."""
    members = [value]
    if isinstance(value, type):
        members += [each for name, each in vars(value).items() if _OF_A_CLASS.fullmatch(name)]
    functions = dict.fromkeys(filter(None, map(function_of, members)))
    trees = {each: syntax_of(each) for each in functions}
    return [each for each, tree in trees.items() if tree and not all(map(is_inert, tree.body))]


def replace_node(tree: ast.AST, old: ast.AST, *new: Any) -> None:
    """Puts `new` in the place of `old`. Several can only replace a statement."""
    for parent in ast.walk(tree):
        for name, value in ast.iter_fields(parent):
            if value is old:
                return setattr(parent, name, new[0])
            if isinstance(value, list) and old in value:
                value[value.index(old) : value.index(old) + 1] = new
                return None
    return None


def code_at(place: ast.AST, source: str) -> Any:
    """Parses a statement, and gives it the position of `place`, for tracebacks."""
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def changed_code(function: FunctionType, change: Callable[[ast.FunctionDef], object]) -> CodeType:
    """Compiles the function after `change` has edited its syntax. The result fits its closure."""
    code, tree = function.__code__, syntax_of(function)
    assert tree
    change(tree)
    free = ", ".join(code.co_freevars)
    tree.body.insert(is_inert(tree.body[0]), code_at(tree, f"nonlocal {free}" if free else "pass"))
    # Python spells private names with the name of their class.
    owner = ["_", *function.__qualname__.split(".")][-2].strip("<>")
    outer = ast.parse(f"def outer({free}):\n global {owner}\n class {owner}: pass")
    outer.body[0].body[1].body = [tree]  # type: ignore[attr-defined]
    flags = code.co_flags & __future__.annotations.compiler_flag
    found: CodeType = compile(outer, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3):
        found = [each for each in found.co_consts if isinstance(each, CodeType)][-1]
    return found
