"""Follows each value of one function to its device, whichever machine and branches it runs on.

The function may be a helper, or a mere fragment of a patch. So it is run alone, on a machine that
has every accelerator, and through all of its branches.
"""

import ast
import re
from contextlib import suppress
from functools import cached_property

from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.functions import invoke
from torchgraft.review.behaviour.loaded_file import LoadedFile, run_fixtures
from torchgraft.review.behaviour.state import BlockExit, OutOfSteps, Skipped, State
from torchgraft.review.behaviour.trace import Event, Machine
from torchgraft.review.behaviour.values import UNKNOWN, Class, Closure, Device, Instance, Unsure
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, last_name

_STEPS = 5000
# Under these decorators, a test's `device` argument says nothing.
_OWN_CHOICE_OF_DEVICE = re.compile(r"(?i)onlyCPU|skipCUDAIf$|parametrize|expectedFailure|skip$")
_Places = dict[ast.AST, Device | None]


class Flow:
    """The devices of the values in a file's functions. It is reached as `Side.flow`."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._places: dict[Function, _Places] = {}

    def events(self, function: Function) -> list[Event]:
        """Returns what happens when the function runs, after its class's set-up."""
        return self._run(function, None)

    def place_of(self, function: Function, expression: ast.AST) -> Device | None:
        """Returns the device of an expression's tensor or module, or the device that it names.

        None if that is not certain, or if running the function never reaches the expression.
        """
        if function not in self._places:
            self._run(function, self._places.setdefault(function, {}))
        return self._places[function].get(expression)

    @cached_property
    def _module(self) -> LoadedFile:
        return LoadedFile(self._file, Machine(self._file.vocabulary.cuda, has_every_device=True))

    def _bound(self, state: State, function: ast.FunctionDef) -> Closure:
        """Returns the function, and for a method an instance of its class that has been set up."""
        scope, owner = self._module.scope, self._file.definitions.class_of(function)
        if not owner or "staticmethod" in map(last_name, function.decorator_list):
            return Closure(function, scope)
        kind = scope.names.get(owner.name)
        if not (isinstance(kind, Class) and kind.node is owner):
            kind = Class(owner, scope, [])
        instance = Instance(owner, None, kind=kind)
        with suppress(Skipped):
            run_fixtures(state, instance, function)
        return Closure(function, scope, kind, instance)

    def _run(self, function: Function, places: _Places | None) -> list[Event]:
        if not isinstance(function, ast.FunctionDef):
            return []
        state = self._module.interpreter()
        state.takes_every_branch, state.places = True, places
        state.steps, state.current_index = _STEPS, UNKNOWN
        chooses = any(_OWN_CHOICE_OF_DEVICE.match(last_name(d)) for d in function.decorator_list)
        is_generic = function.name.startswith("test") and not chooses
        device = Device(self._module.machine.device_type, Unsure.OF_THE_TEST)
        call = Call(function, [], {"device": device} if is_generic else {}, hides_options=True)
        with suppress(Skipped, BlockExit, OutOfSteps):
            invoke(state, self._bound(state, function), call)
        return state.trace.events
