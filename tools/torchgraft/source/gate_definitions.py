"""Tells from its definition whether a name only asks for CUDA devices, and for how many."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from torchgraft.backends.vocabulary import Vocabulary, built_in_vocabulary
from torchgraft.source.fixtures import MARKS_VARIABLE
from torchgraft.source.guards import negated, skip_condition, skips
from torchgraft.source.parsed_file import ParsedFile
from torchgraft.source.syntax import (
    DefinitionNode,
    Function,
    argument_values,
    callee_of,
    dotted,
    is_assigned_to,
    last_name,
    own_statements,
    without_docstring,
)

# Stands for the argument of a gate such as `needs_cards(n)`, while its definition is read.
_ARGUMENT = 1 << 20
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}


class GateKind(Enum):
    FLAG = auto()  # true if there are enough devices
    DECORATOR = auto()  # skips a test unless there are
    COUNT = auto()  # the number of devices
    OTHER = auto()  # it has the name of one of upstream's gates, and means something else


@dataclass(frozen=True)
class Gate:
    """What a name means that only asks for CUDA devices."""

    kind: GateKind
    devices: int = 1
    names: frozenset[str] = frozenset()  # the full names in its definition, to any depth
    is_called: bool = False  # it is a function that returns the flag, decorator or count
    default: int | None = None  # of the argument that gives the number of devices

    @property
    def takes_count(self) -> bool:
        return self.devices >= _ARGUMENT


# From a file's path and a module that it imports, the gates of that module.
ImportedGates = Callable[[str, str], Mapping[str, Gate]]


def _returned(body: Sequence[ast.stmt]) -> ast.expr | None:
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Return) else None


def _choice(body: Sequence[ast.stmt]) -> tuple[ast.expr, list[ast.stmt], list[ast.stmt]] | None:
    """Splits a body that is one `if` into its condition, what runs if that holds, and what if not."""
    if isinstance(value := _returned(body), ast.IfExp):
        return value.test, [ast.Return(value.body)], [ast.Return(value.orelse)]
    if body and isinstance(first := body[0], ast.If) and not (first.orelse and body[1:]):
        return first.test, first.body, first.orelse or list(body[1:])
    return None


def _only_runs(body: Sequence[ast.stmt], test: str) -> bool:
    """Tells whether the body returns the test as it is, or calls it."""
    value = getattr(body[0], "value", None) if len(body) == 1 else None
    value = value.value if isinstance(value, ast.Await) else value
    return value is not None and dotted(callee_of(value)) == test


def inner_function(body: Sequence[ast.stmt]) -> Function | None:
    """Returns the function that a body only defines and returns."""
    inner = body[0] if body else None
    return (
        inner if isinstance(inner, Function) and dotted(_returned(body[1:])) == inner.name else None
    )


def _assigned(statement: ast.AST) -> Iterator[str]:
    if isinstance(statement, DefinitionNode):
        yield statement.name
    for target in getattr(statement, "targets", None) or [getattr(statement, "target", None)]:
        yield from map(dotted, getattr(target, "elts", [target]))


class GateDefinitions:
    """The gates that a file defines or imports. A name with no readable definition goes by the vocabulary."""

    def __init__(
        self, file: ParsedFile, vocabulary: Vocabulary | None, imported_gates: ImportedGates | None
    ) -> None:
        self._file, self._vocabulary = file, vocabulary or file.vocabulary
        self._cuda = self._vocabulary.cuda
        self._argument = ""
        # By the name that this file writes for it. `own` has the statements that define some.
        self.known: dict[str, Gate] = dict(self._imported(imported_gates) if imported_gates else ())
        self.own: dict[str, ast.AST] = {}
        self._bindings: dict[str, list[ast.AST]] = {}
        for statement in own_statements(file.tree.body):
            for name in filter(None, _assigned(statement)):
                self._bindings.setdefault(name, []).append(statement)
                self.known.pop(name, None)
        for statement in file.tree.body:
            name = next(_assigned(statement), "")
            is_only_one = len(self._bindings.get(name, ())) == 1 and name not in file.imports
            if is_only_one and name != MARKS_VARIABLE and (gate := self._defined_by(statement)):
                self.known[name], self.own[name] = gate, statement

    def _imported(self, gates_of: ImportedGates) -> Iterator[tuple[str, Gate]]:
        file = self._file
        for module in reversed(file.star_imports):
            yield from gates_of(file.path, module).items()
        for name, full in file.imports.items():
            module, _, original = full.rpartition(".")
            module = module if module.strip(".") else full.removesuffix(original)
            if module and (gate := gates_of(file.path, module).get(original)):
                yield name, gate
            yield from ((f"{name}.{n}", each) for n, each in gates_of(file.path, full).items())

    def offered(self) -> dict[str, Gate]:
        """Returns what other files get if they import a name from this one."""
        usual = built_in_vocabulary()
        misleading = self._bindings.keys() & {*usual.cuda_flags, *usual.cuda_decorators}
        # What torch's own names mean is known, although most of their definitions say more.
        is_torchs = self._file.path.startswith("torch/")
        found = {n: Gate(GateKind.OTHER) for n in misleading if not is_torchs}
        return found | {name: gate for name, gate in self.known.items() if "." not in name}

    # Reading a definition

    def _defined_by(self, statement: ast.stmt) -> Gate | None:
        default = None
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            is_plain = len(list(_assigned(statement))) == 1
            kind, count = self._value(statement.value) if is_plain else (GateKind.OTHER, 0)
            is_called = last_name(statement.value) == "partial"
            if alias := self.known.get(dotted(statement.value)):
                return alias if is_plain and alias.kind != GateKind.OTHER else None
        elif isinstance(statement, ast.FunctionDef) and not statement.name.startswith("test"):
            kind, count, is_called = self._function(statement)
            default = getattr(next(iter(statement.args.defaults), None), "value", None)
        else:
            return None
        return Gate(kind, count, self.names_in(statement), is_called, default) if count else None

    def names_in(self, root: ast.AST) -> frozenset[str]:
        """Returns the full names that the code spells, and those in the gates that it uses."""
        found: set[str] = set()
        for node in (each for each in ast.walk(root) if dotted(each)):
            if dotted(node) not in self.own and not is_assigned_to(node):
                found.add(self._file.qualified(node))
            if gate := self.known.get(dotted(node)):
                found |= gate.names
        return frozenset(found)

    def _value(self, node: ast.expr) -> tuple[GateKind, int]:
        if self.is_count(node):
            return GateKind.COUNT, 1
        is_number = isinstance(node, ast.BoolOp) and self.is_count(node.values[-1])
        if not is_number and (count := self._plain_count(node, True)):
            return GateKind.FLAG, count
        return GateKind.DECORATOR, self.decorator_count(node)

    def _function(self, function: Function) -> tuple[GateKind, int, bool]:
        spec = function.args
        is_cached = all("cache" in last_name(each) for each in function.decorator_list)
        if len(spec.args) > 1 or spec.vararg or spec.kwarg or spec.kwonlyargs or not is_cached:
            return GateKind.OTHER, 0, False
        if count := self._wrapping_count(function):
            return GateKind.DECORATOR, count, False
        self._argument = spec.args[0].arg if spec.args else ""
        body = without_docstring(function.body)
        kind, count = self._value(value) if (value := _returned(body)) else (GateKind.OTHER, 0)
        if inner := inner_function(body):
            kind, count = GateKind.DECORATOR, self._wrapping_count(inner)
        self._argument = ""
        takes_count = kind == GateKind.DECORATOR and count == _ARGUMENT
        return kind, count if takes_count or not spec.args else 0, True

    def _wrapping_count(self, decorator: Function) -> int:
        """Returns how many devices a decorator asks for, if all it does is skip a test without them."""
        if len(decorator.args.args) != 1:
            return 0
        test, body = decorator.args.args[0].arg, without_docstring(decorator.body)
        value = _returned(body)
        if isinstance(value, ast.Call) and list(map(dotted, value.args)) == [test]:
            return self.decorator_count(value.func)
        wrapper = inner_function(body)
        if not (choice := _choice(without_docstring(wrapper.body) if wrapper else body)):
            return 0
        condition, then, otherwise = choice
        for truth, runs, stops in ((True, then, otherwise), (False, otherwise, then)):
            if _only_runs(runs, test) and len(stops) == 1 and skips(stops[0]):
                return self._plain_count(condition, truth)
        return 0

    def decorator_count(self, node: ast.expr) -> int:
        """Returns how many devices a decorator asks for, if that is all that it does."""
        if isinstance(node, ast.Call) and last_name(node) == "partial" and len(node.args) > 1:
            node = ast.Call(node.args[0], node.args[1:], [])
        if condition := skip_condition(node):
            return self._plain_count(*condition)
        lazy = node.args[0] if isinstance(node, ast.Call) and node.args else None
        if isinstance(lazy, ast.Lambda):
            return self._plain_count(lazy.body, False) if "skip" in last_name(node) else 0
        return 0 if self.count_argument(node) else self.gate_asks(node)

    def _plain_count(self, node: ast.AST, truth: bool) -> int:
        """Returns how many devices there are, if that is all that this value of the condition says."""
        if operand := negated(node):
            return self._plain_count(operand, not truth)
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) == truth:
            counts = [self._plain_count(value, truth) for value in node.values]
            return max(counts) if all(counts) else 0
        if isinstance(node, ast.BoolOp):
            own = [value for value in node.values if not self._says_other_accelerator(value, truth)]
            return 1 if {self._plain_count(value, truth) for value in own} == {1} else 0
        count, is_all = self._fewest_devices(node, truth)
        return count if is_all else self.devices_asked(node) if truth else 0

    # What a use says

    def gate_at(self, node: ast.AST) -> Gate | None:
        """Returns the defined gate that the node names or, if that is a function, calls."""
        gate = self.known.get(dotted(callee_of(node)))
        if not gate or gate.kind == GateKind.OTHER:
            return gate
        return gate if gate.is_called == isinstance(node, ast.Call) else None

    def _count_of(self, node: ast.AST, kind: GateKind, upstream: dict[str, int]) -> int:
        if gate := self.gate_at(node):
            return gate.devices if gate.kind == kind else 0
        if isinstance(node, ast.Call) and kind == GateKind.DECORATOR and not node.args:
            node = node.func
        name = dotted(node)
        is_foreign = name.partition(".")[0] in self._file.imports or name not in self._bindings
        original = self._file.qualified(node).rpartition(".")[2]
        return upstream.get(original, 0) if is_foreign and not name.startswith("self.") else 0

    def devices_asked(self, node: ast.AST) -> int:
        """Returns how many devices the node asks for, if that is all that it says."""
        if isinstance(node, ast.Call):
            name = self._file.qualified(node.func)
            of_collectives = f".is_{self._cuda.collectives}_available"
            if name == f"{self._cuda.module}.is_available" or name.endswith(of_collectives):
                return 1
        elif not (isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)):
            return 0
        return self._count_of(node, GateKind.FLAG, self._vocabulary.cuda_flags)

    def count_argument(self, decorator: ast.AST) -> ast.expr | None:
        """Returns the `n` of `needs_cards(n)`."""
        gate = self.gate_at(decorator)
        if not (gate and gate.takes_count and isinstance(decorator, ast.Call)):
            return None
        return next(iter(argument_values(decorator)), ast.Constant(gate.default))

    def gate_asks(self, decorator: ast.AST) -> int:
        """Returns how many devices a decorator such as `requires_cuda` asks for. One, if that is unclear."""
        if argument := self.count_argument(decorator):
            count = getattr(argument, "value", None)
            return count if isinstance(count, int) else 1
        return self._count_of(decorator, GateKind.DECORATOR, self._vocabulary.cuda_decorators)

    def is_other_accelerator(self, node: ast.AST) -> bool:
        name = self._file.qualified(node.func) if isinstance(node, ast.Call) else last_name(node)
        return name in self._vocabulary.other_availability

    def _says_other_accelerator(self, node: ast.AST, truth: bool) -> bool:
        if operand := negated(node):
            return self._says_other_accelerator(operand, not truth)
        return truth and self.is_other_accelerator(node)

    def is_count(self, node: ast.AST) -> bool:
        """Tells whether the node is the number of CUDA's devices."""
        if gate := self.gate_at(node):
            return gate.kind == GateKind.COUNT
        called = self._file.qualified(node.func) if isinstance(node, ast.Call) else ""
        return called == f"{self._cuda.module}.device_count"

    def _fewest_devices(self, node: ast.AST, truth: bool) -> tuple[int, bool]:
        """Returns the fewest devices that this value of the node implies, and whether it says no more."""
        if not (isinstance(node, ast.Compare) and len(node.ops) == 1):
            return (1, True) if truth and self.is_count(node) else (0, False)
        counted, other, operator = node.left, node.comparators[0], type(node.ops[0])
        if self.is_count(other):
            counted, other, operator = other, counted, _MIRRORED.get(operator, operator)
        if not self.is_count(counted):
            return 0, False
        written = (
            _ARGUMENT if dotted(other) == self._argument != "" else getattr(other, "value", None)
        )
        limit = written if isinstance(written, int) else 1
        least: dict[tuple[type, bool], int] = {
            (ast.GtE, True): limit,
            (ast.Lt, False): limit,
            (ast.Gt, True): limit + 1,
            (ast.LtE, False): limit + 1,
            (ast.Eq, limit != 0): limit or 1,
            (ast.NotEq, limit == 0): limit or 1,
        }
        is_all = limit == written and (operator in _MIRRORED or limit == 0)
        return least.get((operator, truth), 0), is_all
