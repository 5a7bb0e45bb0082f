"""Recognises the ways in which code skips a test, or leaves a block early."""

import ast
from enum import Flag, auto

from torchgraft.source.syntax import keyword, last_name

SKIP_IF = ("skipIf", "skipif", "skip_but_pass_in_sandcastle_if", "sandcastle_skip_if")
_EXITS = ("skipTest", "skip", "exit")


class Guard(Flag):
    """What is certain about CUDA where a piece of code runs."""

    NONE = 0
    AVAILABLE = auto()  # reached only if the machine has CUDA
    ON_CUDA = auto()  # reached only if some device is CUDA's
    ABSENT = auto()  # reached only if the machine lacks CUDA


def leaves(body: list[ast.stmt]) -> bool:
    """Tells whether a block ends by returning, raising, skipping or leaving a loop's turn."""
    last = body[-1]
    exits = isinstance(last, ast.Expr) and last_name(last.value) in _EXITS
    return exits or isinstance(last, ast.Return | ast.Raise | ast.Continue | ast.Break)


def skips(statement: ast.stmt) -> bool:
    """Tells whether it raises `SkipTest`, calls a function that does, or returns a skipped test."""
    value = statement.exc if isinstance(statement, ast.Raise) else getattr(statement, "value", None)
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Call):
        value = value.func
    return last_name(value) in ("SkipTest", "skipTest", "skip")


def skip_condition(decorator: ast.AST) -> tuple[ast.expr, bool] | None:
    """Returns the condition of a skip, and the value that lets the test run."""
    name = last_name(decorator)
    if isinstance(decorator, ast.Call) and (name in SKIP_IF or name == "skipUnless"):
        named = keyword(decorator, "condition")
        if condition := decorator.args[0] if decorator.args else named.value if named else None:
            return condition, name == "skipUnless"
    return None


def negated(node: ast.AST) -> ast.expr | None:
    """Returns `x` for `not x`."""
    return node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not) else None


def required_condition(decorator: ast.AST) -> ast.expr | None:
    """Returns `x` for `skipUnless(x)` and for `skipIf(not x)`."""
    if not (skip := skip_condition(decorator)):
        return None
    condition, runs_if = skip
    operand = negated(condition)
    if runs_if:
        return None if operand else condition
    return operand
