"""Finds what a call calls, and follows it into functions and classes whose source is at hand."""

import ast
import re
from dataclasses import replace
from typing import Any

from torchgraft.review.behaviour import (
    assertions,
    devices,
    foreign_code,
    layers,
    plain_python,
    tensor_calls,
)
from torchgraft.review.behaviour.assignments import bind
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.functions import invoke
from torchgraft.review.behaviour.imports import definition
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.library import call_imported
from torchgraft.review.behaviour.members import attribute, lookup
from torchgraft.review.behaviour.state import BlockExit, OutOfSteps, Skipped, State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    UNKNOWN,
    Class,
    Closure,
    Decorated,
    Device,
    Gate,
    Generator,
    Imported,
    Instance,
    Layer,
    Method,
    Object,
    Scope,
    Tensor,
)
from torchgraft.source.assertions import is_assertion
from torchgraft.source.syntax import dotted, last_name, receiver

_STEPS_OF_A_HELPER = 400


def with_arguments(state: State, node: ast.Call, scope: Scope) -> Call:
    """Evaluates the arguments of a call."""
    arguments, options, hides_arguments, hides_options = list[Any](), dict[str, Any](), False, False
    for each in node.args:
        if isinstance(each, ast.Starred):
            given = state.value(each.value, scope)
            is_sure = isinstance(given, tuple) or (isinstance(given, list) and UNKNOWN not in given)
            hides_arguments |= not is_sure
        else:
            given = [state.value(each, scope)]
        if not hides_arguments:
            arguments += [UNKNOWN if isinstance(item, Method) else item for item in given]
    for named in node.keywords:
        given = state.value(named.value, scope)
        if named.arg:
            options[named.arg] = UNKNOWN if isinstance(given, Method) else given
        elif isinstance(given, dict) and UNKNOWN not in given:
            options |= given
        else:
            hides_options = True
    return Call(node, arguments, options, hides_arguments, hides_options)


def _construct(state: State, kind: Class, call: Call) -> Any:
    instance = Instance(call.node, state.default_device, kind=kind)
    if isinstance(constructor := lookup(state, kind.lineage, "__init__", instance), Closure):
        invoke(state, constructor, call)
    # A module is followed only if it moves and runs in the usual way.
    usual = {"to", "_apply", "__call__", *state.names.vocabulary.move_methods}
    own = (getattr(node, "name", "") for each in kind.lineage for node in each.node.body)
    return UNKNOWN if instance.is_module and not usual.isdisjoint(own) else instance


def _not_followed(state: State, name: str, call: Call) -> Any:
    """Allows for unknown code: it may move the modules that it gets, call the functions, and assert."""
    if not is_in_group(name, "moves_no_module"):
        layers.forget_devices(state, call.values, call.node)
    for each in () if state.takes_every_branch else call.values:
        if isinstance(each, Closure):
            with state.uncertain(doubt=bool(re.search("(?i)raises|fake|export", name))):
                invoke(state, each, Call(call.node, hides_arguments=True, hides_options=True))
        elif (device := devices.named_device(state, each)) and not name.startswith("assert"):
            state.trace.may_use_any_device |= device.type != "cpu"
    if (given := call.get(None, "device", "map_location", default=None)) is not None:
        devices.placed(state, given, call.node)
    foreign_code.note(state, name, call)
    if is_in_group(name, "may_assert"):
        state.trace.assertions.add(state.caller or call.node)
        state.trace.may_use_any_device = True
    return UNKNOWN


def _object_method(state: State, subject: Object, name: str, call: Call) -> Any:
    if name == "skipTest":
        raise Skipped(state.caller or call.node)
    if name == "get_primary_device" and "device_type" in subject.attributes:
        own = subject.attributes["device_type"]
        return own if own == "cpu" else f"{own}:0"
    result = layers.call_method(state, subject, name, call)
    return _not_followed(state, name, call) if result is ABSENT else result


def _method(state: State, method: Method, call: Call) -> Any:
    subject, name = method.receiver, method.name
    if isinstance(subject, Tensor):
        return tensor_calls.call_method(state, subject, name, call)
    if isinstance(subject, Object):
        return _object_method(state, subject, name, call)
    if isinstance(subject, str):
        if name == "startswith" and isinstance(part := call.get(0), str):
            devices.note_search(state, part, subject, call.node)
        return plain_python.of_string(subject, name, call)
    if isinstance(subject, Generator):
        return subject if name == "manual_seed" else UNKNOWN
    if (device := devices.destination(state, name, call)) is not ABSENT:
        if isinstance(subject, list | tuple | dict) and isinstance(device, Device):
            state.note_wrong_type(EventKind.MOVED_CONTAINER, call.node)
        return UNKNOWN  # what is moved may be a tensor or a module
    if isinstance(subject, list | dict):
        return plain_python.of_container(subject, name, call, not state.maybe)
    return _not_followed(state, name, call)


def _get_attribute(state: State, call: Call, asks_only: bool) -> Any:
    """Calls `getattr`, or with `asks_only`, `hasattr`."""
    subject, name, default = call.get(0), call.get(1), call.get(2)
    is_torch = subject == Imported("torch")
    if is_torch and not asks_only and devices.named_device(state, name):
        name = devices.type_alone(state, name, call.node)
    if not isinstance(name, str):
        return UNKNOWN
    if asks_only:
        accelerator = state.names.vocabulary.accelerators.get(name)
        is_of_a_plugin = is_torch and accelerator and accelerator.package
        return state.names.has(name) if is_of_a_plugin else UNKNOWN
    if subject is None and default is not ABSENT:
        return default
    is_sure = (
        default is ABSENT or isinstance(subject, Device) or (is_torch and state.names.has(name))
    )
    return attribute(state, subject, name, call.node) if is_sure else UNKNOWN


