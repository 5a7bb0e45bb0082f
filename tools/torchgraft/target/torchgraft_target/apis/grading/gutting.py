"""Runs a suite against its API gutted in several ways, to prove that the suite can fail."""

import ast
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...questions import CONSTANT, INPUT, NO_EFFECT, NO_ERROR, OPPOSITE

HOOK = "gutted_api"  # the name under which a suite gets `Gutting.wrapped`


class _Rewriter(ast.NodeTransformer):
    """Hooks only the suite's own uses of the API, so that no set-up fails in place of an assertion."""

    def __init__(self, name: str, is_called: bool) -> None:
        self._name, self._is_called = name, is_called

    def _hooked(self, node: ast.expr) -> ast.expr:
        is_it = self._name in (getattr(node, "attr", None), getattr(node, "id", None))
        is_read = is_it and isinstance(getattr(node, "ctx", None), ast.Load)
        return ast.Call(ast.Name(HOOK, ast.Load()), [node], []) if is_read else node

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if self._is_called and isinstance(node, ast.Call):
            node.func = self._hooked(node.func)
        return self._hooked(node) if isinstance(node, ast.expr) and not self._is_called else node


def hooked(source: str, name: str, is_called: bool) -> str:
    return ast.unparse(_Rewriter(name, is_called).visit(ast.parse(source)))


@dataclass
class Gutting:
    """Guts an API in one `way`. With none, it learns which ways would make a difference."""

    is_called: bool
    way: str = ""
    ways: dict[str, None] = field(default_factory=dict)
    is_manager: bool = False
    _first: list[Any] = field(default_factory=list)

    def _learn(self, call: Callable[[], Any], inputs: list[Any]) -> Any:
        self.ways[NO_EFFECT] = None
        try:
            result = call()
        except Exception:
            self.ways[NO_ERROR] = None
            raise
        self.is_manager |= hasattr(type(result), "__enter__")
        applies = {
            CONSTANT: isinstance(result, bool) or (bool(inputs) and result is not None),
            INPUT: bool(inputs) and result is not inputs[0],
            OPPOSITE: isinstance(result, bool),
        }
        self.ways |= {way: None for way, is_due in applies.items() if is_due}
        return result

    def _answer(self, call: Callable[[], Any], inputs: list[Any]) -> Any:
        if self.way == NO_EFFECT:
            return contextlib.nullcontext() if self.is_manager else None
        if self.way == CONSTANT:
            self._first = self._first or [call()]
            return self._first[0]
        if self.way == INPUT:
            return inputs[0] if inputs else None
        if self.way == OPPOSITE:
            return not result if isinstance(result := call(), bool) else result
        if self.way == NO_ERROR:
            with contextlib.suppress(Exception):
                return call()
            return None
        return self._learn(call, inputs)

    def wrapped(self, real: Any) -> Any:
        if not self.is_called:
            return self._answer(lambda: real, [])
        receiver = getattr(real, "__self__", None)
        own = [] if receiver is None or isinstance(receiver, type | type(ast)) else [receiver]

        def gutted(*args: Any, **kwargs: Any) -> Any:
            return self._answer(lambda: real(*args, **kwargs), [*own, *args, *kwargs.values()])

        return gutted
