"""Evaluates comparisons, and the assertions whose outcome is known."""

import ast
import operator
import re
from typing import Any

from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour import devices
from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Device,
    Imported,
    Layer,
    Method,
    Tensor,
    Unsure,
    is_known,
    tensors_in,
    truth,
)
from torchgraft.source.syntax import string

_NAMES_CUDA = re.compile(
    r"cuda:|['\"]cuda|torch\\?\.cuda\\?\.\w+Tensor|CUDA (out of memory|error)|CUDA'? backend"
)
# A pattern's list of devices, as in "Sparse(CPU|CUDA)".
_LISTS_CUDA = re.compile(r"(?i)(cpu\|(\w+\|)*cuda|cuda\|(\w+\|)*cpu)")
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_NEGATIONS = {ast.NotEq: ast.Eq, ast.NotIn: ast.In, ast.IsNot: ast.Is}
_AS_OPERATORS: dict[str, type[ast.cmpop]] = {
    "assertEqual": ast.Eq,
    "assertNotEqual": ast.NotEq,
    "assertIs": ast.Is,
    "assertIn": ast.In,
    "assertNotIn": ast.NotIn,
    "assertGreater": ast.Gt,
}


def _equal(one: Any, other: Any) -> bool | Unsure:
    if is_known(one) and is_known(other):
        is_of_lists = isinstance(one, list | tuple) and isinstance(other, list | tuple)
        return list(one) == list(other) if is_of_lists else bool(one == other)
    if isinstance(one, Device) and isinstance(other, Device | str):
        return UNKNOWN if getattr(other, "type", None) == one.type else False
    return UNKNOWN


def _contains(state: State, item: Any, whole: Any, node: ast.AST) -> bool | Unsure:
    if isinstance(whole, Device):
        devices.refuse(state, whole, "a string", node)
    if isinstance(whole, str) and isinstance(item, str):
        devices.note_search(state, item, whole, node)
        return item in whole
    if not isinstance(whole, list | tuple | dict):
        return UNKNOWN
    answers = {_equal(item, each) for each in whole}
    if True not in answers:
        devices.note_comparison(state, item, list(whole), node)
    return True if True in answers else UNKNOWN if UNKNOWN in answers else False


def compared(
    state: State, kind: type[ast.cmpop], one: Any, other: Any, node: ast.AST
) -> bool | Unsure:
    if kind in _NEGATIONS:
        answer = compared(state, _NEGATIONS[kind], one, other, node)
        return answer if isinstance(answer, Unsure) else not answer
    if kind is ast.In:
        return _contains(state, one, other, node)
    if kind is ast.Is:
        may_be_none = isinstance(one, Unsure | Imported | Method | Tensor | Layer)
        return one is None if other is None and not may_be_none else UNKNOWN
    if kind is ast.Eq:
        devices.note_comparison(state, one, [other], node)
        return _equal(one, other)
    are_numbers = type(one) is int and type(other) is int
    return bool(_ORDERS[kind](one, other)) if are_numbers else UNKNOWN


def judge(state: State, holds: Any, node: ast.AST) -> None:
    """Notes an assertion that is reached."""
    state.trace.assertions.add(state.caller or node)
    if truth(holds) is False and not state.maybe:
        state.note(EventKind.FAILS, node)


def _is_for_cuda_alone(state: State, text: str) -> bool:
    if "|" not in text:
        return _NAMES_CUDA.search(text) is not None
    own = rf"(?i){state.names.machine.device_type}|privateuse|\|(\.|\\[wS])"
    return bool(_LISTS_CUDA.search(text)) and not re.search(own, text)


def _note_text(state: State, name: str, call: Call) -> None:
    expected = call.arguments[1:2] if "Regex" in name else call.arguments[:2]
    if state.names.is_cuda or "Not" in name or not (UNKNOWN in expected or "Regex" in name):
        return
    for text in expected:
        if isinstance(text, str) and _is_for_cuda_alone(state, text):
            state.note(EventKind.CUDA_TEXT, call.node, text=text[:60])


def _compare_devices(state: State, call: Call) -> None:
    firsts = (t for each in call.arguments[:2] for t in tensors_in([each])[:1])
    tensors = [each.derived(has_dims=True) for each in firsts]
    if tensors and "check_device" not in call.options and not call.is_open:
        devices.meet(state, tensors, call.node)


def check(state: State, call: Call) -> None:
    """Evaluates a call such as `assertEqual`, and notes what is wrong with it."""
    name = call.name
    first, second = call.get(0, default=UNKNOWN), call.get(1, default=UNKNOWN)
    holds: bool | Unsure = UNKNOWN
    if name in _AS_OPERATORS:
        holds = compared(state, _AS_OPERATORS[name], first, second, call.node)
    elif name in ("assertTrue", "assertFalse") and truth(first) is not None:
        holds = truth(first) == (name == "assertTrue")
    if name in ("assertFalse", "assertNotEqual") and holds is True and not state.names.has(CUDA):
        nodes = ast.walk(call.node)
        if any(string(each) == CUDA or getattr(each, "attr", "") == f"is_{CUDA}" for each in nodes):
            state.note(EventKind.CANNOT_FAIL, call.node)
    _note_text(state, name, call)
    if name == "assert_close" or call.get(None, "exact_device") is True:
        _compare_devices(state, call)
    # A count or a list may be changed by code that is not followed.
    is_of_devices = isinstance(first, str | bool | Device)
    if holds is False and not (is_of_devices or ".index" in ast.unparse(call.node)):
        holds = UNKNOWN
    judge(state, holds, call.node)
