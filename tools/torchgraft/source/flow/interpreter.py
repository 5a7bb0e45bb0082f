"""Steps through a test, its `setUp`, and the functions and modules of its file that it calls."""

import ast
import re
from functools import cached_property

from torchgraft.source.file import SourceFile
from torchgraft.source.flow.calls import TorchCalls
from torchgraft.source.flow.events import EventLog, FlowEvent
from torchgraft.source.flow.expressions import Expressions
from torchgraft.source.flow.invocations import Invocations
from torchgraft.source.flow.members import member
from torchgraft.source.flow.statements import Statements
from torchgraft.source.flow.values import DEVICE, Closure, Instance, Place, Scope, place_named
from torchgraft.source.syntax import Function, dotted, last_name, string

# Under these, a test's `device` argument says nothing.
_OWN_CHOICE_OF_DEVICE = re.compile(r"(?i)onlyCPU|skipCUDAIf$|parametrize|expectedFailure|skip$")
_Places = dict[ast.AST, Place | None]


class Interpreter:
    """One run of one function. Its parts call each other through it."""

    def __init__(self, file: SourceFile, places: _Places | None) -> None:
        """If `places` is given, the place of each expression is noted there."""
        self.file, self.places = file, places
        self.log = EventLog()
        self.torch = TorchCalls(file, self.log)
        self.expressions = Expressions(self)
        self.invocations = Invocations(self)
        self.statements = Statements(self)


class Flow:
    """Reached as `SourceFile.flow`. It remembers its answers for each function."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self._events: dict[tuple[Function, ast.ClassDef | None], list[FlowEvent]] = {}
        self._places: dict[Function, _Places] = {}

    def events(self, function: Function, owner: ast.ClassDef | None = None) -> list[FlowEvent]:
        """What happens when the function runs. `owner` is a subclass that inherits the method."""
        if (function, owner) not in self._events:
            self._events[function, owner] = self._run(function, owner, None)
        return self._events[function, owner]

    def place_of(self, function: Function, expression: ast.AST) -> Place | None:
        """Where the tensor or module that an expression gives lives, or the device that it names.

        None if that is not certain, or if running the function never reaches the expression.
        """
        if function not in self._places:
            self._places[function] = {}
            self._events[function, None] = self._run(function, None, self._places[function])
        return self._places[function].get(expression)

    @cached_property
    def _globals(self) -> Scope:
        scope = Scope()
        for node in self.file.tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                scope.names[node.name] = Closure(node, scope)
            elif isinstance(node, ast.Assign) and (name := dotted(node.targets[0])):
                place = self._global_place(node.value)
                scope.names[name] = place if scope.names.get(name, place) == place else None
        return scope

    def _global_place(self, value: ast.expr) -> Place | None:
        if "current_accelerator" in self.file.text(value):
            return DEVICE
        return place_named(string(value) or "", self.file.vocabulary)

    @cached_property
    def _sets_default_device(self) -> bool:
        calls = (node.value for node in self.file.tree.body if isinstance(node, ast.Expr))
        return any(last_name(call) == "set_default_device" for call in calls)

    def _run(
        self, function: Function, owner: ast.ClassDef | None, places: _Places | None
    ) -> list[FlowEvent]:
        if not isinstance(function, ast.FunctionDef):
            return []
        interpreter = Interpreter(self.file, places)
        if self._sets_default_device:
            interpreter.log.suspend_for_good()
        owner = owner or self.file.definitions.class_of(function)
        test_case = None
        if owner:
            test_case = Instance(function, owner, None, is_module=False, scope=self._globals)
            set_up = member(test_case, "setUp")
            if function.name != "setUp" and isinstance(set_up, Closure):
                interpreter.invocations.invoke(set_up, [], {})
        chooses = any(_OWN_CHOICE_OF_DEVICE.match(last_name(d)) for d in function.decorator_list)
        is_generic = function.name.startswith("test") and not chooses
        options = {"device": Place(on_cpu=False, maybe_cpu=True)} if is_generic else {}
        closure = Closure(function, self._globals, test_case)
        interpreter.invocations.invoke(closure, [], options, any_decorator=True)
        return interpreter.log.events