def _note_test_setup(state: State, name: str, call: Call) -> bool:
    """Notes a call that makes or runs the file's tests. Returns whether it is one."""
    classes = [each for each in call.values if isinstance(each, Class)]
    if name == "instantiate_device_type_tests" and classes:
        state.effects.instantiated[classes[0]] = call
    elif name in ("run_tests", "main"):
        state.effects.runs_tests = True
    elif name != "instantiate_parametrized_tests":
        state.effects.handed_over.update(classes)
        return False
    return True


def _helper_of_torch(state: State, callee: Imported, call: Call) -> Any:
    """Follows a function of torch's test helpers that is about devices. Returns ABSENT for any other."""
    is_check = is_assertion(call.node) or is_in_group(callee.last, "may_assert")
    helper = ABSENT if is_check else definition(state, callee)
    if not isinstance(helper, Closure) or any(isinstance(each, Closure) for each in call.values):
        return ABSENT
    if not state.names.vocabulary.names_a_device(helper.scope.file.text(helper.node)):
        return ABSENT
    steps, state.steps = state.steps, _STEPS_OF_A_HELPER
    try:
        return invoke(state, helper, call)
    except (OutOfSteps, BlockExit):
        return ABSENT
    finally:
        state.steps = steps


def _imported(state: State, callee: Imported, call: Call) -> Any:
    if callee.name in ("getattr", "hasattr"):
        return _get_attribute(state, call, callee.name == "hasattr")
    if callee.name == "pytest.skip" or (callee.name == "sys.exit" and state.is_in_decorator):
        raise Skipped(state.caller or call.node)
    if not state.caller and _note_test_setup(state, callee.last, call):
        return UNKNOWN
    if callee.last == "LazyVal" and isinstance(first := call.get(0), Closure):
        return invoke(state, first, Call(call.node))
    result = plain_python.built_in(callee, call)
    result = call_imported(state, callee, call) if result is ABSENT else result
    if result is UNKNOWN and any(isinstance(each, Closure | Object) for each in call.values):
        result = ABSENT
    result = _helper_of_torch(state, callee, call) if result is ABSENT else result
    return _not_followed(state, callee.last, call) if result is ABSENT else result


def _callee(state: State, node: ast.Call, scope: Scope) -> Any:
    above = receiver(node)
    if not (isinstance(above, ast.Call) and last_name(above) == "super" and state.stack):
        return state.value(node.func, scope)
    running, _ = state.stack[-1]
    kind = getattr(running.instance, "kind", running.instance)
    lineage = kind.lineage if isinstance(kind, Class) else []
    later = lineage[lineage.index(running.owner) + 1 :] if running.owner in lineage else []
    return lookup(state, later, last_name(node), running.instance)


def _function(state: State, callee: Closure, call: Call) -> Any:
    # A decorator may run it on other devices, or put another function in its place.
    is_plain = all(is_in_group(last_name(e), "plain_decorator") for e in callee.decorators)
    if is_plain or not state.takes_every_branch:
        return invoke(state, callee, call)
    layers.forget_devices(state, call.values, call.node)
    return UNKNOWN


def _decorate(state: State, callee: Gate | Decorated, call: Call) -> Any:
    """Calls a gate, or the test that a decorator was given."""
    if isinstance(callee, Gate):
        return call.get(0) if callee.skips is False and call.arguments else callee
    callee.is_reached = callee.is_reached is True or (UNKNOWN if state.maybe else True)
    return UNKNOWN


def apply(state: State, callee: Any, call: Call) -> Any:
    """Calls any value."""
    if isinstance(callee, Gate | Decorated):
        return _decorate(state, callee, call)
    if isinstance(callee, Instance):
        method = "forward" if callee.is_module else "__call__"
        callee = lookup(state, callee.kind.lineage, method, callee)
    if isinstance(callee, Closure):
        return _function(state, callee, call)
    if isinstance(callee, Class):
        return _construct(state, callee, call)
    if isinstance(callee, Layer):
        return layers.run_layer(state, callee, call)
    if state.takes_every_branch:
        foreign_code.note_two_devices(state, getattr(callee, "receiver", None), call)
    if is_assertion(call.node):
        assertions.check(state, call)
    if isinstance(callee, Method):
        return _method(state, callee, call)
    if isinstance(callee, Imported):
        return _imported(state, callee, call)
    return _not_followed(state, call.name, call)


def evaluate_call(state: State, node: ast.Call, scope: Scope) -> Any:
    callee, name = _callee(state, node, scope), last_name(node)
    expects_error = name.startswith("assertRaises")
    state.doubt += expects_error
    try:
        call = with_arguments(state, node, scope)
    finally:
        state.doubt -= expects_error
    if state.takes_every_branch and is_in_group(name, "calls_with_examples"):
        function, examples = call.get(0), call.get(1)
        examples = [examples] if isinstance(examples, Tensor) else examples
        if isinstance(function, Closure | Object) and isinstance(examples, list | tuple):
            apply(state, function, Call(node, list(examples), hides_arguments=True))
    result = apply(state, callee, call)
    # These work in place, and either shows that the test has seen to the gradient.
    if name in ("requires_grad_", "retain_grad"):
        tensor, holder = getattr(callee, "receiver", None), receiver(node)
        if isinstance(tensor, Tensor) and holder and dotted(holder):
            kept = replace(tensor, is_leaf=not tensor.lost_leaf, lost_leaf=None)
            bind(state, holder, kept, scope)
    return result
