"""Compares the conditions under which a test is skipped, with no need to know what they ask."""

import ast
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from torchgraft.source.guards import negated, skip_condition, skips
from torchgraft.source.syntax import DefinitionNode, Function, last_name

_MOST_QUESTIONS = 8
_MAY_SKIP = re.compile(r"(?i)skip|only|requires|AtLeast")
_ASKS_FOR_AT_LEAST = re.compile(r"(.* <=? |\w*(?:lt_x|AtLeast)\w*\()(\d+)\)?")


class Skip(NamedTuple):
    node: ast.AST  # the decorator or the statement
    when: ast.expr


def _of_decorator(decorator: ast.expr) -> Iterator[Skip]:
    if skip := skip_condition(decorator):
        condition, runs_if = skip
        yield Skip(decorator, ast.UnaryOp(ast.Not(), condition) if runs_if else condition)
    elif last_name(decorator) == "skip":
        yield Skip(decorator, ast.Constant(True))
    elif _MAY_SKIP.search(last_name(decorator)):
        yield Skip(decorator, decorator)  # it is a question of its own


def skips_of(definition: DefinitionNode) -> list[Skip]:
    """Returns the decorators that may skip, and the statements of a function's own body that do."""
    found = [skip for each in definition.decorator_list for skip in _of_decorator(each)]
    for node in definition.body if isinstance(definition, Function) else ():
        if isinstance(node, ast.If) and skips(node.body[-1]):
            found.append(Skip(node.test, node.test))
        elif skips(node):
            found.append(Skip(node, ast.Constant(True)))
    return found


def questions(condition: ast.expr) -> set[str]:
    """Returns the parts of a condition that `and`, `or` and `not` join."""
    if isinstance(condition, ast.BoolOp):
        return {question for each in condition.values for question in questions(each)}
    if operand := negated(condition):
        return questions(operand)
    return set() if isinstance(condition, ast.Constant) else {ast.unparse(condition)}


def _holds(condition: ast.expr, answers: Mapping[str, bool]) -> bool:
    if isinstance(condition, ast.BoolOp):
        join = any if isinstance(condition.op, ast.Or) else all
        return join(_holds(each, answers) for each in condition.values)
    if operand := negated(condition):
        return not _holds(operand, answers)
    is_constant = isinstance(condition, ast.Constant)
    return (
        bool(getattr(condition, "value", None)) if is_constant else answers[ast.unparse(condition)]
    )


def _is_possible(answers: Mapping[str, bool]) -> bool:
    """Whether the answers fit together. A machine with fewer than two devices has fewer than four."""
    counts = [
        (m[1], int(m[2]), a) for q, a in answers.items() if (m := _ASKS_FOR_AT_LEAST.fullmatch(q))
    ]
    return not any(
        what == other and count < larger and is_short and not is_short_of_larger
        for (what, count, is_short), (other, larger, is_short_of_larger) in product(counts, counts)
    )


def skipped_anew(before: list[Skip], after: list[Skip]) -> list[dict[str, bool]]:
    """Returns the answers under which only `after` skips. There are none unless it skips wherever `before` did."""
    asked = sorted({question for skip in (*before, *after) for question in questions(skip.when)})
    if len(asked) > _MOST_QUESTIONS:
        return []
    found = []
    for values in product((False, True), repeat=len(asked)):
        answers = dict(zip(asked, values, strict=True))
        was, now = (any(_holds(skip.when, answers) for skip in each) for each in (before, after))
        if was != now and _is_possible(answers):
            if was:
                return []
            found.append(answers)
    return found
