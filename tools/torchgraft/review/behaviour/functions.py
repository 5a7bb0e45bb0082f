"""Runs the body of a function, a class or a file whose source is at hand."""

import ast
from collections.abc import Sequence
from functools import reduce
from typing import Any

from torchgraft.review.behaviour import layers
from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.state import BlockExit, OutOfSteps, Skipped, State
from torchgraft.review.behaviour.values import UNKNOWN, Closure, Scope, joined
from torchgraft.source.scopes import parameters

_DEEPEST = 6
_STEPS_OF_A_DEFINITION = 400


def run_definitions(state: State, body: Sequence[ast.stmt], scope: Scope) -> None:
    """Runs the body of a file or of a class. A statement that is too long binds unknown names."""
    steps, maybe, doubt, caller = state.steps, state.maybe, state.doubt, state.caller
    is_foreign = scope.file is not state.file
    for node in body:
        state.steps, state.maybe, state.doubt = _STEPS_OF_A_DEFINITION, 0, int(is_foreign)
        state.caller = node if is_foreign else None
        try:
            state.run([node], scope)
        except (OutOfSteps, BlockExit):
            scope.names |= dict.fromkeys(scope.file.scopes.names_in(node).assigned, UNKNOWN)
        except Skipped as skip:
            if not (state.trace.skipped_by or is_foreign):
                state.trace.skipped_by = skip.node
    state.steps, state.maybe, state.doubt, state.caller = steps, maybe, doubt, caller


def _parameter_scope(state: State, closure: Closure, call: Call) -> Scope:
    spec = closure.node.args
    names: dict[str, Any] = dict.fromkeys(parameters(closure.node), UNKNOWN)
    positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    own = [] if closure.instance is None else [closure.instance]
    given = dict(zip(positional, [*own, *call.arguments], strict=False)) | call.options
    if not call.is_open:
        defaults = dict(zip(reversed(positional), reversed(spec.defaults), strict=False))
        defaults |= {a.arg: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
        given |= {n: state.value(d, closure.scope) for n, d in defaults.items() if n not in given}
        if spec.kwarg:
            given[spec.kwarg.arg] = {k: v for k, v in call.options.items() if k not in names}
    names |= {name: value for name, value in given.items() if name in names}
    return Scope(closure.scope.file, names, closure.scope)


def invoke(state: State, closure: Closure, call: Call) -> Any:
    """Runs a function, and returns what is known of its result."""
    function, file = closure.node, closure.scope.file
    if len(state.stack) >= _DEEPEST or any(each.node is function for each, _ in state.stack):
        state.trace.is_complete = False
        layers.forget_devices(state, call.values, call.node)
        return UNKNOWN
    scope = _parameter_scope(state, closure, call)
    caller, maybe, doubt = state.caller, state.maybe, state.doubt
    first_change, results = len(state.unsure_changes), list[Any]()
    state.caller = None if file is state.file else caller or call.node
    state.stack.append((closure, results))
    try:
        if isinstance(function, ast.Lambda):
            return state.value(function.body, scope)
        state.run(function.body, scope)
        if not (results and state.takes_every_branch):
            results.append(None if state.maybe == maybe else UNKNOWN)
    except BlockExit as left:
        if left.by is ast.Raise and len(state.stack) > 1:
            raise
    finally:
        state.stack.pop()
        state.caller, state.maybe = caller, maybe
        # A helper that may have skipped the test leaves the rest of it in doubt too.
        is_helper = state.doubt > doubt and function is not call.node
        if not (is_helper and "skip" in file.text(function).lower()):
            state.doubt = doubt
    if len(results) > 1:  # an early return may have passed over the later changes
        state.join_changes(first_change)
    return reduce(joined, results) if results else UNKNOWN
