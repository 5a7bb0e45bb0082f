"""Evaluates each kind of expression."""

import ast
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchgraft.backends.torch_names import DEVICE_TYPE_VARIABLES, GPU_TYPE_VARIABLE
from torchgraft.review.behaviour import devices, tensor_calls
from torchgraft.review.behaviour.assertions import compared
from torchgraft.review.behaviour.assignments import any_item, bind
from torchgraft.review.behaviour.imports import resolved, value_in
from torchgraft.review.behaviour.invocations import evaluate_call
from torchgraft.review.behaviour.members import attribute
from torchgraft.review.behaviour.plain_python import text_of
from torchgraft.review.behaviour.state import OutOfSteps, State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    CPU,
    INDEX_TEXT,
    RANK,
    UNKNOWN,
    Closure,
    Gate,
    Imported,
    Only,
    Scope,
    Tensor,
    is_known,
    joined,
    tensors_in,
    truth,
)

_MOST_ITEMS = 12
_DEVICE_VARIABLES = (*DEVICE_TYPE_VARIABLES, GPU_TYPE_VARIABLE)
_NOT_OF_VALUES = ast.Is | ast.IsNot | ast.In | ast.NotIn
_QUESTION = re.compile(r"torch.*\.(is_available|device_count|is_\w+_supported|has_triton)")


def evaluate(state: State, node: ast.AST, scope: Scope) -> Any:
    state.steps -= 1
    if state.steps < 0:
        raise OutOfSteps
    if not (evaluator := _EVALUATORS.get(type(node))):
        state.trace.may_use_any_device |= not isinstance(node, ast.Slice)
        return UNKNOWN
    value = evaluator(state, node, scope)
    if state.places is not None:
        place = devices.place_of(state, value)
        # A helper may be called twice, with values of two devices.
        state.places[node] = place if state.places.get(node, place) == place else None
    return value


def condition(state: State, node: ast.AST, scope: Scope) -> bool | None:
    """Evaluates a condition. Returns None if it may or may not hold."""
    return _as_condition(state, evaluate(state, node, scope), node)


def _as_condition(state: State, value: Any, node: ast.AST) -> bool | None:
    if state.takes_every_branch:
        return None
    is_uncalled = isinstance(value, Imported) and _QUESTION.fullmatch(value.name)
    if is_uncalled or isinstance(value, Gate | Only):
        state.note(EventKind.ALWAYS_TRUE, node, what="function" if is_uncalled else "decorator")
        return True
    holds = truth(value)
    if not state.caller:
        state.trace.conditions.setdefault(node, Counter())[holds] += 1
    return holds


def _name(state: State, node: ast.Name, scope: Scope) -> Any:
    holder = scope.holder(node.id)
    value = value_in(state, holder, node.id) if holder else Imported(node.id)
    if not isinstance(value, Imported):
        return value
    if state.takes_every_branch and node.id in _DEVICE_VARIABLES:
        return state.names.machine.device_type
    return resolved(state, value)


def _constant(state: State, node: ast.Constant, scope: Scope) -> Any:
    return node.value if isinstance(node.value, str | int | float | None) else UNKNOWN


def _f_string(state: State, node: ast.JoinedStr, scope: Scope) -> Any:
    fields = (each.value if isinstance(each, ast.FormattedValue) else each for each in node.values)
    parts = [text_of(evaluate(state, each, scope)) for each in fields]
    if parts[-1:] == [UNKNOWN] and UNKNOWN not in parts[:-1]:
        start = "".join(parts[:-1])
        if start.endswith(":") and start[:-1] in state.names.vocabulary.accelerators:
            return start + INDEX_TEXT
    return UNKNOWN if UNKNOWN in parts else "".join(parts)


def _attribute(state: State, node: ast.Attribute, scope: Scope) -> Any:
    return attribute(state, evaluate(state, node.value, scope), node.attr, node)


def _subscript(state: State, node: ast.Subscript, scope: Scope) -> Any:
    subject, key = evaluate(state, node.value, scope), evaluate(state, node.slice, scope)
    if isinstance(subject, Tensor):
        # A tensor on the device takes indices from the CPU, but not the other way round.
        if subject.device == CPU:
            indices = [each for each in tensors_in([key]) if each.has_dims]
            devices.meet(state, [subject.derived(has_dims=True), *indices], node)
        return subject.derived(subject.has_dims and isinstance(node.slice, ast.Slice))
    if isinstance(subject, dict) and isinstance(key, str | int):
        return subject.get(key, UNKNOWN)
    is_listed = isinstance(subject, list | tuple) and (len(subject) > 1 or UNKNOWN not in subject)
    is_inside = is_listed and type(key) is int and -len(subject) <= key < len(subject)
    return subject[key] if is_inside else UNKNOWN


def operation(state: State, node: ast.AST, operator: ast.AST, one: Any, other: Any) -> Any:
    """Returns the result of an operator, such as `+`."""
    if tensors := [each for each in (one, other) if isinstance(each, Tensor)]:
        result = tensor_calls.combine(state, [one, other], tensors, node)
        return result.derived() if isinstance(operator, ast.MatMult) else result
    if isinstance(operator, ast.Mod) and one is RANK:
        return state.note(EventKind.ABSENT_DEVICE, node, needs="CUDA") if other == 0 else RANK
    if isinstance(operator, ast.Sub) and type(one) is int and type(other) is int:
        return one - other
    are_sequences = type(one) is type(other) and isinstance(one, str | list | tuple)
    if isinstance(operator, ast.Add) and are_sequences:
        return one + other if len(one) + len(other) < 200 else UNKNOWN
    return UNKNOWN


