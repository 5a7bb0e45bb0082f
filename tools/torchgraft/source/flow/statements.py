"""Runs a block of statements, and joins what is known after its branches."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torchgraft.source.flow import knowledge
from torchgraft.source.flow.events import EventKind
from torchgraft.source.flow.values import Closure, Instance, Place, Scope, Tensor, joined
from torchgraft.source.syntax import dotted, last_name, receiver

if TYPE_CHECKING:
    from torchgraft.source.flow.interpreter import Interpreter

_MOST_STEPS = 4000
_ABOUT_THE_DEVICE = re.compile(r"(?i)cpu|device|cuda")


def _joined_names(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {name: joined(one.get(name), other.get(name)) for name in one.keys() | other.keys()}


def _forget_generic_device(scope: Scope) -> None:
    """Under a question about the device, a test's `device` may well be the CPU."""
    place = scope.names.get("device")
    if isinstance(place, Place) and place.maybe_cpu:
        scope.names = {
            name: None if getattr(value, "place", value) == place else value
            for name, value in scope.names.items()
        }


def _suspends(manager: ast.expr) -> bool:
    name = last_name(manager)
    return bool(knowledge.SUSPENDS.fullmatch(name)) and not re.search("grad|inference", name)


class Statements:
    def __init__(self, interpreter: "Interpreter") -> None:
        self._file, self._log, self._torch = interpreter.file, interpreter.log, interpreter.torch
        self._expressions, self._invocations = interpreter.expressions, interpreter.invocations

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for node in body:
            if self._expressions.steps > _MOST_STEPS:
                self._log.suspend_for_good()
                return
            _EXECUTORS.get(type(node), Statements._unknown)(self, node, scope)

    def _unknown(self, node: ast.stmt, scope: Scope) -> None:
        """Nothing is known of the names that it binds."""
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
                scope.names[each.id] = None

    def _assignment(self, node: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
        if not node.value:
            self._unknown(node, scope)
            return
        value = self._expressions.value(node.value, scope)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            self._expressions.bind(target, value, scope)

    def _augmented_assignment(self, node: ast.AugAssign, scope: Scope) -> None:
        result = self._expressions.operation(node, [node.target, node.value], scope)
        if isinstance(node.target, ast.Name):
            self._expressions.bind(node.target, result, scope)

    def _expression(self, statement: ast.Expr | ast.Assert, scope: Scope) -> None:
        node = statement.value if isinstance(statement, ast.Expr) else statement.test
        result = self._expressions.value(node, scope)
        name, moved = last_name(node), receiver(node)
        is_new = isinstance(result, Tensor) and result.origin is node and result.is_on_device
        if is_new and name in self._torch.move_methods and moved and dotted(moved):
            self._log.note(EventKind.DROPPED, node)
            self._expressions.bind(moved, Tensor(None, node), scope)  # one event for the cause
        if name.startswith("set_default_") and "dtype" not in name:
            self._log.suspend_for_good()

    def _return(self, node: ast.Return, scope: Scope) -> None:
        value = self._expressions.value(node.value, scope) if node.value else None
        self._invocations.note_return(value)

    def _definition(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> None:
        scope.names[node.name] = Closure(node, scope)

    def _loop(self, node: ast.For, scope: Scope) -> None:
        self._expressions.bind(node.target, self._expressions.element(node.iter, scope), scope)
        self.run(node.body, scope)

    def _with(self, node: ast.With, scope: Scope) -> None:
        for item in node.items:
            if item.optional_vars:
                self._expressions.bind(item.optional_vars, None, scope)
        with self._log.suspended_if(any(_suspends(item.context_expr) for item in node.items)):
            self.run(node.body, scope)

    def _conditional(self, node: ast.If | ast.While, scope: Scope) -> None:
        if _ABOUT_THE_DEVICE.search(self._file.text(node.test)):
            _forget_generic_device(scope)
        self._expressions.value(node.test, scope)
        self._one_of([node.body, node.orelse], scope)

    def _try(self, node: ast.Try, scope: Scope) -> None:
        handlers = [handler.body for handler in node.handlers]
        with self._log.suspended_if(bool(handlers)):
            self._one_of([[*node.body, *node.orelse], *handlers], scope)

    def _one_of(self, blocks: Sequence[Sequence[ast.stmt]], scope: Scope) -> None:
        """Any one of the blocks runs. A module that one of them moves is then anywhere."""
        before, outcomes = dict(scope.names), []
        modules = [each for each in before.values() if isinstance(each, Instance)]
        for block in blocks:
            states = [(each.place, dict(each.attributes)) for each in modules]
            scope.names = dict(before)
            self.run(block, scope)
            for module, (place, attributes) in zip(modules, states, strict=True):
                if module.place != place:
                    module.move(None, module.origin)
                module.attributes = {
                    name: joined(value, attributes.get(name))
                    for name, value in module.attributes.items()
                }
            if not (block and isinstance(block[-1], ast.Return | ast.Raise)):
                outcomes.append(scope.names)
        scope.names = outcomes[0] if outcomes else before
        for other in outcomes[1:]:
            scope.names = _joined_names(scope.names, other)


_EXECUTORS: dict[type, Callable[[Statements, Any, Scope], None]] = {
    ast.Assign: Statements._assignment,
    ast.AnnAssign: Statements._assignment,
    ast.AugAssign: Statements._augmented_assignment,
    ast.Expr: Statements._expression,
    ast.Assert: Statements._expression,
    ast.Return: Statements._return,
    ast.FunctionDef: Statements._definition,
    ast.ClassDef: Statements._definition,
    ast.For: Statements._loop,
    ast.With: Statements._with,
    ast.If: Statements._conditional,
    ast.While: Statements._conditional,
    ast.Try: Statements._try,
}
