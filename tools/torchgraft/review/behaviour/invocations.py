"""Finds what a call calls, and follows it into functions and classes whose source is at hand."""

import ast
import re
from typing import TYPE_CHECKING, Any

from torchgraft.review.assertions import is_assertion
from torchgraft.review.behaviour import (
    assertions,
    devices,
    foreign_code,
    plain_python,
    tensor_calls,
)
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.library import call_outside
from torchgraft.review.behaviour.state import Left, Skipped
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Class,
    Closure,
    Device,
    Generator,
    Instance,
    Layer,
    Method,
    Outside,
    Scope,
    Tensor,
)
from torchgraft.source.scopes import parameters
from torchgraft.source.syntax import last_name, receiver

if TYPE_CHECKING:
    from torchgraft.review.behaviour.interpreter import Interpreter

_DEEPEST = 6
_HELPER_THAT_ASSERTS = re.compile(r"_?(check|test|verify|validate|compare|run_|common)\w*")


class Invocations:
    def __init__(self, interpreter: "Interpreter") -> None:
        self._run, self._state = interpreter, interpreter.state
        self._running: list[Closure] = []

    def _arguments(self, node: ast.Call, scope: Scope) -> Call:
        value, arguments, options, is_open = self._run.expressions.value, [], {}, False
        for each in node.args:
            is_open |= isinstance(each, ast.Starred)
            given = value(each.value if isinstance(each, ast.Starred) else each, scope)
            arguments += [] if is_open else [UNKNOWN if isinstance(given, Method) else given]
        for named in node.keywords:
            given = value(named.value, scope)
            if named.arg:
                options[named.arg] = UNKNOWN if isinstance(given, Method) else given
            elif isinstance(given, dict) and UNKNOWN not in given:
                options |= given
            else:
                is_open = True
        return Call(node, arguments, options, is_open)

    def _parameters(
        self, closure: Closure, arguments: list[Any], options: dict[str, Any], is_open: bool
    ) -> Scope:
        spec = closure.node.args
        names = dict.fromkeys(parameters(closure.node), UNKNOWN)
        positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        defaults = dict(zip(reversed(positional), reversed(spec.defaults), strict=False))
        defaults |= {a.arg: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
        given = dict(zip(positional, arguments, strict=False)) | options
        for name, default in defaults.items() if not is_open else ():
            if name not in given:
                given[name] = self._run.expressions.value(default, closure.scope)
        if spec.kwarg and not is_open:
            given[spec.kwarg.arg] = {k: v for k, v in options.items() if k not in names}
        return Scope(
            closure.scope.file,
            names | {k: v for k, v in given.items() if k in names},
            closure.scope,
        )

    def invoke(
        self,
        closure: Closure,
        arguments: list[Any],
        options: dict[str, Any],
        at: ast.AST,
        is_open: bool = False,
    ) -> Any:
        state = self._state
        if len(self._running) >= _DEEPEST or any(
            each.node is closure.node for each in self._running
        ):
            state.trace.is_complete = False
            return UNKNOWN
        own = [] if closure.instance is None else [closure.instance]
        scope = self._parameters(closure, [*own, *arguments], options, is_open)
        caller, maybe, doubt = state.caller, state.maybe, state.doubt
        state.caller = None if closure.scope.file is state.file else caller or at
        self._running.append(closure)
        try:
            if isinstance(closure.node, ast.Lambda):
                return self._run.expressions.value(closure.node.body, scope)
            self._run.statements.run(closure.node.body, scope)
            return None if state.maybe == maybe else UNKNOWN
        except Left as left:
            if left.by is ast.Raise and len(self._running) > 1:
                raise
            return left.value if left.by is ast.Return and state.maybe == maybe else UNKNOWN
        finally:
            self._running.pop()
            # A helper that may have skipped the test leaves the rest of it in doubt too.
            state.caller, state.maybe = caller, maybe
            state.doubt = (
                max(doubt, state.doubt)
                if closure.node is not at
                and "skip" in closure.scope.file.text(closure.node).lower()
                else doubt
            )

    def _construct(self, kind: Class, call: Call) -> Any:
        instance = Instance(kind)
        if isinstance(
            start := self._run.members.lookup(kind.lineage, "__init__", instance), Closure
        ):
            self.invoke(start, call.arguments, call.options, call.node, call.is_open)
        return instance

    def _not_followed(self, name: str, call: Call) -> Any:
        """Such code may move the modules that it is given, call the functions, and assert."""
        state = self._state
        for each in call.values:
            if isinstance(each, Layer) and not name.startswith(("assert", "SGD", "Adam")):
                each.device = None
            elif isinstance(each, Instance) and "Module" in each.kind.outside_bases:
                each.attributes.clear()
            elif isinstance(each, Closure):
                with state.uncertain(doubt=bool(re.search("(?i)raises|fake|export", name))):
                    self.invoke(each, [], {}, call.node, is_open=True)
            elif (device := devices.spelt(state, each)) and not name.startswith("assert"):
                state.trace.may_use_any_device |= device.type != "cpu"
        if (given := call.get(None, "device", "map_location", default=None)) is not None:
            devices.placed(state, given, call.node)
        foreign_code.note(state, name, call)
        if _HELPER_THAT_ASSERTS.fullmatch(name):
            state.trace.assertions.add(state.caller or call.node)
            state.trace.may_use_any_device = True
        return UNKNOWN

    def _of_instance(self, instance: Instance, name: str, call: Call) -> Any:
        if name == "skipTest":
            raise Skipped(self._state.caller or call.node)
        if name in tensor_calls.KEEPS_THE_MODULE:
            return instance
        if name == "get_primary_device" and "device_type" in instance.attributes:
            own = instance.attributes["device_type"]
            return own if own == "cpu" else f"{own}:0"
        if (device := tensor_calls.destination(self._state, name, call, None)) is ABSENT:
            return self._not_followed(name, call)
        for key, each in instance.attributes.items():
            if isinstance(each, Layer):
                each.device, each.origin = None if self._state.maybe else device, call.node
            elif isinstance(each, Tensor | Instance):
                instance.attributes[key] = UNKNOWN  # a parameter moves, and a plain tensor does not
        return instance

    def _method(self, method: Method, call: Call) -> Any:
        state, subject, name = self._state, method.receiver, method.name
        if isinstance(subject, Tensor):
            return tensor_calls.of_tensor(state, subject, name, call)
        if isinstance(subject, Layer):
            return tensor_calls.of_layer(state, subject, name, call)
        if isinstance(subject, str):
            if name == "startswith" and isinstance(part := call.get(0), str):
                devices.note_search(state, part, subject, call.node)
            return plain_python.of_string(subject, name, call)
        if isinstance(subject, list | dict):
            return plain_python.of_container(subject, name, call, not state.maybe)
        if isinstance(subject, Instance):
            return self._of_instance(subject, name, call)
        if isinstance(subject, Generator):
            return subject if name == "manual_seed" else UNKNOWN
        # What is moved may be a tensor or a module, so the result is not known.
        is_move = tensor_calls.destination(state, name, call, None) is not ABSENT
        return UNKNOWN if is_move else self._not_followed(name, call)

    def _get_attribute(self, call: Call, asks_only: bool) -> Any:
        subject, name, default = call.get(0), call.get(1), call.get(2)
        is_torch = subject == Outside("torch")
        if is_torch and not asks_only and devices.spelt(self._state, name):
            name = devices.type_alone(self._state, name, call.node)
        if not isinstance(name, str):
            return UNKNOWN
        if asks_only:
            is_plugins = is_torch and getattr(
                self._state.names.vocabulary.accelerators.get(name), "package", None
            )
            return self._state.names.has(name) if is_plugins else UNKNOWN
        if subject is None and default is not ABSENT:
            return default
        is_sure = (
            default is ABSENT
            or isinstance(subject, Device)
            or (is_torch and self._state.names.has(name))
        )
        return self._run.members.attribute(subject, name, call.node) if is_sure else UNKNOWN

    def _outside(self, callee: Outside, call: Call) -> Any:
        if callee.name in ("getattr", "hasattr"):
            return self._get_attribute(call, callee.name == "hasattr")
        if callee.name == "pytest.skip":
            raise Skipped(self._state.caller or call.node)
        if self._run.notes_call(callee, call):
            return UNKNOWN
        result = plain_python.built_in(callee, call)
        result = call_outside(self._state, callee, call) if result is ABSENT else result
        if result is UNKNOWN and any(isinstance(each, Closure) for each in call.values):
            result = ABSENT
        return self._not_followed(callee.last, call) if result is ABSENT else result

    def _callee(self, node: ast.Call, scope: Scope) -> Any:
        if (
            last_name(above := receiver(node)) == "super"
            and isinstance(above, ast.Call)
            and self._running
        ):
            running = self._running[-1]
            kind = getattr(running.instance, "kind", running.instance)
            lineage = kind.lineage if isinstance(kind, Class) else []
            later = lineage[lineage.index(running.owner) + 1 :] if running.owner in lineage else []
            return self._run.members.lookup(later, last_name(node), running.instance)
        return self._run.expressions.value(node.func, scope)

    def apply(self, callee: Any, call: Call) -> Any:
        if isinstance(callee, Instance):
            callee = self._run.members.lookup(callee.kind.lineage, "forward", callee)
        if isinstance(callee, Closure):
            return self.invoke(callee, call.arguments, call.options, call.node, call.is_open)
        if isinstance(callee, Class):
            return self._construct(callee, call)
        if isinstance(callee, Layer):
            return tensor_calls.run_layer(self._state, callee, call)
        if is_assertion(call.node):
            assertions.check(self._state, last_name(call.node), call)
        if isinstance(callee, Method):
            return self._method(callee, call)
        if isinstance(callee, Outside):
            return self._outside(callee, call)
        return self._not_followed(last_name(call.node), call)

    def call(self, node: ast.Call, scope: Scope) -> Any:
        callee = self._callee(node, scope)
        expects_error = last_name(node).startswith("assertRaises")
        self._state.doubt += expects_error
        try:
            call = self._arguments(node, scope)
        finally:
            self._state.doubt -= expects_error
        return self.apply(callee, call)
