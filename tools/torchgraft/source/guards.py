"""Recognises the ways in which code skips a test, or leaves a block early."""

import ast
from enum import Flag, auto

from torchgraft.source.syntax import argument, last_name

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
    is_skip = name in SKIP_IF or name == "skipUnless"
    condition = argument(decorator, "condition", 0) if is_skip else None
    return (condition, name == "skipUnless") if condition else None


def negated(node: ast.AST) -> ast.expr | None:
    """Returns `x` for `not x`."""
    return node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not) else None


def alternatives(node: ast.expr) -> list[ast.expr]:
    """Returns the parts of `a or b`. Any other condition is its own only part."""
    return node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) else [node]


def required_condition(decorator: ast.AST) -> ast.expr | None:
    """Returns `x` for `skipUnless(x)` and for `skipIf(not x)`."""
    if not (skip := skip_condition(decorator)):
        return None
    condition, runs_if = skip
    operand = negated(condition)
    if runs_if:
        return None if operand else condition
    return operand