def _binary(state: State, node: ast.BinOp, scope: Scope) -> Any:
    one, other = evaluate(state, node.left, scope), evaluate(state, node.right, scope)
    return operation(state, node, node.op, one, other)


def _comparison(state: State, node: ast.Compare, scope: Scope) -> Any:
    one, other = evaluate(state, node.left, scope), evaluate(state, node.comparators[0], scope)
    has_tensor = isinstance(one, Tensor) or isinstance(other, Tensor)
    if has_tensor and not isinstance(node.ops[0], _NOT_OF_VALUES):
        return operation(state, node, node.ops[0], one, other)
    answer = compared(state, type(node.ops[0]), one, other, node)
    return answer if len(node.ops) == 1 else UNKNOWN


def _unary(state: State, node: ast.UnaryOp, scope: Scope) -> Any:
    if isinstance(node.op, ast.Not):
        holds = condition(state, node.operand, scope)
        return UNKNOWN if holds is None else not holds
    value = evaluate(state, node.operand, scope)
    if isinstance(node.op, ast.USub) and type(value) is int:
        return -value
    return value.derived(value.has_dims) if isinstance(value, Tensor) else UNKNOWN


def _boolean(state: State, node: ast.BoolOp, scope: Scope) -> Any:
    decisive = isinstance(node.op, ast.Or)

    def rest(operands: list[ast.expr]) -> Any:
        value = evaluate(state, operands[0], scope)
        holds = _as_condition(state, value, operands[0])
        is_bare = isinstance(operands[0], ast.Constant) and isinstance(node.values[0], ast.Compare)
        if is_bare and decisive and devices.named_device(state, value):
            state.note(EventKind.ALWAYS_TRUE, operands[0], what="string")
        if holds is decisive or len(operands) == 1:
            return value
        if holds is not None:
            return rest(operands[1:])
        with state.perhaps(operands[0], scope):
            return decisive if truth(rest(operands[1:])) is decisive and not decisive else UNKNOWN

    return rest(node.values)


def _choice(state: State, node: ast.IfExp, scope: Scope) -> Any:
    if (holds := condition(state, node.test, scope)) is not None:
        return evaluate(state, node.body if holds else node.orelse, scope)
    with state.perhaps(node.test, scope):
        return joined(evaluate(state, node.body, scope), evaluate(state, node.orelse, scope))


def _sequence(state: State, node: ast.List | ast.Tuple | ast.Set, scope: Scope) -> Any:
    is_too_long = len(node.elts) > _MOST_ITEMS and not state.takes_every_branch
    values = [] if is_too_long else [evaluate(state, each, scope) for each in node.elts]
    if is_too_long or any(isinstance(each, ast.Starred) for each in node.elts):
        state.trace.may_use_any_device = True
        return [UNKNOWN]
    return tuple(values) if isinstance(node, ast.Tuple) else values


def _dict(state: State, node: ast.Dict, scope: Scope) -> Any:
    if len(node.keys) > _MOST_ITEMS and not state.takes_every_branch:
        state.trace.may_use_any_device = True
        return UNKNOWN
    keys = [evaluate(state, key, scope) if key else UNKNOWN for key in node.keys]
    keys = [key if is_known(key) and not isinstance(key, list | tuple) else UNKNOWN for key in keys]
    return dict(zip(keys, (evaluate(state, each, scope) for each in node.values), strict=True))


def _lambda(state: State, node: ast.Lambda, scope: Scope) -> Any:
    return Closure(node, scope)


def _comprehension(state: State, node: ast.ListComp | ast.GeneratorExp, scope: Scope) -> Any:
    inner, (loop, *others) = Scope(scope.file, {}, scope), node.generators
    items = evaluate(state, loop.iter, scope)
    is_sure = isinstance(items, list | tuple) and UNKNOWN not in items and not (others or loop.ifs)
    for each in others:
        bind(state, each.target, UNKNOWN, inner)
    if state.takes_every_branch:
        bind(state, loop.target, any_item(state, items, loop.iter), inner)
        return [evaluate(state, node.elt, inner)]
    found = []
    with state.uncertain(doubt=any(each.ifs for each in node.generators)):
        for item in items if is_sure else [UNKNOWN]:
            bind(state, loop.target, item, inner)
            found.append(evaluate(state, node.elt, inner))
    return found if is_sure else [UNKNOWN]


def _named(state: State, node: ast.NamedExpr, scope: Scope) -> Any:
    scope.names[node.target.id] = evaluate(state, node.value, scope)
    return scope.names[node.target.id]


_EVALUATORS: dict[type, Callable[[State, Any, Scope], Any]] = {
    ast.Name: _name,
    ast.Constant: _constant,
    ast.JoinedStr: _f_string,
    ast.Attribute: _attribute,
    ast.Call: evaluate_call,
    ast.Subscript: _subscript,
    ast.BinOp: _binary,
    ast.Compare: _comparison,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _choice,
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), _sequence),
    ast.Dict: _dict,
    ast.Lambda: _lambda,
    **dict.fromkeys((ast.ListComp, ast.GeneratorExp), _comprehension),
    ast.NamedExpr: _named,
}
