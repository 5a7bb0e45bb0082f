"""Imports a test file on one machine, lists the tests that it has there, and traces each."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from torchgraft.backends.vocabulary import CUDA
from torchgraft.review.behaviour import expressions
from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.decorators import skips_by_source
from torchgraft.review.behaviour.functions import invoke, run_definitions
from torchgraft.review.behaviour.interpreter import Interpreter
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.known_names import KnownNames
from torchgraft.review.behaviour.members import attribute, class_members, lookup
from torchgraft.review.behaviour.state import BlockExit, ImportEffects, OutOfSteps, Skipped, State
from torchgraft.review.behaviour.trace import EventKind, Machine, Trace
from torchgraft.review.behaviour.values import (
    RANK,
    UNKNOWN,
    Class,
    Closure,
    Gate,
    Imported,
    Instance,
    Only,
    Scope,
    Unsure,
    flattened,
    is_known,
)
from torchgraft.source.file import SourceFile
from torchgraft.source.scopes import parameters
from torchgraft.source.source_tree import SourceTree
from torchgraft.source.syntax import last_name, string

_STEPS_OF_A_TEST = 2500
_GIVES_NO_ARGUMENT = re.compile(r"dtypes|only|skip")
_EXPECTS_FAILURE = re.compile(r"(?i)expectedFail|xfail")


class Key(NamedTuple):
    """The names of a test's class and of the test. The first is empty for a plain function."""

    owner: str
    test: str

    @property
    def dotted(self) -> str:
        return f"{self.owner}.{self.test}" if self.owner else self.test


@dataclass(frozen=True, eq=False)
class Case:
    """A test of one class. A test that is generated for each device has a case for each."""

    owner: Class | None
    name: str
    function: Closure
    generated_by: Call | None = None
    device_type: str | None = None  # that this copy of it is made for

    @property
    def key(self) -> Key:
        return Key(self.owner.node.name if self.owner else "", self.name)

    @property
    def class_gates(self) -> list[ast.AST]:
        """What decides where its class runs: the decorators, and the call that generates it."""
        decorators = self.owner.node.decorator_list if self.owner else []
        return [*decorators, *([self.generated_by.node] if self.generated_by else [])]


def _member(kind: Class, name: str) -> ast.AST:
    own = (node for each in kind.lineage if each.scope is kind.scope for node in each.node.body)
    return next((node for node in own if name in ast.unparse(node)[:60]), kind.node)


def run_fixtures(state: State, instance: Instance, test: ast.AST) -> None:
    for name in ("setUpClass", "setUp"):
        fixture = lookup(state, instance.kind.lineage, name, instance)
        if isinstance(fixture, Closure) and fixture.node is not test:
            invoke(state, fixture, Call(test))


