"""Reads which tests one file defines, and whether each would run on CUDA."""

import ast
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path

from torchgraft.backends import torch_names
from torchgraft.backends.vocabulary import CUDA
from torchgraft.source.file import SourceFile
from torchgraft.source.fixtures import MARKS_VARIABLE
from torchgraft.source.guards import Guard, leaves
from torchgraft.source.landmarks import Landmarks
from torchgraft.source.parsing import UnreadableSource
from torchgraft.source.syntax import (
    Function,
    bound_name,
    decorators_of,
    dotted,
    is_test_name,
    keyword,
    last_name,
    own_statements,
    string,
)
from torchgraft.source.units import Class, Condition, Unit
from torchgraft.version import __version__
from torchgraft.workspace.cache import cache_key, remembered
from torchgraft.workspace.records import convert, plain
from torchgraft.workspace.where import Where

CLASSIFICATION = "hw_classification"
_SMALLEST_CACHED = 20_000  # bytes
# Upstream's helpers that return the devices of the machine.
_DEVICE_LISTS = ("get_all_device_types", "get_devtype", "get_gpu_type", "current_accelerator")


class Cuda(StrEnum):
    """What the source says of a test and CUDA."""

    YES = "yes"
    # Its class is made for each device, or it names CUDA and never asks for it. If it passes
    # without a device here, then it needs none there.
    UNLESS_IDLE = "unless idle"
    NO_SIGN = "no sign"  # a helper in another file may still take it there
    NO = "no"


@dataclass(frozen=True)
class WrittenTest:
    cuda: Cuda | None  # None if the file could not be parsed
    digest: int = 0  # of all in its file that it reaches
    condition: str = ""  # of the `if` around it, inside its class


@dataclass(frozen=True)
class WrittenClass:
    """A class with tests. The functions outside any class have one too, whose name is empty."""

    tests: dict[str, WrittenTest] = field(default_factory=dict)
    cuda: Cuda = Cuda.NO_SIGN  # for the tests that it gets from elsewhere
    # Classes whose tests it inherits from another file, or gets copies of.
    borrows: list[str] = field(default_factory=list)
    runs: bool = True  # it is no mixin and no template
    per_device: bool = False
    condition: str = ""  # of the `if` around it
    classification: str = ""


@dataclass(frozen=True)
class WrittenFile:
    classes: dict[str, WrittenClass] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)  # of the whole file, with full names
    made_from: dict[str, str] = field(default_factory=dict)  # `A = make_class(B)`


