"""What counts as an assertion."""

import ast
import re

from torchgraft.source.syntax import last_name

_ASSERTING_CALL = re.compile(r"_?assert|fail$|(grad)+check$|check_(not|count)$|raises$")


def is_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _ASSERTING_CALL.match(last_name(node)) is not None
    return isinstance(node, ast.Assert)
