"""A file cut into units, and the units that each of its tests reaches."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torchgraft.source.definitions import DefinitionNode, own_statements
from torchgraft.source.file import (
    Function,
    Import,
    SourceFile,
    bound_name,
    dotted,
    last_name,
    string,
)
from torchgraft.source.fixtures import (
    ANY_FIXTURE,
    MARKS_VARIABLE,
    arguments_to_fill,
    asked_by_name,
    fixture_name,
    is_autouse,
)

_MUTATORS = {"append", "extend", "add", "update", "insert", "setdefault"}
# What unittest and pytest call before the tests of a class or of a file. These may skip them.
SET_UPS = ("setUp", "asyncSetUp", "setUpClass", "setup_method", "setup_class")
MODULE_SET_UPS = ("setUpModule", "setup_module", "setup_function")
FIXTURES = (
    *SET_UPS,
    *("tearDown", "asyncTearDown", "tearDownClass", "teardown_method", "teardown_class"),
    *("__init__", "__new__", "__init_subclass__", "run", "pytest_generate_tests"),
)
_OPS = "torch.ops."
_REGISTERS_OPS = {"Library", "custom_op"}
_SETTINGS = ("property", "classmethod")
_MODULE_FIXTURES = (
    *MODULE_SET_UPS,
    *("tearDownModule", "teardown_module", "teardown_function"),
    *("pytest_generate_tests", MARKS_VARIABLE),
)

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
        """Those that it defines. Of two with one name, the first."""
        return {node.name: node for node in reversed(self.nodes) if type(node) is ast.ClassDef}

    @property
    def is_test(self) -> bool:
        is_named_so = isinstance(self.node, Function) and self.node.name.startswith("test")
        return is_named_so and not self.fixture

    @property
    def runs_on_import(self) -> bool:
        return not isinstance(self.node, Function)


@dataclass(eq=False)
class Class:
    node: ast.ClassDef
    conditions: tuple[Condition, ...]
    bases: list["Class"]
    decorators: list[Unit] = field(default_factory=list)
    members: dict[str, list[Unit]] = field(default_factory=dict)
    subclasses: list["Class"] = field(default_factory=list)
    fixtures: dict[str, list[Unit]] = field(default_factory=dict)

    @cached_property
    def lineage(self) -> list["Class"]:
        """Itself, then its ancestors in this file."""
        chain = [self, *(ancestor for base in self.bases for ancestor in base.lineage)]
        return list(dict.fromkeys(reversed(chain)))[::-1]

    def lookup(self, name: str) -> list[Unit]:
        """Overridden definitions too, as `super()` reaches them."""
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
    def names(self) -> tuple[str, ...]:
        own = self.function.name.rpartition(".")[2]
        return (self.owner.node.name, own) if self.owner else (own,)

    @property
    def words(self) -> set[str]:
        """The names and attributes in all that it reaches."""
        return {word for unit in self.reach for word in (*unit.names, *unit.attributes)}


def _note_names(file: SourceFile, unit: Unit) -> None:
    use = file.scopes.names_in(unit.node)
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


def _changed_in_place(unit: Unit) -> Iterator[str]:
    for node in unit.nodes:
        if (isinstance(node, ast.Attribute) and node.attr in _MUTATORS) or (
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ):
            yield dotted(node.value)


def _defined(unit: Unit) -> set[str]:
    if isinstance(unit.node, DefinitionNode):
        return {unit.node.name}
    names = {*unit.bound, *_changed_in_place(unit)}
    for node in unit.nodes:
        if isinstance(node, Import) and (unit.conditions or node is not unit.node):
            names.update(map(bound_name, node.names))
    return names - {""}


def _is_test_function(node: ast.AST) -> bool:
    return isinstance(node, Function) and node.name.startswith("test")


def _holds_definitions(node: ast.stmt) -> bool:
    return any(isinstance(each, DefinitionNode) for each in own_statements([node]))


def _is_setting(unit: Unit) -> bool:
    """A class attribute, a property or a class method."""
    if isinstance(unit.node, DefinitionNode):
        return any(last_name(each) in _SETTINGS for each in unit.node.decorator_list)
    return True


def _sets_default_device(unit: Unit) -> bool:
    """It does so on import, and so for every test of the file."""
    return unit.runs_on_import and not unit.owner and "set_default_device" in unit.attributes


class Outline:
    """Reached as `SourceFile.outline`."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.units: list[Unit] = []
        self.classes: list[Class] = []
        self.globals: dict[str, list[Unit]] = {}
        self.class_named: dict[str, Class] = {}
        self._class_at: dict[ast.AST, Class] = {}
        self.fixtures: dict[str, list[Unit]] = {}
        self._read(file.tree.body, None, ())
        self._fillers = self._find_fillers()
        self._used = {name for unit in self.units for name in unit.own_attributes}
        self._needs: dict[Unit, list[Unit]] = {}
        self._helpers: dict[Class, dict[str, list[Unit]]] = {}
        self._implicit_units: dict[Class, list[Unit]] = {}

    def _filled_by(self, unit: Unit, filling: Mapping[str, set[str]]) -> Iterator[str]:
        """`filling` has the globals that each function changes in place."""
        use = self.file.scopes.names_in(unit.node)
        yield from use.declared_global & use.assigned
        calls = getattr(unit.node, "decorator_list", [])
        if unit.runs_on_import:
            holders = {dotted(each.value) for each in use.assigned_attributes}
            yield from (holders & unit.names) - unit.bound
        if not isinstance(unit.node, DefinitionNode):
            done = (each for each in own_statements([unit.node]) if isinstance(each, ast.Expr))
            calls = [each.value for each in done]
        # As with a registry: a decorator or a call puts something into it on import.
        for called in (dotted(getattr(each, "func", each)) for each in calls):
            yield from filling.get(called, ())
            yield called.rpartition(".")[0]
        if "library" in unit.attributes or not _REGISTERS_OPS.isdisjoint(unit.names):
            nodes = unit.nodes if unit.runs_on_import else (n for c in calls for n in ast.walk(c))
            texts = filter(None, map(string, nodes))
            yield from (f"{_OPS}{text.partition('::')[0]}" for text in texts)

    def _find_fillers(self) -> dict[str, list[Unit]]:
        """For a global, a class or a namespace of ops, the code that gives it its content from afar."""
        functions = (u for u in self.units if not (u.runs_on_import or u.owner or u.is_test))
        filling = {
            unit.name: unit.names.intersection(_changed_in_place(unit)) for unit in functions
        }
        found: dict[str, list[Unit]] = {}
        for unit in (each for each in self.units if not each.is_test):
            for name in set(self._filled_by(unit, filling)) - self.file.imports.keys():
                found.setdefault(name, []).append(unit)
        return found

    def _assigned_attributes(self) -> Iterator[ast.Attribute]:
        for unit in self.units:
            yield from self.file.scopes.names_in(unit.node).assigned_attributes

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
            statement = next(n for n in self.file.ancestors(node) if isinstance(n, ast.stmt))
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
        """The same, and also what any code assigns to another object."""
        return self.member_names | {node.attr for node in self._assigned_attributes()}

    def _unit(self, node: ast.AST, owner: Class | None, conditions: tuple[Condition, ...]) -> Unit:
        parts = [owner.node.name if owner else "", getattr(node, "name", "")]
        unit = Unit(node, ".".join(filter(None, parts)), owner, conditions, self.file.nodes(node))
        _note_names(self.file, unit)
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
                for name in _defined(unit):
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

    def _kernels(self, unit: Unit) -> Iterator[Unit]:
        """What the file registers on import for the `torch.ops` that the unit calls."""
        for namespace in sorted(unit.attributes) if "ops" in unit.attributes else ():
            for maker in self._fillers.get(_OPS + namespace, ()):
                yield maker
                for name in sorted(_defined(maker)):
                    yield from self._fillers.get(name, ())

    def _searched(self, node: ast.AST, unit: Unit) -> tuple[Mapping[str, list[Unit]], ast.AST]:
        """For `getattr(self, name)` and `globals()[name]`: where it looks, and for what."""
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
        """The functions that the unit may find by a name that it works out as it runs."""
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

    def fixtures_named(self, name: str, owner: Class | None) -> list[Unit]:
        """Overridden ones too, as a fixture may ask for the one that it hides."""
        tables = [*(each.fixtures for each in (owner.lineage if owner else ())), self.fixtures]
        if name == ANY_FIXTURE:
            return [unit for table in tables for units in table.values() for unit in units]
        return [unit for table in tables for unit in table.get(name, ())]

    def _autouse(self, scope: "Class | Outline") -> list[Unit]:
        every = (unit for units in scope.fixtures.values() for unit in units)
        return [unit for unit in every if is_autouse(self.file, unit.node)]

    def reach(self, roots: Sequence[Unit], owner: Class | None) -> list[Unit]:
        """`roots`, and all that they use. `self` is an instance of `owner`."""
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
        """What runs for each test of a class, although no test names it."""
        for each in owner.lineage:
            yield from (*each.decorators, *self._autouse(each))
            yield from (header for header, _ in each.conditions)
            for name, units in each.members.items():
                # A property or attribute that nothing here reads is there for a base class.
                is_unread = name not in self._used and not name.startswith("test")
                if name in FIXTURES or (is_unread and any(map(_is_setting, units))):
                    yield from units

    def is_plain(self, owner: Class) -> bool:
        """It derives from no test case, nor from any other class of another file."""
        bases = (dotted(base) for each in owner.lineage for base in each.node.bases)
        return all(
            base == "object" or (base in self.class_named and base not in self.file.imports)
            for base in bases
        )

    def _is_mixin(self, owner: Class) -> bool:
        """Only its subclasses run its tests."""
        return bool(owner.subclasses) and self.is_plain(owner)

    def _class_given_a_test(self, unit: Unit) -> Class | None:
        """For `test_a = make()` in a class, and for `TestA.test_a = make()` outside it."""
        statement = unit.node
        if not (isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)):
            return None
        holder, _, name = dotted(statement.targets[0]).rpartition(".")
        is_data = name in self._used  # the tests read it
        return (
            (self.class_named.get(holder) or unit.owner)
            if name.startswith("test") and not is_data
            else None
        )

    @cached_property
    def inner_tests(self) -> list[Test]:
        """Each statement that makes tests, such as an inner class or a loop, as if it were one."""
        statements = [unit for unit in self.units if unit.runs_on_import]
        found = [unit for unit in statements if any(map(_is_test_function, unit.nodes))]
        # A class that derives from an inner one has its tests too.
        names = {unit.name for unit in found}
        heirs = (c for c in self.classes if names.intersection(map(dotted, c.node.bases)))
        found += [unit for each in heirs for units in each.members.values() for unit in units]
        tests = [Test(unit, unit.owner, self.reach([unit], unit.owner)) for unit in found]
        for unit in statements:
            if owner := self._class_given_a_test(unit):
                tests.append(Test(unit, owner, self.reach([unit, *self._shared(owner)], owner)))
        return tests

    @cached_property
    def _module_fixtures(self) -> list[Unit]:
        hooks = [unit for name in _MODULE_FIXTURES for unit in self.globals.get(name, ())]
        return [*hooks, *filter(_sets_default_device, self.units), *self._autouse(self)]

    def _shared(self, owner: Class) -> list[Unit]:
        if owner not in self._implicit_units:
            self._implicit_units[owner] = [*self._implicit(owner), *self._module_fixtures]
        return self._implicit_units[owner]

    @cached_property
    def tests(self) -> list[Test]:
        tests = [
            Test(unit, None, self.reach([unit, *self._module_fixtures], None))
            for unit in self.units
            if unit.is_test and not unit.owner
        ]
        for owner in self.classes:
            if owner.tests and not self._is_mixin(owner):
                shared = self._shared(owner)
                tests += [
                    Test(unit, owner, self.reach([unit, *shared], owner)) for unit in owner.tests
                ]
        return tests