class _Reader:
    def __init__(self, file: SourceFile, device_type: str) -> None:
        self._file, self._outline, self._gates = file, file.outline, file.conditions
        self._words = file.vocabulary
        self._devices = {CUDA, device_type}
        self._statements = list(own_statements(file.tree.body))
        self._calls = [
            each.value
            for each in self._statements
            if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call) and each.value.args
        ]
        self._uses_cuda = cache(self._unit_uses_cuda)
        self._asks = cache(self._unit_asks)
        self._digest = cache(lambda unit: zlib.crc32(file.text(unit.node).encode(errors="ignore")))
        self._needs_cuda = any(map(self._shuts_the_file, self._outline.units))

    def _shuts_the_file(self, unit: Unit) -> bool:
        """Tells whether the statement keeps all tests from running without CUDA."""
        node, gates = unit.node, self._gates
        if isinstance(node, ast.Assign) and dotted(node.targets[0]) == MARKS_VARIABLE:
            return self._is_gated(getattr(node.value, "elts", [node.value]))
        if unit.owner or not isinstance(node, ast.If):
            return False
        if starts := [each for each in unit.nodes if last_name(each) == "run_tests"]:
            return all(Guard.AVAILABLE in gates.guard(each) for each in starts)
        stops = leaves(node.body) or "NoTest" in unit.names
        return stops and Guard.AVAILABLE in gates.implied(node.test, False)

    def _is_gated(self, decorators: Iterable[ast.expr]) -> bool:
        return any(Guard.AVAILABLE in self._gates.decorator_guard(each) for each in decorators)

    def _holds_only_with_cuda(self, conditions: Iterable[Condition]) -> bool:
        implied = (self._gates.implied(header.node, truth) for header, truth in conditions)
        return any(Guard.AVAILABLE in each for each in implied)

    def _is_use(self, node: ast.AST) -> bool:
        """Tells whether the node puts something on CUDA. To ask about CUDA is not enough."""
        if isinstance(node, ast.Call):
            called = self._file.qualified(node.func)
            is_move = isinstance(node.func, ast.Attribute) and node.func.attr in self._devices
            needs_it = torch_names.CALL_THAT_NEEDS_CUDA.fullmatch(called)
            return is_move or bool(needs_it) or last_name(node) in _DEVICE_LISTS
        text = string(node) or ""
        is_named = text.partition(":")[0] in self._devices or text == self._words.cuda.collectives
        if not (is_named or last_name(node) == torch_names.GPU_TYPE_VARIABLE):
            return False
        # As in `device.type == "cuda"`, or in a list of tests that fail on it.
        return not any(
            isinstance(each, ast.Compare | ast.Dict) or _is_a_mark(each)
            for each in self._file.ancestors(node)
        )

    def _unit_uses_cuda(self, unit: Unit) -> bool:
        return "tearDown" not in unit.name and any(map(self._is_use, unit.nodes))

    def _unit_asks(self, unit: Unit) -> bool:
        """Tells whether it asks if CUDA is there, or if a device is CUDA's."""
        gates = self._gates
        questions = (n for n in unit.nodes if isinstance(n, ast.Name | ast.Call | ast.Compare))
        return any(gates.implied(each, True) or gates.implied(each, False) for each in questions)

    def _is_a_gate(self, unit: Unit) -> bool:
        is_run = unit.is_test or "setUp" in unit.name
        return is_run and isinstance(unit.node, Function) and self._gates.is_gated(unit.node)

    def _is_never_on_cuda(self, decorator: ast.expr) -> bool:
        name = last_name(decorator)
        is_for_another = name.removeprefix("only").lower() in self._words.device_types
        if name.startswith("only") and is_for_another:
            return name.removeprefix("only").lower() not in self._devices
        is_always = any(
            getattr(a, "value", None) is True for a in getattr(decorator, "args", ())[:1]
        )
        is_for_cuda_too = name in ("skipIf", "skipCUDAIf") and is_always
        is_absent = Guard.ABSENT in self._gates.decorator_guard(decorator)
        return name in ("skip", "skipCUDA") or is_for_cuda_too or is_absent

    def _makes_a_copy_for_cuda(self, call: ast.Call) -> bool:
        if left_out := keyword(call, "except_for"):
            return CUDA not in map(string, ast.walk(left_out.value))
        if not (only := keyword(call, "only_for")):
            return True
        named = (self._outline.globals.get(dotted(each), ()) for each in ast.walk(only.value))
        nodes = [*ast.walk(only.value), *(n for units in named for u in units for n in u.nodes)]
        texts = set(filter(None, map(string, nodes)))
        names = {last_name(node) for node in nodes}
        is_open = not texts or names & {torch_names.GPU_TYPE_VARIABLE, *_DEVICE_LISTS}
        return bool(is_open or texts & self._devices)

    def _calls_to(self, function: str, position: int, name: str) -> list[ast.Call]:
        """Returns the file's calls of a function that have the name as that argument."""
        calls = (call for call in self._calls if last_name(call) == function)
        return [call for call in calls if name in map(dotted, call.args[position : position + 1])]

    def _of_class(self, owner: Class, makers: list[ast.Call], copies: list[ast.Call]) -> Cuda:
        decorators = [each for one in owner.lineage for each in decorators_of(one.node)]
        suffixes = {string(each) for call in copies for each in call.args[2:3]}
        is_left_out = makers and not any(map(self._makes_a_copy_for_cuda, makers))
        if is_left_out or suffixes == {"cpu"} or any(map(self._is_never_on_cuda, decorators)):
            return Cuda.NO
        if self._needs_cuda or self._is_gated(decorators):
            return Cuda.YES
        settings = (u for units in owner.members.values() for u in units if u.runs_on_import)
        if (
            self._holds_only_with_cuda(owner.conditions)
            or any(self._is_use(each) for call in copies for each in call.args[2:3])
            or any(self._uses_cuda(unit) for unit in settings if "device" in unit.bound)
        ):
            return Cuda.YES
        return Cuda.UNLESS_IDLE if makers else Cuda.NO_SIGN

    def _of_test(self, reach: list[Unit], owner: Class | None, of_class: Cuda) -> Cuda:
        function = reach[0]
        if of_class == Cuda.NO or any(map(self._is_never_on_cuda, decorators_of(function.node))):
            return Cuda.NO
        is_gated = self._holds_only_with_cuda(function.conditions)
        if is_gated or of_class == Cuda.YES or any(map(self._is_a_gate, reach)):
            return Cuda.YES
        if any(map(self._uses_cuda, reach)):
            return Cuda.YES if any(map(self._asks, reach)) else Cuda.UNLESS_IDLE
        if of_class == Cuda.UNLESS_IDLE:
            return Cuda.YES if self._asks(function) else of_class
        # The base classes of distributed tests choose it, and take CUDA if it is there.
        is_inherited = owner and "device_type" not in self._outline.member_names
        is_chosen = is_inherited and any("device_type" in unit.own_attributes for unit in reach)
        return Cuda.YES if is_chosen else of_class

    def _condition(self, conditions: tuple[Condition, ...]) -> str:
        if not conditions:
            return ""
        header, truth = conditions[-1]
        return f"{'if' if truth else 'the else of if'} {self._file.excerpt(header.node)}"

    def _tests(self, owner: Class | None, of_class: Cuda) -> dict[str, WrittenTest]:
        reaches = [test.reach for test in self._outline.tests if test.owner is owner]
        if owner and not reaches:  # a mixin
            reaches = [self._outline.reach([unit], owner) for unit in owner.tests]
        named = {reach[0].name.rpartition(".")[2]: reach for reach in reaches}
        return {
            name: WrittenTest(
                self._of_test(reach, owner, of_class),
                sum(map(self._digest, reach)),
                self._condition(reach[0].conditions),
            )
            for name, reach in (dict(self._assigned_tests(owner) if owner else ()) | named).items()
        }

    def _assigned_tests(self, owner: Class) -> Iterator[tuple[str, list[Unit]]]:
        """Yields tests such as `test_a = Template.check_a`, each with what it reaches."""
        for name, (*_, unit) in owner.members.items():
            value = getattr(unit.node, "value", None)
            if is_test_name(name) and isinstance(value, ast.Attribute | ast.Call):
                is_data = any(name in each.own_attributes for each in self._outline.units)
                yield from () if is_data else [(name, self._outline.reach([unit], owner))]

    def _class(self, owner: Class, deleted: set[str]) -> WrittenClass:
        name = owner.node.name
        makers = self._calls_to("instantiate_device_type_tests", 0, name)
        copies = self._calls_to("copy_tests", 1, name)
        cuda = self._of_class(owner, makers, copies)
        bases = (base for each in owner.lineage for base in each.node.bases)
        is_a_case = name.startswith("Test") or not self._outline.is_plain(owner)
        classified = (getattr(unit.node, "value", None) for unit in owner.lookup(CLASSIFICATION))
        return WrittenClass(
            tests=self._tests(owner, cuda),
            cuda=cuda,
            borrows=[
                *(dotted(base) for base in bases if self._file.is_imported(base)),
                *(dotted(call.args[0]) for call in copies),
            ],
            runs=is_a_case and name not in deleted,
            per_device=bool(makers),
            condition=self._condition(owner.conditions),
            classification=last_name(next(classified, None)),
        )

    def _made_from(self) -> Iterator[tuple[str, str]]:
        for each in self._statements:
            if (
                isinstance(each, ast.Assign)
                and isinstance(each.value, ast.Call)
                and each.value.args
            ):
                yield dotted(each.targets[0]), dotted(each.value.args[0])

    def read(self) -> WrittenFile:
        removals = (each for each in self._statements if isinstance(each, ast.Delete))
        deleted = {dotted(target) for each in removals for target in each.targets}
        # Of two classes with one name, a machine with CUDA has the one under its condition.
        ordered = sorted(
            self._outline.classes, key=lambda each: self._holds_only_with_cuda(each.conditions)
        )
        classes = {each.node.name: self._class(each, deleted) for each in ordered}
        of_file = Cuda.YES if self._needs_cuda else Cuda.NO_SIGN
        classes[""] = WrittenClass(self._tests(None, of_file), of_file)
        imports = (s for s in self._statements if isinstance(s, ast.Import | ast.ImportFrom))
        imported = {bound_name(alias) for each in imports for alias in each.names} - deleted
        return WrittenFile(
            classes={name: each for name, each in classes.items() if each.tests or each.borrows},
            imports={n: full for n, full in self._file.imports.items() if n in imported},
            made_from={name: source for name, source in self._made_from() if name and source},
        )


