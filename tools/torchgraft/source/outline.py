"""Finds a file's tests, and the units that each of them reaches."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from torchgraft.source.fixtures import FIXTURES, MODULE_FIXTURES, is_autouse
from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.scopes import Scopes
from torchgraft.source.syntax import (
    DefinitionNode,
    callee_of,
    decorators_of,
    dotted,
    is_test_function,
    last_name,
    own_statements,
    string,
)
from torchgraft.source.unit_index import UnitIndex, changed_in_place, defined_names
from torchgraft.source.units import Class, Test, Unit

_OPS = "torch.ops."
_REGISTERS_OPS = {"Library", "custom_op"}
_DEFINES_OPS = {*_REGISTERS_OPS, "_scoped_library", "define"}
_SETTINGS = ("property", "classmethod")


def _is_class_setting(unit: Unit) -> bool:
    """Tells whether the unit is a class attribute, a property or a class method."""
    if isinstance(unit.node, DefinitionNode):
        return any(last_name(each) in _SETTINGS for each in unit.node.decorator_list)
    return True


def defines_ops(unit: Unit) -> bool:
    return any(not _DEFINES_OPS.isdisjoint(words) for words in (unit.names, unit.attributes))


def _sets_default_device(unit: Unit) -> bool:
    """Tells whether the unit sets the default device on import, and so for every test of the file."""
    return unit.runs_on_import and not unit.owner and "set_default_device" in unit.attributes


class Outline(UnitIndex):
    """A file's units and tests, and how they use each other. Reach it as `SourceFile.outline`."""

    def __init__(self, file: ParsedFile, scopes: Scopes) -> None:
        super().__init__(file, scopes)
        self._fillers = self._find_fillers()
        self._used = {name for unit in self.units for name in unit.own_attributes}
        self._needs: dict[Unit, list[Unit]] = {}
        self._helpers: dict[Class, dict[str, list[Unit]]] = {}
        self._implicit_units: dict[Class | None, list[Unit]] = {}

    def _filled_by(self, unit: Unit, filling: Mapping[str, set[str]]) -> Iterator[str]:
        """Yields the names that a unit adds to. `filling` has the globals that each function changes."""
        use = self._scopes.names_in(unit.node)
        yield from use.declared_global & use.assigned
        calls = decorators_of(unit.node)
        if unit.runs_on_import:
            holders = {dotted(each.value) for each in use.assigned_attributes}
            yield from (holders & unit.names) - unit.bound
        if not isinstance(unit.node, DefinitionNode):
            done = (each for each in own_statements([unit.node]) if isinstance(each, ast.Expr))
            calls = [each.value for each in done]
        # As with a registry: a decorator or a call puts something into it on import.
        for called in (dotted(callee_of(each)) for each in calls):
            yield from filling.get(called, ())
            yield called.rpartition(".")[0]
        if "library" in unit.attributes or not _REGISTERS_OPS.isdisjoint(unit.names):
            nodes = unit.nodes if unit.runs_on_import else (n for c in calls for n in ast.walk(c))
            texts = filter(None, map(string, nodes))
            yield from (f"{_OPS}{text.partition('::')[0]}" for text in texts)

    def _find_fillers(self) -> dict[str, list[Unit]]:
        """Returns, for each global, class or namespace of ops, the other units that add to it."""
        functions = (u for u in self.units if not (u.runs_on_import or u.owner or u.is_test))
        filling = {unit.name: unit.names.intersection(changed_in_place(unit)) for unit in functions}
        found: dict[str, list[Unit]] = {}
        for unit in (each for each in self.units if not each.is_test):
            for name in set(self._filled_by(unit, filling)) - self.file.imports.keys():
                found.setdefault(name, []).append(unit)
        return found

    def registers_ops(self, namespace: str) -> bool:
        """Tells whether the file defines `torch.ops` of this namespace on import."""
        return any(map(defines_ops, self._fillers.get(_OPS + namespace, ())))

    def _kernels(self, unit: Unit) -> Iterator[Unit]:
        """Yields what the file registers on import for the `torch.ops` that the unit calls."""
        for namespace in sorted(unit.attributes) if "ops" in unit.attributes else ():
            for maker in self._fillers.get(_OPS + namespace, ()):
                yield maker
                for name in sorted(defined_names(maker)):
                    yield from self._fillers.get(name, ())

    def _searched(self, node: ast.AST, unit: Unit) -> tuple[Mapping[str, list[Unit]], ast.AST]:
        """Returns where `getattr(self, name)` or `globals()[name]` looks, and the name's node."""
        if isinstance(node, ast.Subscript) and last_name(node.value) == "globals":
            return self.globals if isinstance(node.ctx, ast.Load) else {}, node.slice
        if not (isinstance(node, ast.Call) and last_name(node) == "getattr" and node.args[1:]):
            return {}, node
        is_of_inner_class = any(isinstance(n, ast.ClassDef) for n in self.file.ancestors(node))
        if is_of_inner_class or not (owner := unit.owner) or dotted(node.args[0]) != "self":
            return {}, node
        return self._helpers_of(owner), node.args[1]

    def _helpers_of(self, owner: Class) -> dict[str, list[Unit]]:
        if owner not in self._helpers:
            names = (n for each in owner.lineage for n in each.members if not n.startswith("test"))
            self._helpers[owner] = {name: owner.lookup(name) for name in names}
        return self._helpers[owner]

    def _looked_up(self, unit: Unit) -> Iterator[Unit]:
        """Yields the functions that the unit may find by a name that it works out as it runs."""
        for node in unit.nodes if unit.names & {"getattr", "globals"} else ():
            table, key = self._searched(node, unit)
            # The name has at least those parts of it that are spelt out.
            parts = list(filter(None, map(string, ast.walk(key)))) if table else []
            named = (units for name, units in table.items() if all(part in name for part in parts))
            yield from (u for units in named for u in units if not (u.is_test or u.runs_on_import))

    def _needed_by(self, unit: Unit) -> list[Unit]:
        if unit not in self._needs:
            found = [header for header, _ in unit.conditions]
            for name in sorted(unit.names):
                found += (*self.globals.get(name, ()), *self._fillers.get(name, ()))
                if unit.owner:  # decorators and class statements see the class's own names
                    found += unit.owner.members.get(name, ())
                if named := self.class_named.get(name):
                    whole = [member for each in named.lineage for member in each.members]
                    for member in sorted(unit.attributes) if named.tests else whole:
                        found += named.lookup(member)
            found += (*self._kernels(unit), *self._looked_up(unit))
            self._needs[unit] = found
        return self._needs[unit]

    def _autouse(self, scope: "Class | Outline") -> list[Unit]:
        every = (unit for units in scope.fixtures.values() for unit in units)
        return [unit for unit in every if is_autouse(self.file, unit.node)]

    def reach(self, roots: Sequence[Unit], owner: Class | None) -> list[Unit]:
        """Returns `roots`, and all the units that they use. `self` is an instance of `owner`."""
        found = dict.fromkeys(roots)
        queue = list(found)
        for unit in queue:
            used = self._needed_by(unit)
            if owner and (unit.owner is None or unit.owner in owner.lineage):
                used = used + [
                    u for name in sorted(unit.own_attributes) for u in owner.lookup(name)
                ]
            if unit.requests:
                named = (self.fixtures_named(name, owner) for name in sorted(unit.requests))
                used = used + [each for units in named for each in units]
            for each in used:
                if each not in found:
                    found[each] = None
                    queue.append(each)
        return queue

    def _implicit(self, owner: Class) -> Iterator[Unit]:
        """Yields what runs for each test of a class, although no test names it."""
        for each in owner.lineage:
            yield from (*each.decorators, *self._autouse(each))
            yield from (header for header, _ in each.conditions)
            for name, units in each.members.items():
                # A property or attribute that nothing here reads is there for a base class.
                is_unread = name not in self._used and not name.startswith("test")
                if name in FIXTURES or (is_unread and any(map(_is_class_setting, units))):
                    yield from units

    def _is_mixin(self, owner: Class) -> bool:
        """Tells whether only the class's subclasses run its tests."""
        return bool(owner.subclasses) and self.is_plain(owner)

    def _class_given_a_test(self, unit: Unit) -> Class | None:
        """Returns the class that `test_a = make()` or `TestA.test_a = make()` gives a test."""
        statement = unit.node
        if not (isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)):
            return None
        holder, _, name = dotted(statement.targets[0]).rpartition(".")
        if not name.startswith("test") or name in self._used:  # what the tests read is data
            return None
        return self.class_named.get(holder) or unit.owner

    @cached_property
    def inner_tests(self) -> list[Test]:
        """Each statement that makes tests, such as an inner class or a loop, as if it were one."""
        statements = [unit for unit in self.units if unit.runs_on_import]
        found = [unit for unit in statements if any(map(is_test_function, unit.nodes))]
        # A class that derives from an inner one has its tests too.
        names = {unit.name for unit in found}
        heirs = (c for c in self.classes if names.intersection(map(dotted, c.node.bases)))
        found += [unit for each in heirs for units in each.members.values() for unit in units]
        tests = [Test(unit, unit.owner, self.reach([unit], unit.owner)) for unit in found]
        for unit in statements:
            if owner := self._class_given_a_test(unit):
                tests.append(self._test(unit, owner))
        return tests

    @cached_property
    def _module_fixtures(self) -> list[Unit]:
        hooks = [unit for name in MODULE_FIXTURES for unit in self.globals.get(name, ())]
        return [*hooks, *filter(_sets_default_device, self.units), *self._autouse(self)]

    def _test(self, unit: Unit, owner: Class | None) -> Test:
        if owner not in self._implicit_units:
            self._implicit_units[owner] = list(self._implicit(owner)) if owner else []
        roots = [unit, *self._implicit_units[owner], *self._module_fixtures]
        return Test(unit, owner, self.reach(roots, owner))

    @cached_property
    def tests(self) -> list[Test]:
        tests = [self._test(unit, None) for unit in self.units if unit.is_test and not unit.owner]
        for owner in self.classes:
            if not self._is_mixin(owner):
                tests += [self._test(unit, owner) for unit in owner.tests]
        return tests
