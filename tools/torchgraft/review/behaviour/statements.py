"""Runs a block. Where a condition is not known it runs both branches, and joins what they leave."""

import ast
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from torchgraft.review.behaviour.assertions import judge
from torchgraft.review.behaviour.assignments import any_item, bind
from torchgraft.review.behaviour.calls import ABSENT
from torchgraft.review.behaviour.expressions import condition, operation
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.state import BlockExit, Skipped, State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Class,
    Closure,
    Device,
    Imported,
    Layer,
    Scope,
    Tensor,
    Unsure,
    joined,
)
from torchgraft.source.syntax import bound_name, dotted, imported_name, last_name, receiver

_MOST_ROUNDS = 4
_ABOUT_THE_DEVICE = re.compile(r"(?i)cpu|device|cuda")


def execute(state: State, body: Sequence[ast.stmt], scope: Scope) -> None:
    for node in body:
        if executor := _EXECUTORS.get(type(node)):
            executor(state, node, scope)


def _assignment(state: State, node: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
    if node.value:
        value = state.value(node.value, scope)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            bind(state, target, value, scope)


def _augmented(state: State, node: ast.AugAssign, scope: Scope) -> None:
    one, other = state.value(node.target, scope), state.value(node.value, scope)
    bind(state, node.target, operation(state, node, node.op, one, other), scope)


def _expression(state: State, node: ast.Expr, scope: Scope) -> None:
    call, result = node.value, state.value(node.value, scope)
    if not (state.takes_every_branch and isinstance(result, Tensor) and result.is_on_accelerator):
        return
    moved = receiver(call)
    is_move = last_name(call) == "to" or last_name(call) in state.names.vocabulary.move_methods
    if is_move and result.origin is call and moved and dotted(moved):
        state.note(EventKind.DROPPED_MOVE, call)
        bind(state, moved, Tensor(None, call), scope)  # one event for the cause


def _assert(state: State, node: ast.Assert, scope: Scope) -> None:
    judge(state, state.value(node.test, scope), node)


def _return(state: State, node: ast.Return, scope: Scope) -> None:
    result = state.value(node.value, scope) if node.value else None
    for _, results in state.stack[-1:]:
        results.append(result)
    raise BlockExit(ast.Return)


def _raise(state: State, node: ast.Raise, scope: Scope) -> None:
    raise Skipped(node) if last_name(node.exc) == "SkipTest" else BlockExit(ast.Raise)


def _jump(state: State, node: ast.Break | ast.Continue, scope: Scope) -> None:
    raise BlockExit(type(node))


def _function(state: State, node: ast.FunctionDef, scope: Scope) -> None:
    scope.names[node.name] = Closure(node, scope)


def _class(state: State, node: ast.ClassDef, scope: Scope) -> None:
    scope.names[node.name] = Class(node, scope, [state.value(each, scope) for each in node.bases])


def _import(state: State, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
    for alias in node.names:
        full = imported_name(node, alias)
        scope.names[bound_name(alias)] = state.replaced.get(full, Imported(full))


def _shared(state: State, node: ast.Global | ast.Nonlocal, scope: Scope) -> None:
    for name in node.names:
        (scope.holder(name) or scope).names[name] = UNKNOWN


def _one_of(
    state: State, blocks: Sequence[Sequence[ast.stmt]], scope: Scope, test: ast.expr | None
) -> None:
    """Runs each block, of which `test` chooses one, and keeps what is known after any of them."""
    before, outcomes = scope.names, []
    for block in blocks:
        scope.names = dict(before)
        try:
            with state.perhaps(test, scope):
                execute(state, block, scope)
            outcomes.append(scope.names)
        except (BlockExit, Skipped):
            pass
    scope.names = before
    if not outcomes:
        raise BlockExit(ast.Return)
    for name in {n for each in outcomes for n, v in each.items() if v is not before.get(n, ABSENT)}:
        first = next(each[name] for each in outcomes if name in each)
        is_definition = name not in before and isinstance(first, Class | Closure | Imported)
        values = (each.get(name, UNKNOWN) for each in outcomes)
        before[name] = first if is_definition else reduce(joined, values)
    if len(outcomes) < len(blocks):
        state.may_have_left(test, scope)


def _forget_the_tests_device(scope: Scope) -> None:
    """Forgets the `device` that a test is given, and all on it, since that may be the CPU."""
    for name, value in scope.names.items():
        if getattr(getattr(value, "device", value), "index", None) is Unsure.OF_THE_TEST:
            scope.names[name] = UNKNOWN


def _conditional(state: State, node: ast.If, scope: Scope) -> None:
    if state.takes_every_branch and _ABOUT_THE_DEVICE.search(scope.file.text(node.test)):
        _forget_the_tests_device(scope)
    holds = condition(state, node.test, scope)
    if holds is None:
        _one_of(state, [node.body, node.orelse], scope, node.test)
        return
    try:
        execute(state, node.body if holds else node.orelse, scope)
    except Skipped as skip:
        if not isinstance(skip.node, ast.If):
            skip.node = node
        raise


def _unknown_rounds(
    state: State, node: ast.For | ast.While, scope: Scope, test: ast.expr | None
) -> None:
    """Runs a loop whose rounds are not known. A counter has another value in each of them."""

    def forget_assigned() -> None:
        for name in scope.file.scopes.names_in(node).assigned:
            if not isinstance(scope.names.get(name), Tensor | Layer):
                scope.names[name] = UNKNOWN
        if isinstance(node, ast.For):
            bind(state, node.target, UNKNOWN, scope)

    forget_assigned()
    _one_of(state, [node.body, []], scope, test)
    forget_assigned()


def _while(state: State, node: ast.While, scope: Scope) -> None:
    state.value(node.test, scope)
    _unknown_rounds(state, node, scope, node.test)


def _for(state: State, node: ast.For, scope: Scope) -> None:
    items = state.value(node.iter, scope)
    if state.takes_every_branch:
        items = [any_item(state, items, node.iter)]
    elif not isinstance(items, list | tuple) or UNKNOWN in items or len(items) > _MOST_ROUNDS:
        _unknown_rounds(state, node, scope, None)
        return
    for item in list(items):
        bind(state, node.target, item, scope)
        try:
            execute(state, node.body, scope)
        except BlockExit as left:
            if left.by is ast.Break:
                return
            if left.by is not ast.Continue:
                raise


def _with(state: State, node: ast.With, scope: Scope) -> None:
    default, is_excused = state.default_device, False
    excuses = "excuses_mixing" if state.takes_every_branch else "excuses_errors"
    for item in node.items:
        manager = state.value(item.context_expr, scope)
        name = last_name(item.context_expr) or dotted(item.context_expr)
        is_excused |= is_in_group(name, excuses) and not re.search("grad|inference", name)
        sets_device = isinstance(manager, Device) or name == "device"
        if sets_device or (is_excused and state.takes_every_branch):
            state.default_device, state.trace.may_use_any_device = None, True
            state.current_index = UNKNOWN
        if item.optional_vars:
            bind(state, item.optional_vars, UNKNOWN, scope)
    outer, first = state.raises, last_name(node.items[0].context_expr)
    is_sure = first.startswith("assertRaises") and not (state.doubt or state.takes_every_branch)
    state.raises = first if is_sure else ""
    state.doubt += is_excused
    try:
        execute(state, node.body, scope)
    except BlockExit as left:
        if not (is_excused and left.by is ast.Raise):
            raise
    finally:
        state.doubt, state.default_device = state.doubt - is_excused, default
        state.raises = outer


def _try(state: State, node: ast.Try, scope: Scope) -> None:
    if node.handlers:
        state.doubt += 1
        try:
            _one_of(state, [[*node.body, *node.orelse], node.handlers[0].body], scope, None)
        finally:
            state.doubt -= 1
    else:
        execute(state, node.body, scope)
    execute(state, node.finalbody, scope)


_EXECUTORS: dict[type, Callable[[State, Any, Scope], None]] = {
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assignment),
    ast.AugAssign: _augmented,
    ast.Expr: _expression,
    ast.Assert: _assert,
    ast.Return: _return,
    ast.Raise: _raise,
    **dict.fromkeys((ast.Break, ast.Continue), _jump),
    ast.FunctionDef: _function,
    ast.ClassDef: _class,
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _shared),
    ast.If: _conditional,
    ast.For: _for,
    ast.While: _while,
    ast.With: _with,
    ast.Try: _try,
}