def _is_a_mark(node: ast.AST) -> bool:
    """Tells whether it is a call that says where a test is skipped, fails or has other settings."""
    name = last_name(node).lower() if isinstance(node, ast.Call) else ""
    return any(word in name for word in ("skip", "fail", "decorate", "largetensor"))


def skimmed(content: bytes) -> WrittenFile:
    """Finds the tests by their indentation. It is quick, and it needs no valid Python."""
    classes: dict[str, WrittenClass] = {}
    for block in Landmarks(content.split(b"\n")).blocks:
        owner, _, name = block.dotted.rpartition(".")
        if block.kind == b"def" and not block.is_local and is_test_name(name) and "." not in owner:
            classes.setdefault(owner, WrittenClass()).tests[name] = WrittenTest(None)
    return WrittenFile(classes)


def _parsed(path: str, content: bytes, device_type: str) -> WrittenFile:
    try:
        return _Reader(SourceFile(path, content), device_type).read()
    except (UnreadableSource, RecursionError):
        return skimmed(content)


@cache
def _own_code() -> str:
    return cache_key(__version__, Path(__file__).read_bytes())


def written_file(path: str, content: bytes, device_type: str = CUDA) -> WrittenFile:
    """Reads a file, a large one through the cache. A use of `device_type` counts as one of CUDA."""
    if len(content) < _SMALLEST_CACHED:
        return _parsed(path, content, device_type)
    key = cache_key(_own_code(), device_type, hashlib.sha256(content).digest())
    stored = remembered("written-tests", key, lambda: plain(_parsed(path, content, device_type)))
    return convert(stored, WrittenFile, Where(f"the cached reading of {path}"))