class LoadedFile:
    """A test file that has been imported on one machine."""

    def __init__(self, file: SourceFile, machine: Machine, tree: SourceTree | None = None) -> None:
        self.file, self.machine = file, machine
        self.names = KnownNames(machine, file.vocabulary)
        if machine.accelerator and machine.accelerator.package:
            is_redirected = file.vocabulary.redirects_cuda(file.data)
            opened = frozenset(file.vocabulary.gates_opened_by(file.data))
            self.names = KnownNames(machine, file.vocabulary, is_redirected, opened)
        self.effects, self.scope = ImportEffects(), Scope(file, {"__name__": "__main__"})
        self._traces: dict[Case, Trace] = {}
        self._gates: dict[tuple[Scope, str, str | None], bool | Unsure | None] = {}
        self._loader = Interpreter(file, tree, self.names, self.effects, {}, _STEPS_OF_A_TEST)
        self.import_trace = self._loader.trace
        run_definitions(self._loader, file.tree.body, self.scope)

    def interpreter(self) -> Interpreter:
        """Returns a new run, which starts where the import has ended."""
        at = self._loader
        return Interpreter(
            at.file, at.tree, at.names, at.effects, dict(at.replaced), at.steps, at.default_device
        )

    def holds(self, condition: ast.expr) -> bool | None:
        """Evaluates a condition that rests on the file's global names alone."""
        scope = Scope(self.file, {}, self.scope)
        try:
            return expressions.condition(self.interpreter(), condition, scope)
        except (OutOfSteps, BlockExit, Skipped):
            return None

    def _device_types(self, call: Call) -> list[str] | None:
        """Returns the types that `instantiate_device_type_tests` makes classes for, if known."""
        own = self.machine.accelerator
        argument = own.allow_argument if own else None
        allowed = call.get(None, argument, default=False) if argument else True
        without = call.get(2, "except_for", default=None)
        only = call.get(3, "only_for", default=None)
        if not all(map(is_known, (allowed, without, only))):
            return None

        def names(listed: Any, device_type: str) -> bool:
            if isinstance(listed, str) and device_type in listed:  # as torch does, by `in`
                return True
            return device_type in (self.names.plain_type(str(e)) for e in flattened([listed]))

        if self.names.is_redirected and names(only, CUDA):
            return None
        types = ["cpu", *([own.device_type] if own and allowed else [])]
        return [t for t in types if not names(without, t) and (not only or names(only, t))]

    def _tests_of(self, lineage: list[Class]) -> dict[str, Closure]:
        members = {
            n: v for each in reversed(lineage) for n, v in class_members(self._loader, each).items()
        }
        return {n: v for n, v in members.items() if n.startswith("test") and isinstance(v, Closure)}

    def _cases_of(self, kind: Class) -> Iterator[Case]:
        if "NoTest" in kind.imported_bases:
            return
        calls = self.effects.instantiated
        # Instantiating a class takes its tests out of it, also for its subclasses.
        plain = self._tests_of([each for each in kind.lineage if each not in calls])
        if kind not in calls:
            if kind.imported_bases:
                yield from (Case(kind, name, test) for name, test in plain.items())
            return
        types = self._device_types(calls[kind])
        for name, test in (plain | self._tests_of([kind])).items():
            for device_type in [None] if types is None else types:
                yield Case(kind, name, test, calls[kind], device_type)

    @cached_property
    def cases(self) -> dict[Key, list[Case]]:
        """The cases of each test of the file."""
        found: dict[Key, list[Case]] = {}
        for name, value in list(self.scope.names.items()):
            if isinstance(value, Class):
                for case in self._cases_of(value):
                    found.setdefault(case.key, []).append(case)
            elif isinstance(value, Closure) and name.startswith("test"):
                found[Key("", name)] = [Case(None, name, value)]
        return found

    def case_on_the_device(self, key: Key) -> Case | None:
        """Returns the case of a test that is for this machine's own device."""
        own = (None, self.machine.device_type)
        return next((each for each in self.cases.get(key, ()) if each.device_type in own), None)

    def _skips_by_source(
        self, case: Case, decorator: ast.expr, scope: Scope
    ) -> bool | Unsure | None:
        key = (scope, scope.file.text(decorator), case.device_type)
        if key not in self._gates:
            self._gates[key] = skips_by_source(
                self.interpreter(), decorator, scope, case.device_type
            )
        return self._gates[key]

    def _pass_gate(self, state: State, case: Case, decorator: ast.expr, scope: Scope) -> None:
        name = last_name(decorator)
        if is_in_group(name, "no_gate"):
            return
        gate = state.value(decorator, scope)
        if isinstance(gate, Imported):
            gate = self.names.decorator(gate.last, decorator) or gate
        is_for_copies = isinstance(gate, Only) or (isinstance(gate, Gate) and gate.on)
        if is_for_copies and case.owner and not case.generated_by:
            attribute(state, Instance(decorator, None, kind=case.owner), "device_type", decorator)
        if is_for_copies and not case.device_type:
            gate = UNKNOWN
        if isinstance(gate, Only):
            gate = Gate(case.device_type not in gate.types, decorator)
        skips = gate.skips if isinstance(gate, Gate) else UNKNOWN
        if isinstance(gate, Gate) and gate.on not in ("", case.device_type):
            skips = False
        if (by_source := self._skips_by_source(case, decorator, scope)) is None:
            state.note(EventKind.BROKEN_DECORATOR, decorator)
        skips = by_source if isinstance(by_source, bool) else skips
        if skips is True:
            raise Skipped(decorator if scope.file is self.file else case.function.node)
        may_skip = isinstance(gate, Closure) or state.may_be_a_gate(scope.file.text(decorator))
        state.trace.may_be_skipped |= skips is UNKNOWN and may_skip
        state.doubt += bool(_EXPECTS_FAILURE.search(name))

    def _pass_gates(self, state: State, case: Case) -> None:
        """Evaluates all decorators, as an import would, and raises Skipped for the first to skip."""
        lineage = case.owner.lineage if case.owner else []
        gates = [(each, kind.scope) for kind in lineage for each in kind.node.decorator_list]
        gates += [(each, case.function.scope) for each in case.function.decorators]
        skips = []
        for decorator, scope in gates:
            try:
                self._pass_gate(state, case, decorator, scope)
            except Skipped as skip:
                skips.append(skip)
        if skips:
            raise skips[0]

    def _options(self, state: State, case: Case) -> dict[str, Any]:
        node, options = case.function.node, dict[str, Any]()
        if case.device_type:
            options["device"] = "cpu" if case.device_type == "cpu" else f"{case.device_type}:0"
        for each in case.function.decorators:
            arguments = getattr(each, "args", [])
            if last_name(each) == "parametrize" and len(arguments) > 1:
                values = state.value(arguments[1], case.function.scope)
                name = string(arguments[0]) or "device"
                options |= dict.fromkeys(re.findall(r"\w+", name), UNKNOWN)
                if "device" in name and isinstance(values, list | tuple) and values:
                    options[name] = values[-1]
        if parameters(node)[1:2] == ["device"] and not self._may_be_given_a_device(case):
            state.note(EventKind.NOT_GENERATED, node, needs="device")
        return options

    def _may_be_given_a_device(self, case: Case) -> bool:
        """Whether anything may fill in the test's `device`, such as code that copies its class."""
        kind, test = case.owner, case.function
        may_fill_in = not all(_GIVES_NO_ARGUMENT.match(last_name(e)) for e in test.decorators)
        if not kind or case.generated_by or may_fill_in or test.node.args.defaults:
            return True
        if kind.node.decorator_list or kind.imported_bases != ["TestCase"]:
            return True
        return len(re.findall(rf"\b{kind.node.name}\b".encode(), self.file.data)) > 1

    def _run(self, state: State, case: Case) -> None:
        owner = case.owner
        self._pass_gates(state, case)
        options, instance = self._options(state, case), None
        if owner:
            own = {"device_type": case.device_type or UNKNOWN} if case.generated_by else {}
            instance = Instance(owner.node, None, own, kind=owner)
            if not set(owner.imported_bases) <= {"TestCase", "MultiProcessTestCase"}:
                state.current_index = UNKNOWN
            if lookup(state, owner.lineage, "world_size", instance) == 0:
                state.note(EventKind.ABSENT_DEVICE, _member(owner, "world_size"), needs="CUDA")
            run_fixtures(state, instance, case.function.node)
        elif "rank" in parameters(case.function.node):
            options["rank"] = RANK
        state.trace.assertions.clear()
        test = replace(case.function, instance=instance)
        invoke(state, test, Call(test.node, [], options))

    def trace(self, case: Case) -> Trace:
        if case not in self._traces:
            state = self.interpreter()
            trace = self._traces[case] = state.trace
            state.doubt = int(bool(case.generated_by) and not case.device_type)
            try:
                self._run(state, case)
            except Skipped as skip:
                trace.skipped_by = skip.node
            except (OutOfSteps, BlockExit, RecursionError):  # the other tests are still traced
                trace.is_complete = False
            trace.skipped_by = trace.skipped_by or self.import_trace.skipped_by
        return self._traces[case]
