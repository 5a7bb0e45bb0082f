"""Cuts a file into units, and finds them by the names that they define or read."""

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property

from torchgraft.source.fixtures import ANY_FIXTURE, arguments_to_fill, asked_by_name, fixture_name
from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.scopes import NameUse, Scopes
from torchgraft.source.syntax import (
    DefinitionNode,
    Function,
    Import,
    bound_name,
    dotted,
    own_statements,
)
from torchgraft.source.units import Class, Condition, Unit

_MUTATORS = {"append", "extend", "add", "update", "insert", "setdefault"}


def _note_names(file: ParsedFile, unit: Unit, use: NameUse) -> None:
    unit.names, unit.bound = use.read, use.assigned | use.defined
    unit.attributes, unit.own_attributes = use.attributes, use.own_attributes
    unit.requests = asked_by_name(unit.nodes, use.attributes)
    if isinstance(function := unit.node, Function):
        unit.fixture = fixture_name(file, function)
        if unit.fixture or unit.is_test:
            unit.requests |= arguments_to_fill(function)
        # Decorators and defaults are evaluated outside the function, so its locals do not hide them.
        outside = [*function.decorator_list, *function.args.defaults]
        read_outside = {n.id for top in outside for n in ast.walk(top) if isinstance(n, ast.Name)}
        unit.names = use.read - (unit.bound - read_outside - use.declared_global)


def changed_in_place(unit: Unit) -> Iterator[str]:
    for node in unit.nodes:
        if (isinstance(node, ast.Attribute) and node.attr in _MUTATORS) or (
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ):
            yield dotted(node.value)


def defined_names(unit: Unit) -> set[str]:
    if isinstance(unit.node, DefinitionNode):
        return {unit.node.name}
    names = {*unit.bound, *changed_in_place(unit)}
    for node in unit.nodes:
        if isinstance(node, Import) and (unit.conditions or node is not unit.node):
            names.update(map(bound_name, node.names))
    return names - {""}


def _holds_definitions(node: ast.stmt) -> bool:
    return any(isinstance(each, DefinitionNode) for each in own_statements([node]))


class UnitIndex:
    """A file's units and classes, with tables by name. `Outline` adds how they use each other."""

    def __init__(self, file: ParsedFile, scopes: Scopes) -> None:
        self.file, self._scopes = file, scopes
        self.units: list[Unit] = []
        self.classes: list[Class] = []
        self.globals: dict[str, list[Unit]] = {}
        self.class_named: dict[str, Class] = {}
        self._class_at: dict[ast.AST, Class] = {}
        self.fixtures: dict[str, list[Unit]] = {}
        self._read(file.tree.body, None, ())

    def _unit(self, node: ast.AST, owner: Class | None, conditions: tuple[Condition, ...]) -> Unit:
        parts = [owner.node.name if owner else "", getattr(node, "name", "")]
        unit = Unit(node, ".".join(filter(None, parts)), owner, conditions, self.file.nodes(node))
        _note_names(self.file, unit, self._scopes.names_in(node))
        self.units.append(unit)
        return unit

    def _read(
        self, body: Sequence[ast.stmt], owner: Class | None, conditions: tuple[Condition, ...]
    ) -> None:
        for node in body:
            if isinstance(node, ast.ClassDef) and not owner:
                self._read_class(node, conditions)
            elif isinstance(node, ast.If) and _holds_definitions(node):
                self.file.parents[node.test] = node
                header = self._unit(node.test, owner, conditions)
                self._read(node.body, owner, (*conditions, (header, True)))
                self._read(node.orelse, owner, (*conditions, (header, False)))
            else:
                unit = self._unit(node, owner, conditions)
                for name in defined_names(unit):
                    (owner.members if owner else self.globals).setdefault(name, []).append(unit)
                if unit.fixture:
                    (owner or self).fixtures.setdefault(unit.fixture, []).append(unit)

    def _read_class(self, node: ast.ClassDef, conditions: tuple[Condition, ...]) -> None:
        bases = [self._class_at.get(base.node) for base in self.file.definitions.bases(node)]
        new = Class(node, conditions, [base for base in bases if base])
        for base in new.bases:
            base.subclasses.append(new)
        for decorator in node.decorator_list:
            self.file.parents[decorator] = node
            new.decorators.append(self._unit(decorator, new, conditions))
        self.classes.append(new)
        self.class_named[node.name] = self._class_at[node] = new
        self._read(node.body, new, conditions)

    def _assigned_attributes(self) -> Iterator[ast.Attribute]:
        for unit in self.units:
            yield from self._scopes.names_in(unit.node).assigned_attributes

    @cached_property
    def readers(self) -> dict[str, list[Unit]]:
        """The units that read each global name."""
        found: dict[str, list[Unit]] = {}
        for unit in self.units:
            for name in unit.names:
                found.setdefault(name, []).append(unit)
        return found

    @cached_property
    def attribute_values(self) -> dict[str, list[ast.AST]]:
        """What is assigned to the attributes of each name, in a class or on any object."""
        found: dict[str, list[ast.AST]] = {}
        for node in self._assigned_attributes():
            statement = self.file.statement_of(node) or node
            found.setdefault(node.attr, []).append(getattr(statement, "value", None) or statement)
        for name, units in (pair for each in self.classes for pair in each.members.items()):
            found.setdefault(name, []).extend(
                getattr(u.node, "value", None) or u.node for u in units
            )
        return found

    @cached_property
    def member_names(self) -> set[str]:
        """What any class of the file defines, or any code assigns to `self`."""
        own = (node.attr for node in self._assigned_attributes() if dotted(node.value) == "self")
        return {*own, *(name for each in self.classes for name in each.members)}

    @cached_property
    def attribute_names(self) -> set[str]:
        """The names in `member_names`, and those that any code assigns to another object."""
        return self.member_names | {node.attr for node in self._assigned_attributes()}

    def fixtures_named(self, name: str, owner: Class | None) -> list[Unit]:
        """Returns the fixtures of a name. Overridden ones count, as one may ask for the one that it hides."""
        tables = [*(each.fixtures for each in (owner.lineage if owner else ())), self.fixtures]
        if name == ANY_FIXTURE:
            return [unit for table in tables for units in table.values() for unit in units]
        return [unit for table in tables for unit in table.get(name, ())]

    def is_plain(self, owner: Class) -> bool:
        """Tells whether the class derives from no test case, nor from any other class of another file."""
        bases = (dotted(base) for each in owner.lineage for base in each.node.bases)
        return all(
            base == "object" or (base in self.class_named and base not in self.file.imports)
            for base in bases
        )
