"""Runs a decorator whose source is at hand, to see whether it lets its test run."""

import ast
from dataclasses import replace
from typing import Any

from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.imports import definition
from torchgraft.review.behaviour.invocations import apply, with_arguments
from torchgraft.review.behaviour.state import BlockExit, OutOfSteps, Skipped, State
from torchgraft.review.behaviour.trace import Trace
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Class,
    Closure,
    Decorated,
    Gate,
    Imported,
    Instance,
    Object,
    Scope,
    Unsure,
)
from torchgraft.source.syntax import callee_of

_STEPS = 600


def _decorator(state: State, node: ast.expr, scope: Scope) -> Any:
    found = state.value(callee_of(node), scope)
    found = definition(state, found) if isinstance(found, Imported) else found
    if isinstance(node, ast.Call) and isinstance(found, Closure | Class | Gate):
        return apply(state, found, with_arguments(state, node, scope))
    return found


def _decorated(state: State, node: ast.expr, scope: Scope, test: Decorated) -> Any:
    """Returns what takes the test's place."""
    decorator = _decorator(state, node, scope)
    is_followed = isinstance(decorator, Closure | Instance | Gate)
    return apply(state, decorator, Call(node, [test])) if is_followed else UNKNOWN


def _is_a_decorator(function: Closure) -> bool:
    """Whether it takes one thing, and returns something. What stands for a test takes its arguments."""
    spec, nodes = function.node.args, ast.walk(function.node)
    takes_one = len(spec.args) == 1 and not (
        spec.vararg or spec.kwarg or "self" in spec.args[0].arg
    )
    return takes_one and any(isinstance(each, ast.Return) and each.value for each in nodes)


def skips_by_source(
    state: State, node: ast.expr, scope: Scope, device_type: str | None
) -> bool | Unsure | None:
    """Tells whether the decorator skips the copy of a test that is made for this type of device.

    Returns None if the decorator takes the test for its argument, or the other way round.
    """
    trial = replace(state, trace=Trace(), stack=[], steps=_STEPS, maybe=0, is_in_decorator=True)
    test, result = Decorated(), None
    try:
        result = _decorated(trial, node, scope, test)
        if isinstance(result, Gate) and result.on not in ("", device_type):
            return False if device_type else UNKNOWN
        if not isinstance(result, Closure):
            return False if result is test else getattr(result, "skips", UNKNOWN)
        if not isinstance(node, ast.Call) and _is_a_decorator(result):
            return None
        case = Object(node, None, {"device_type": device_type or UNKNOWN})
        apply(trial, result, Call(node, [case], hides_options=True))
    except Skipped:
        return None if result is None else UNKNOWN if test.is_reached else True
    except (OutOfSteps, BlockExit):
        return UNKNOWN
    return False if test.is_reached is True else UNKNOWN
