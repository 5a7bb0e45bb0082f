"""Finds the gates that hold for several tests: on a class, in `setUp`, or on the whole file.

When such a gate is opened for some tests, each test that stays needs a gate of its own.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from torchgraft.adapt.sites.findings import Findings
from torchgraft.adapt.sites.instantiation import INSTANTIATE, listed_devices
from torchgraft.adapt.sites.rule import DEVICE_TYPE, PYTEST, TORCH, UNITTEST, Role, provided
from torchgraft.backends.vocabulary import CUDA
from torchgraft.source.edits import wrapped_call
from torchgraft.source.file import SourceFile
from torchgraft.source.fixtures import (
    ANY_FIXTURE,
    MARKS_VARIABLE,
    MODULE_SET_UPS,
    SET_UPS,
    marks_in,
)
from torchgraft.source.guards import Guard, leaves
from torchgraft.source.syntax import Function, Import, bound_name, dotted, last_name
from torchgraft.source.units import Class, Test, Unit

_SKIPPING = re.compile(r"(?i)skip(if|unless|test)?")


def gates_tests(unit: Unit, findings: Findings) -> bool:
    """Tells whether a helper acts as a gate: it skips without CUDA, or says if CUDA is there."""
    if unit.is_test or not findings.has(Role.GATE):
        return False
    if any(map(_SKIPPING.fullmatch, unit.names | unit.attributes)):
        return True
    edits = findings.needed_edits()
    names_a_device = any(DEVICE_TYPE in splice.text for each in edits for splice in each.splices)
    return all(each.role == Role.GATE for each in edits) and not names_a_device


@dataclass(frozen=True)
class SharedGate:
    """One gate over several tests, and how to write the same gate for a single one."""

    unit: Unit
    condition: str | None = None  # what a single test's own gate would ask instead
    decorator: str | None = None  # or that gate, if upstream has a name for it

    @property
    def is_under_main(self) -> bool:
        """Whether it is under `if __name__ == "__main__"`, which pytest never runs."""
        return "__name__" in self.unit.names

    def as_decorator(self, file: SourceFile, function: Unit) -> str:
        """Returns a decorator that puts this gate on one test."""
        indent = file.indent(file.first_line(function.node))
        if self.decorator:
            return f"@{self.decorator}"
        reason = f"{file.quote}requires CUDA{file.quote}"
        # pytest would set a function's fixtures up before unittest's decorator could skip it.
        is_pytests = not function.owner or file.outline.is_plain(function.owner)
        if is_pytests and any(full.startswith("pytest") for full in file.imports.values()):
            inside = f"not {self.condition}, reason={reason}"
            return wrapped_call(f"@{PYTEST}.mark.skipif", inside, indent, file.newline)
        inside = f"{self.condition}, {reason}"
        return wrapped_call(f"@{UNITTEST}.skipUnless", inside, indent, file.newline)


class SharedGates:
    """The shared gates of one file, and the calls that make its classes for each device."""

    def __init__(self, file: SourceFile) -> None:
        self._outline, self._conditions = file.outline, file.conditions
        self._file_gates: list[SharedGate] = []
        self._class_gates: dict[Class, list[SharedGate]] = {}
        self._instantiations: dict[Class, list[Unit]] = {}
        self.generated: set[Class] = set()  # given to a call that may make or copy their tests
        for unit in file.outline.units:
            if unit.runs_on_import and not unit.owner:
                self._read_top_level(unit)

    def _gate_from_condition(self, unit: Unit, node: ast.AST) -> SharedGate:
        """Returns the unit as a gate, with the node's first question about devices as condition."""
        file, conditions = self._outline.file, self._conditions
        # Not a name that is imported only where the gate stands.
        imports = (each for each in unit.nodes if isinstance(each, Import))
        local = {bound_name(alias) for each in imports for alias in each.names}
        asked = [file.text(each) for each in ast.walk(node) if conditions.devices_asked(each)]
        asked = [text for text in asked if text.partition(".")[0] not in local]
        return SharedGate(unit, asked[0] if asked else f"{TORCH}.cuda.is_available()")

    def _starts_tests(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and last_name(node) in ("run_tests", "main")

    def _gates_the_file(self, unit: Unit, node: ast.If) -> bool:
        """Tells whether, without CUDA, it exits, replaces the base class, or starts no tests."""
        conditions = self._conditions
        stops = leaves(node.body) or any(dotted(each) == "NoTest" for each in unit.nodes)
        if stops and Guard.AVAILABLE in conditions.implied(node.test, False):
            return True
        starts = [each for each in unit.nodes if self._starts_tests(each)]
        return bool(starts) and all(Guard.AVAILABLE in conditions.guard(each) for each in starts)

    def _gates_in_marks(self, unit: Unit) -> Iterator[SharedGate]:
        for mark in marks_in(unit.node) if MARKS_VARIABLE in unit.bound else ():
            if Guard.AVAILABLE in self._conditions.decorator_guard(mark):
                yield SharedGate(unit, decorator=self._outline.file.text(mark))

    def _gates_in_set_ups(self, units: Iterable[Unit]) -> Iterator[SharedGate]:
        """Yields a gate for each of these set-ups and fixtures that skips its tests without CUDA."""
        for unit in units:
            if isinstance(unit.node, Function) and self._conditions.is_gated(unit.node):
                gate = self._conditions.opening_gate(unit.node)
                # Returning from `setUp` skips nothing.
                if not gate or (leaves(gate.body) and not isinstance(gate.body[-1], ast.Return)):
                    yield self._gate_from_condition(unit, unit.node)

    def _read_top_level(self, unit: Unit) -> None:
        if isinstance(unit.node, ast.If) and self._gates_the_file(unit, unit.node):
            self._file_gates.append(self._gate_from_condition(unit, unit.node))
        self._file_gates += self._gates_in_marks(unit)
        for call in (each for each in unit.nodes if isinstance(each, ast.Call)):
            for argument in call.args:
                if named := self._outline.class_named.get(dotted(argument)):
                    self._note_class_argument(unit, call, named)

    def _only_cuda_decorator(self) -> str:
        file = self._outline.file
        if file.vocabulary.release_has("hw_classification"):  # its linter refuses `onlyCUDA` here
            reason = f"{file.quote}requires CUDA{file.quote}"
            return f"{UNITTEST}.skipUnless({TORCH}.cuda.is_available(), {reason})"
        return provided(file.vocabulary.cuda.only_decorator)

    def _note_class_argument(self, unit: Unit, call: ast.Call, named: Class) -> None:
        """Notes a call that is given a test class, such as `instantiate_device_type_tests`."""
        if not last_name(call).startswith("instantiate_"):
            self.generated.add(named)
            return
        self._instantiations.setdefault(named, []).append(unit)
        devices = listed_devices(call, "only_for", self._outline)
        gates = self._class_gates.setdefault(named, [])
        if devices and CUDA in devices and "cpu" not in devices:
            gates.append(SharedGate(unit, decorator=self._only_cuda_decorator()))
        elif last_name(call) == INSTANTIATE and Guard.AVAILABLE in self._conditions.guard(call):
            gates.append(self._gate_from_condition(unit, unit.node))

    def _enclosing_gates(self, unit: Unit | Class) -> Iterator[SharedGate]:
        """Yields a gate for each `if` around the definition that asks for CUDA."""
        for header, truth in unit.conditions:
            if Guard.AVAILABLE in self._conditions.implied(header.node, truth):
                yield self._gate_from_condition(header, header.node)

    def _of_class(self, owner: Class) -> Iterator[SharedGate]:
        yield from self._class_gates.get(owner, ())
        for each in owner.lineage:
            yield from self._enclosing_gates(each)
            for unit in each.decorators:
                if Guard.AVAILABLE in self._conditions.decorator_guard(unit.node):
                    yield SharedGate(unit, decorator=self._outline.file.text(unit.node))
        for unit in owner.lookup(MARKS_VARIABLE):
            yield from self._gates_in_marks(unit)
        yield from self._gates_in_set_ups(unit for name in SET_UPS for unit in owner.lookup(name))

    def _of_fixtures(self, test: Test) -> Iterator[SharedGate]:
        names = (name for name in MODULE_SET_UPS if not (test.owner and name == "setup_function"))
        set_ups = (unit for name in names for unit in self._outline.globals.get(name, ()))
        is_certain = not any(ANY_FIXTURE in unit.requests for unit in test.reach)
        fixtures = (unit for unit in test.reach if unit.fixture and is_certain)
        return self._gates_in_set_ups((*fixtures, *set_ups))

    def over(self, test: Test) -> list[SharedGate]:
        """Returns the shared gates that hold for a test, the nearest first."""
        own = list(self._of_class(test.owner)) if test.owner else []
        gates = [
            *self._enclosing_gates(test.function),
            *own,
            *self._of_fixtures(test),
            *self._file_gates,
        ]
        return list({gate.unit: gate for gate in gates}.values())

    def definitions_behind(self, test: Test, shared: Sequence[SharedGate]) -> list[Unit]:
        """Returns the code that the test's gates call. If that is rewritten, they open."""
        function, conditions = test.node, self._conditions
        decorators: list[ast.AST] = [*function.decorator_list]
        for unit in (gate.unit for gate in shared if gate.decorator):
            decorators += marks_in(unit.node) if MARKS_VARIABLE in unit.bound else [unit.node]
        roots = [d for d in decorators if Guard.AVAILABLE in conditions.decorator_guard(d)]
        roots += [gate.test] if (gate := conditions.opening_gate(function)) else []
        names = sorted({getattr(node, "id", "") for root in roots for node in ast.walk(root)})
        units = [unit for name in names for unit in self._outline.globals.get(name, ())]
        return self._outline.reach(units, None)

    def over_statement(self, unit: Unit) -> list[SharedGate]:
        """Returns the shared gates that hold for a statement outside any test."""
        return [*self._enclosing_gates(unit), *self._file_gates]

    @cached_property
    def for_any_accelerator(self) -> list[Unit]:
        """The gates under `__main__` that ask for any accelerator, and not for CUDA."""
        return [
            unit
            for unit in self._outline.units
            if "__name__" in unit.names or any("__name__" in h.names for h, _ in unit.conditions)
            if "accelerator" in unit.attributes or any("ACCELERATOR" in name for name in unit.names)
        ]

    def instantiations(self, test: Test) -> list[Unit]:
        """Returns the `instantiate_*` statements that are given the test's class."""
        return self._instantiations.get(test.owner, []) if test.owner else []

    def is_device_generic(self, test: Test) -> bool:
        """Tells whether `instantiate_device_type_tests` makes a copy of the test for each device."""
        return any(INSTANTIATE in unit.names for unit in self.instantiations(test))
