"""Finds what a call calls, and follows it into the file's own functions and modules."""

import ast
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torchgraft.source.flow import knowledge
from torchgraft.source.flow.calls import EvaluatedCall
from torchgraft.source.flow.events import EventKind
from torchgraft.source.flow.members import lineage, member
from torchgraft.source.flow.values import (
    Closure,
    Instance,
    Items,
    Scope,
    Tensor,
    forget_modules,
    joined,
)
from torchgraft.source.scopes import parameters
from torchgraft.source.syntax import last_name, string

if TYPE_CHECKING:
    from torchgraft.source.flow.interpreter import Interpreter

_DEEPEST = 5
_PLAIN_DECORATORS = {"staticmethod", "no_grad", "compile", "script"}


def _parameter_scope(
    function: ast.FunctionDef | ast.Lambda, given: list[Any], options: dict[str, Any], outer: Scope
) -> Scope:
    spec = function.args
    scope = Scope({name: options.get(name) for name in parameters(function)}, outer)
    positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    scope.names.update(zip(positional, given, strict=False))
    if spec.kwarg:
        rest = Items(tuple(options.values()), tuple(options)) if options else None
        scope.names[spec.kwarg.arg] = rest
    return scope


def _register_state(module: Instance, call: EvaluatedCall) -> None:
    if call.name in ("register_buffer", "register_parameter") and len(call.arguments) > 1:
        tensor = call.arguments[1]
        state = replace(tensor, is_state=True) if isinstance(tensor, Tensor) else None
        module.attributes[string(call.node.args[0]) or ""] = state


class Invocations:
    def __init__(self, interpreter: "Interpreter") -> None:
        self._interpreter = interpreter
        self._file, self._log, self._torch = interpreter.file, interpreter.log, interpreter.torch
        self._expressions = interpreter.expressions
        self._returned: list[list[Any]] = []  # for each function that is running

    def note_return(self, value: Any) -> None:
        self._returned[-1].append(value)

    def invoke(
        self,
        closure: Closure,
        arguments: list[Any],
        options: dict[str, Any],
        *,
        any_decorator: bool = False,
    ) -> Any:
        """Runs a function of the file, unless a decorator may change what it does."""
        function = closure.definition
        assert not isinstance(function, ast.ClassDef)
        decorators = {last_name(each) for each in getattr(function, "decorator_list", ())}
        is_plain = any_decorator or decorators <= _PLAIN_DECORATORS
        if len(self._returned) >= _DEEPEST or not is_plain:
            forget_modules([*arguments, *options.values()], function)
            return None
        if closure.instance and "staticmethod" not in decorators:
            arguments = [closure.instance, *arguments]
        scope = _parameter_scope(function, arguments, options, closure.scope)
        self._returned.append([])
        if isinstance(function, ast.Lambda):
            self.note_return(self._expressions.value(function.body, scope))
        else:
            self._interpreter.statements.run(function.body, scope)
        results = self._returned.pop()
        if len(results) == 2:
            return joined(*results)
        return results[0] if len(results) == 1 else None

    def call(self, node: ast.Call, scope: Scope) -> Any:
        function = node.func
        subject = None
        if isinstance(function, ast.Attribute):
            subject = self._expressions.value(function.value, scope)
        call = self._with_arguments(node, scope)
        given = call.arguments
        if call.name in knowledge.CALLS_WITH and len(given) > 1 and isinstance(given[1], Items):
            self._apply(given[0], EvaluatedCall(node, list(given[1].values), {}))
        callee = None
        if isinstance(subject, Instance):
            callee = member(subject, call.name)
            _register_state(subject, call)
        elif not isinstance(function, ast.Attribute):
            callee = self._expressions.value(function, scope)
        if isinstance(callee, Instance | Closure):
            return self._apply(callee, call)
        is_method = subject is not None or self._torch.is_move(call)
        if isinstance(function, ast.Attribute) and is_method:
            return self._method(function.value, subject, call, scope)
        return self._foreign_function(call)

    def _with_arguments(self, node: ast.Call, scope: Scope) -> EvaluatedCall:
        value = self._expressions.value
        with self._log.suspended_if(last_name(node).startswith("assertRaises")):
            arguments = [value(each, scope) for each in node.args]
            options = {each.arg or "": value(each.value, scope) for each in node.keywords}
        if starred := [each for each in node.args if isinstance(each, ast.Starred)]:
            unpacked = value(starred[0].value, scope) if len(node.args) == 1 else None
            arguments = list(unpacked.values) if isinstance(unpacked, Items) else []
        return EvaluatedCall(node, arguments, options)

    def _apply(self, callee: Any, call: EvaluatedCall) -> Any:
        if isinstance(callee, Instance):
            if isinstance(forward := member(callee, "forward"), Closure):
                return self.invoke(forward, call.arguments, call.options)
            return self._torch.run_module(callee, call)
        if not isinstance(callee, Closure):
            return None
        if isinstance(callee.definition, ast.ClassDef):
            return self._construct(callee.definition, callee.scope, call)
        return self.invoke(callee, call.arguments, call.options)

    def _construct(
        self, definition: ast.ClassDef, scope: Scope, call: EvaluatedCall
    ) -> Instance | None:
        """Only modules are followed, and only those that move and run in the usual way."""
        classes = lineage(definition, scope)
        bases = {self._file.qualified(base) for each in classes for base in each.bases}
        members = {getattr(node, "name", "") for each in classes for node in each.body}
        overrides = members & {"to", "_apply", "__call__", *self._file.vocabulary.move_methods}
        if "torch.nn.Module" not in bases or overrides:
            return None
        module = Instance(call.node, definition, scope=scope)
        if isinstance(constructor := member(module, "__init__"), Closure):
            self.invoke(constructor, call.arguments, call.options)
        return module

    def _foreign_function(self, call: EvaluatedCall) -> Any:
        self._torch.handed_over(call)
        result = self._torch.function(call)
        if result is None and not knowledge.MOVES_NO_MODULE.fullmatch(call.name):
            forget_modules(call.values(), call.node)
        return result

    def _method(self, receiver: ast.expr, subject: Any, call: EvaluatedCall, scope: Scope) -> Any:
        if isinstance(subject, Items) and not self._torch.is_move(call):
            self._expressions.bind(receiver, None, scope)  # it may have changed
        elif isinstance(subject, Instance) and not subject.is_module:
            if not knowledge.MOVES_NO_MODULE.fullmatch(call.name):
                forget_modules(call.values(), call.node)
        elif isinstance(subject, Tensor) and call.name in ("requires_grad_", "retain_grad"):
            if subject.lost_leaf and call.name == "retain_grad":
                self._log.note(EventKind.RETAINED, subject.lost_leaf)
            with_grad = replace(subject, lost_leaf=None, wants_grad=not subject.lost_leaf)
            self._expressions.bind(receiver, with_grad, scope)
        self._torch.handed_over(call, subject)
        result = self._torch.method(subject, call)
        if isinstance(result, Tensor) and result.lost_leaf is call.node:
            self._log.note(EventKind.LEAF, call.node, subject.origin)
        return result
