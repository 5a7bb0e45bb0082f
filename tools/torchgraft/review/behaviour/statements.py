"""Runs a block. Where a condition is not known it runs both branches, and joins what they leave."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour.assertions import judge
from torchgraft.review.behaviour.state import Left, Skipped
from torchgraft.review.behaviour.trace import Happening
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Class,
    Closure,
    Device,
    Instance,
    Layer,
    Outside,
    Scope,
    joined,
)
from torchgraft.source.syntax import bound_name, dotted, last_name

if TYPE_CHECKING:
    from torchgraft.review.behaviour.interpreter import Interpreter

_MOST_ROUNDS = 4
# Inside these an error is expected, or no real device is needed.
_EXCUSING = re.compile(
    r"(?i)assertRaises\w*|raises|suppress|\w*fake\w*|mode|\w*Mode|\w*ctx|patch\w*|object"
)


class Statements:
    def __init__(self, interpreter: "Interpreter") -> None:
        self._run, self._state = interpreter, interpreter.state
        self._value = interpreter.expressions.value

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for node in body:
            if execute := _EXECUTORS.get(type(node)):
                execute(self, node, scope)

    def bind(self, target: ast.AST, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope.names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(value, list | tuple) and len(value) == len(target.elts)
            for number, each in enumerate(target.elts):
                self.bind(
                    getattr(each, "value", each) if isinstance(each, ast.Starred) else each,
                    value[number] if fits else UNKNOWN,
                    scope,
                )
        elif isinstance(target, ast.Attribute | ast.Subscript):
            self._bind_part(
                target, self._value(target.value, scope), UNKNOWN if self._state.maybe else value
            )

    def _bind_part(self, target: ast.AST, holder: Any, value: Any) -> None:
        name = getattr(target, "attr", None)
        if name and isinstance(holder, Outside):
            self._state.replaced[f"{holder.name}.{name}"] = value
            is_switch = holder.name.startswith("torch.backends.cud") and "tf32" in name
            if is_switch and not self._state.names.has(CUDA):
                self._state.note(Happening.CUDA_SWITCH, target)
        elif name and isinstance(holder, Instance):
            holder.attributes[name] = value
        elif name and isinstance(holder, Class):
            self._run.members.of_class(holder)[name] = value
        elif isinstance(holder, Layer):
            holder.device = None
        elif isinstance(holder, list):
            holder[:] = [UNKNOWN]
        elif isinstance(holder, dict):
            holder.update(dict.fromkeys([*holder, UNKNOWN], UNKNOWN))

    def _assignment(self, node: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            value = self._value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.bind(target, value, scope)

    def _augmented(self, node: ast.AugAssign, scope: Scope) -> None:
        one, other = self._value(node.target, scope), self._value(node.value, scope)
        self.bind(node.target, self._run.expressions.operation(node, node.op, one, other), scope)

    def _expression(self, node: ast.Expr, scope: Scope) -> None:
        self._value(node.value, scope)

    def _assert(self, node: ast.Assert, scope: Scope) -> None:
        judge(self._state, self._value(node.test, scope), node)

    def _return(self, node: ast.Return, scope: Scope) -> None:
        raise Left(ast.Return, self._value(node.value, scope) if node.value else None)

    def _raise(self, node: ast.Raise, scope: Scope) -> None:
        raise Skipped(node) if last_name(node.exc) == "SkipTest" else Left(ast.Raise)

    def _jump(self, node: ast.Break | ast.Continue, scope: Scope) -> None:
        raise Left(type(node))

    def _function(self, node: ast.FunctionDef, scope: Scope) -> None:
        scope.names[node.name] = Closure(node, scope)

    def _class(self, node: ast.ClassDef, scope: Scope) -> None:
        scope.names[node.name] = Class(
            node, scope, [self._value(each, scope) for each in node.bases]
        )

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            full = alias.name if alias.asname else bound_name(alias)
            if isinstance(node, ast.ImportFrom):
                full = f"{'.' * node.level}{node.module + '.' if node.module else ''}{alias.name}"
            scope.names[bound_name(alias)] = self._state.replaced.get(full, Outside(full))

    def _shared(self, node: ast.Global | ast.Nonlocal, scope: Scope) -> None:
        for name in node.names:
            (scope.holder(name) or scope).names[name] = UNKNOWN

    def _one_of(
        self, blocks: Sequence[Sequence[ast.stmt]], scope: Scope, condition: ast.AST
    ) -> None:
        before, outcomes, exits = scope.names, [], []
        for block in blocks:
            scope.names = dict(before)
            try:
                with self._run.perhaps(condition, scope):
                    self.run(block, scope)
                outcomes.append(scope.names)
            except (Left, Skipped) as exit_:
                exits.append(exit_)
        scope.names = before
        if not outcomes:
            raise Left(ast.Return, UNKNOWN)
        for name in {name for each in outcomes for name in each}:
            values = [each.get(name, UNKNOWN) for each in outcomes]
            is_new = name not in before and isinstance(
                next(e[name] for e in outcomes if name in e), Class | Closure | Outside
            )
            before[name] = (
                next(e[name] for e in outcomes if name in e)
                if is_new
                else values[0]
                if len(values) == 1
                else joined(*values[:2])
            )
        if exits:
            self._run.may_have_left(condition, scope)

    def _conditional(self, node: ast.If, scope: Scope) -> None:
        holds = self._run.expressions.condition(node.test, scope)
        if holds is None:
            self._one_of([node.body, node.orelse], scope, node.test)
            return
        try:
            self.run(node.body if holds else node.orelse, scope)
        except Skipped as skip:
            if not isinstance(skip.node, ast.If):
                skip.node = node
            raise

    def _loop(self, node: ast.For | ast.While, scope: Scope) -> None:
        head = node.iter if isinstance(node, ast.For) else node.test
        items = self._value(head, scope)
        is_sure = (
            isinstance(node, ast.For) and isinstance(items, list | tuple) and UNKNOWN not in items
        )
        if not (is_sure and len(items) <= _MOST_ROUNDS):
            self._forget_assigned(node, scope)
            self._one_of([node.body, []], scope, ast.Pass() if isinstance(node, ast.For) else head)
            self._forget_assigned(node, scope)
            return
        for item in list(items):
            assert isinstance(node, ast.For)
            self.bind(node.target, item, scope)
            try:
                self.run(node.body, scope)
            except Left as left:
                if left.by is ast.Break:
                    return
                if left.by is not ast.Continue:
                    raise

    def _forget_assigned(self, node: ast.For | ast.While, scope: Scope) -> None:
        """A counter has another value in each round."""
        for name in scope.file.scopes.names_in(node).assigned:
            if name not in scope.names or not hasattr(scope.names[name], "origin"):
                scope.names[name] = UNKNOWN
        if isinstance(node, ast.For):
            self.bind(node.target, UNKNOWN, scope)

    def _with(self, node: ast.With, scope: Scope) -> None:
        state, default = self._state, self._state.default_device
        is_excused = False
        for item in node.items:
            manager = self._value(item.context_expr, scope)
            name = last_name(item.context_expr) or dotted(item.context_expr)
            is_excused |= bool(_EXCUSING.fullmatch(name)) and not re.search("grad|inference", name)
            if isinstance(manager, Device) or name == "device":
                state.default_device, state.trace.may_use_any_device = None, True
                state.current_index = UNKNOWN
            if item.optional_vars:
                self.bind(item.optional_vars, UNKNOWN, scope)
        state.doubt += is_excused
        try:
            self.run(node.body, scope)
        except Left as left:
            if not (is_excused and left.by is ast.Raise):
                raise
        finally:
            state.doubt, state.default_device = state.doubt - is_excused, default

    def _try(self, node: ast.Try, scope: Scope) -> None:
        if node.handlers:
            self._state.doubt += 1
            try:
                self._one_of([[*node.body, *node.orelse], node.handlers[0].body], scope, ast.Pass())
            finally:
                self._state.doubt -= 1
        else:
            self.run(node.body, scope)
        self.run(node.finalbody, scope)


_EXECUTORS: dict[type, Callable[[Statements, Any, Scope], None]] = {
    **dict.fromkeys((ast.Assign, ast.AnnAssign), Statements._assignment),
    ast.AugAssign: Statements._augmented,
    ast.Expr: Statements._expression,
    ast.Assert: Statements._assert,
    ast.Return: Statements._return,
    ast.Raise: Statements._raise,
    **dict.fromkeys((ast.Break, ast.Continue), Statements._jump),
    ast.FunctionDef: Statements._function,
    ast.ClassDef: Statements._class,
    **dict.fromkeys((ast.Import, ast.ImportFrom), Statements._import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), Statements._shared),
    ast.If: Statements._conditional,
    **dict.fromkeys((ast.For, ast.While), Statements._loop),
    ast.With: Statements._with,
    ast.Try: Statements._try,
}
