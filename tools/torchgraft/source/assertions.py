"""Finds assertions, and code that a test expects to fail or to warn."""

import ast
import re
from collections.abc import Iterator

from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import last_name

_ANY_FAILURE = re.compile(r"\b((Base)?Exception|AssertionError|RuntimeError)\b")
_ASSERTING_CALL = re.compile(r"_?assert|fail$|(grad)+check$|check_(not|count)$|raises$")


def is_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _ASSERTING_CALL.match(last_name(node)) is not None
    return isinstance(node, ast.Assert)


def _names_around(file: SourceFile, node: ast.AST) -> Iterator[str]:
    """Yields the names of the context managers and the calls that a node is inside, in lower case."""
    for each in file.ancestors(node):
        if isinstance(each, ast.With):
            yield from (last_name(item.context_expr).lower() for item in each.items)
        elif isinstance(each, ast.Call):
            yield last_name(each).lower()


def expects_error(file: SourceFile, node: ast.AST) -> bool:
    """Tells whether the node is inside `assertRaises`, `pytest.raises` or the like."""
    return any("raises" in name for name in _names_around(file, node))


def survives_error(file: SourceFile, node: ast.AST) -> bool:
    """Tells whether the node is in a `try` that goes on after any of torch's errors, or in `suppress`."""
    for parent in file.ancestors(node):
        if isinstance(parent, ast.Try) and node in parent.body:
            for handler in parent.handlers:
                caught = file.text(handler.type) if handler.type else "Exception"
                if _ANY_FAILURE.search(caught) and not _raises_again(handler):
                    return True
        if isinstance(parent, ast.With) and last_name(parent.items[0].context_expr) == "suppress":
            return True
        node = parent
    return False


def _raises_again(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and last_name(last.exc) != "SkipTest"


def expects_warning(file: SourceFile, node: ast.AST) -> bool:
    """Tells whether the node is inside `assertWarns` or the like."""
    return any(name.startswith("assertwarns") for name in _names_around(file, node))
