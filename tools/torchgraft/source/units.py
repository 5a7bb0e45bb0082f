"""The parts that a test file is cut into: units of code, classes and tests."""

import ast
from dataclasses import dataclass, field
from functools import cached_property

from torchgraft.source.syntax import Function, is_test_function

# The header of an `if` around definitions, and the branch that they are in.
Condition = tuple["Unit", bool]


@dataclass(eq=False)
class Unit:
    """A function, a method, a class's decorator, an `if` header or one other statement."""

    node: ast.AST
    name: str
    owner: "Class | None"
    conditions: tuple[Condition, ...]
    nodes: list[ast.AST]
    names: set[str] = field(default_factory=set)  # read, and not bound in the unit
    bound: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    own_attributes: set[str] = field(default_factory=set)  # those of `self`
    fixture: str = ""  # the name that it has as one of pytest's fixtures
    requests: set[str] = field(default_factory=set)  # the fixtures that it asks for

    @cached_property
    def classes(self) -> dict[str, ast.ClassDef]:
        """The classes that the unit defines. Of two with one name, this has the first."""
        return {node.name: node for node in reversed(self.nodes) if type(node) is ast.ClassDef}

    @property
    def is_test(self) -> bool:
        return is_test_function(self.node) and not self.fixture

    @property
    def runs_on_import(self) -> bool:
        return not isinstance(self.node, Function)


@dataclass(eq=False)
class Class:
    """A class at the top of a file, with the units that are its members."""

    node: ast.ClassDef
    conditions: tuple[Condition, ...]
    bases: list["Class"]
    decorators: list[Unit] = field(default_factory=list)
    members: dict[str, list[Unit]] = field(default_factory=dict)
    subclasses: list["Class"] = field(default_factory=list)
    fixtures: dict[str, list[Unit]] = field(default_factory=dict)

    @cached_property
    def lineage(self) -> list["Class"]:
        """The class itself, then its ancestors in this file."""
        chain = [self, *(ancestor for base in self.bases for ancestor in base.lineage)]
        return list(dict.fromkeys(reversed(chain)))[::-1]

    def lookup(self, name: str) -> list[Unit]:
        """Returns the definitions of a member. Overridden ones count, as `super()` reaches them."""
        return [unit for each in self.lineage for unit in each.members.get(name, ())]

    @cached_property
    def tests(self) -> list[Unit]:
        visible = {n: units[-1] for each in self.lineage[::-1] for n, units in each.members.items()}
        return [unit for unit in visible.values() if unit.is_test]


@dataclass(eq=False)
class Test:
    """A test function, as one class has it. An inherited one is a test of each class."""

    function: Unit
    owner: Class | None
    reach: list[Unit]  # the function first

    @property
    def node(self) -> Function:
        """The test's function. The stand-ins in `Outline.inner_tests` have none."""
        assert isinstance(self.function.node, Function)
        return self.function.node

    @property
    def classes(self) -> list[Class]:
        """Its class, then that class's ancestors in this file."""
        return self.owner.lineage if self.owner else []

    @property
    def names(self) -> tuple[str, ...]:
        own = self.function.name.rpartition(".")[2]
        return (self.owner.node.name, own) if self.owner else (own,)

    @property
    def words(self) -> set[str]:
        """The names and attributes in all that it reaches."""
        return {word for unit in self.reach for word in (*unit.names, *unit.attributes)}
