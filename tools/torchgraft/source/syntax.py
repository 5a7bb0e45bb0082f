"""Reads nodes of Python's syntax tree. Nothing here needs the file that holds them."""

import ast
from collections.abc import Iterator, Sequence

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
DefinitionNode = Function | ast.ClassDef
_NO_CHILDREN = {"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment", "level"}
_BLOCKS = ("body", "cases", "handlers", "orelse", "finalbody")


def _node_types(base: type[ast.AST] = ast.AST) -> Iterator[type[ast.AST]]:
    yield base
    for kind in base.__subclasses__():
        yield from _node_types(kind)


# For each type of node: the fields that may hold nodes, and those that hold statements.
CHILD_FIELDS: dict[type[ast.AST], list[str]] = {
    kind: [name for name in kind._fields if name not in _NO_CHILDREN] for kind in _node_types()
} | {ast.Constant: []}
_BLOCK_FIELDS = {kind: [name for name in _BLOCKS if name in kind._fields] for kind in CHILD_FIELDS}


def inner_statements(node: ast.AST) -> list[ast.AST]:
    """Returns what the blocks of a statement hold directly. `except` and `case` count as statements."""
    inner = []
    for name in _BLOCK_FIELDS[type(node)]:
        inner += getattr(node, name)
    return inner


def statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yields every statement at any depth, without the cost of visiting expressions."""
    stack = list(reversed(body))
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(inner_statements(node))


def own_statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yields the statements of one scope, in order: under `if` and `try` too, but not inside a definition."""
    stack = list(reversed(body))
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, DefinitionNode):
            stack += reversed(inner_statements(node))


def dotted(node: ast.AST | None) -> str:
    """Returns `a.b.c` as it is written, or nothing if the node is no such chain."""
    rest = ""
    while type(node) is ast.Attribute:
        rest = f".{node.attr}{rest}"
        node = node.value
    return node.id + rest if type(node) is ast.Name else ""


def last_name(node: ast.AST | None) -> str:
    """Returns `f` for `f`, `x.f`, `f()` and `x().f()`."""
    node = node.func if type(node) is ast.Call else node
    return node.attr if type(node) is ast.Attribute else getattr(node, "id", "")


def receiver(node: ast.AST | None) -> ast.expr | None:
    """Returns `x` for `x.f()`."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.value if isinstance(function, ast.Attribute) else None


def keyword(call: ast.Call, name: str | None) -> ast.keyword | None:
    return next((each for each in call.keywords if each.arg == name), None)


def argument(call: ast.AST | None, name: str, position: int | None = None) -> ast.expr | None:
    """Returns what a call is given under this name, or else at this position. Other nodes give None."""
    if not isinstance(call, ast.Call):
        return None
    if named := keyword(call, name):
        return named.value
    return call.args[position] if position is not None and position < len(call.args) else None


def argument_values(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


def string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def imported_name(statement: Import, alias: ast.alias) -> str:
    """Returns the full name of what an import binds to `bound_name(alias)`."""
    if isinstance(statement, ast.Import):
        return alias.name if alias.asname else bound_name(alias)
    module = f"{statement.module}." if statement.module else ""
    return f"{'.' * statement.level}{module}{alias.name}"


def callee_of(node: ast.AST) -> ast.AST:
    """Returns `f` for `f(x)`, and any other node as it is."""
    return node.func if isinstance(node, ast.Call) else node


def decorators_of(node: ast.AST | None) -> Sequence[ast.expr]:
    """Returns a definition's decorators. Any other node has none."""
    return node.decorator_list if isinstance(node, DefinitionNode) else ()


def is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and bool(string(statement.value))


def without_docstring(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    return [each for each in body if not is_docstring(each)]


def is_assigned_to(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def is_test_name(name: str) -> bool:
    """Tells whether a function of this name, which may be dotted, is a test."""
    return name.rpartition(".")[2].startswith("test")


def is_test_function(node: ast.AST) -> bool:
    return isinstance(node, Function) and node.name.startswith("test")
