"""What a condition says about CUDA, and which conditions guard a piece of code."""

import ast
import operator
import re
from functools import reduce
from typing import TYPE_CHECKING

from torchgraft.backends.torch_names import GPU_TYPE_VARIABLE
from torchgraft.source.file import Function, SourceFile, dotted, last_name, string
from torchgraft.source.guards import Guard, leaves, negated, required_condition, skip_condition

if TYPE_CHECKING:
    from torchgraft.backends.vocabulary import Vocabulary
    from torchgraft.source.outline import Outline

_OWN_DEVICE = re.compile(r"\bdevice(_type)?\b")


def _is_preamble(statement: ast.stmt) -> bool:
    """It may stand above a function's opening gate."""
    if isinstance(statement, ast.Expr):
        return last_name(statement.value).startswith("setUp")
    return isinstance(statement, ast.Import | ast.ImportFrom)


class Conditions:
    """Reached as `SourceFile.conditions`."""

    def __init__(
        self, file: SourceFile, outline: "Outline", vocabulary: "Vocabulary | None" = None
    ) -> None:
        """`vocabulary` takes the place of the file's own."""
        self._file, self._vocabulary = file, vocabulary or file.vocabulary
        self._cuda = self._vocabulary.cuda
        self._availability_calls = (
            f"{self._cuda.module}.is_available",
            f".is_{self._cuda.collectives}_available",
        )
        # The file's own names for a flag or a gate, and how many devices each asks for.
        self.flags: dict[str, int] = {}
        self.gates: dict[str, int] = {}
        # Remembered, so that a long block costs no more than its length.
        self._steps: dict[ast.AST, Guard] = {}
        self._blocks: dict[ast.AST, dict[ast.AST, tuple[str, Guard]]] = {}
        self._defined = outline.globals.keys()
        for name, units in outline.globals.items():
            node = units[0].node
            if len(units) == 1 and isinstance(node, ast.Assign) and dotted(node.targets[0]) == name:
                if count := self._plain_count(node.value):
                    self.flags[name] = count
                elif count := self._gate_count(node.value):
                    self.gates[name] = count

    def _plain_count(self, node: ast.expr) -> int:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            counts = [self._plain_count(value) for value in node.values]
            return max(counts) if all(counts) else 0
        if isinstance(node, ast.BoolOp):
            own = [value for value in node.values if not self.is_other_accelerator(value)]
            return 1 if set(map(self._plain_count, own)) == {1} else 0
        return self._fewest_devices(node, True) or self.devices_asked(node)

    def _gate_count(self, node: ast.expr) -> int:
        if isinstance(node, ast.Call) and last_name(node) == "partial" and len(node.args) > 1:
            node = ast.Call(node.args[0], node.args[1:], [])
        condition = required_condition(node)
        return self._plain_count(condition) if condition else 0

    def _count_of_name(self, node: ast.AST, own: dict[str, int], upstream: dict[str, int]) -> int:
        name = dotted(node)
        if name in own or not name:
            return own.get(name, 0)
        is_foreign = name.partition(".")[0] in self._file.imports or name not in self._defined
        original = self._file.qualified(node).rpartition(".")[2]
        return upstream.get(original, 0) if is_foreign and not name.startswith("self.") else 0

    def devices_asked(self, node: ast.AST) -> int:
        """How many devices the node asks for, if that is all that it says."""
        if isinstance(node, ast.Call):
            name = self._file.qualified(node.func)
            of_device, of_collectives = self._availability_calls
            return 1 if name == of_device or name.endswith(of_collectives) else 0
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            return self._count_of_name(node, self.flags, self._vocabulary.cuda_flags)
        return 0

    def gate_asks(self, decorator: ast.AST) -> int:
        """The same, for a decorator such as `requires_cuda`."""
        if isinstance(decorator, ast.Call) and not (decorator.args or decorator.keywords):
            decorator = decorator.func
        return self._count_of_name(decorator, self.gates, self._vocabulary.cuda_decorators)

    def is_other_accelerator(self, node: ast.AST) -> bool:
        name = self._file.qualified(node.func) if isinstance(node, ast.Call) else last_name(node)
        return name in self._vocabulary.other_availability

    def _is_count(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        return self._file.qualified(node.func) == f"{self._cuda.module}.device_count"

    def _fewest_devices(self, node: ast.AST, truth: bool) -> int:
        """How many devices there are at least, if a comparison of their count has this value."""
        if not (isinstance(node, ast.Compare) and self._is_count(node.left)):
            return 1 if truth and self._is_count(node) else 0
        limit = getattr(node.comparators[0], "value", None)
        limit = limit if isinstance(limit, int) else 1
        least: dict[tuple[type, bool], int] = {
            (ast.GtE, True): limit,
            (ast.Lt, False): limit,
            (ast.Gt, True): limit + 1,
            (ast.LtE, False): limit + 1,
            (ast.Eq, limit != 0): limit or 1,
            (ast.NotEq, limit == 0): limit or 1,
        }
        return least.get((type(node.ops[0]), truth), 0)

    def names_cuda(self, node: ast.AST | None) -> bool:
        """It is `"cuda"`, `"cuda:1"` or Inductor's name for the GPU."""
        if text := string(node):
            return self._cuda.is_device_string(text)
        return last_name(node) == GPU_TYPE_VARIABLE

    def device_check(self, node: ast.AST) -> bool | None:
        """True for `d == "cuda"` and its kin, False for `d != "cuda"`, and None for all else."""
        if isinstance(node, ast.Attribute):
            return True if node.attr == self._cuda.tensor_attribute else None
        if isinstance(node, ast.Call) and last_name(node) == "startswith" and node.args:
            return True if self.names_cuda(node.args[0]) else None
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
            if self.names_cuda(node.left) or (equality and self.names_cuda(node.comparators[0])):
                return isinstance(node.ops[0], ast.Eq | ast.In)
        return None

    def implied(self, node: ast.AST, truth: bool) -> Guard:
        """What holds when the condition has this value."""
        if operand := negated(node):
            return self.implied(operand, not truth)
        if isinstance(node, ast.BoolOp):
            return self._implied_by_parts(node, truth)
        if count := self.devices_asked(node):
            if truth:
                return Guard.AVAILABLE
            return Guard.ABSENT if count == 1 else Guard.NONE
        has_feature = truth and self._vocabulary.is_cuda_feature(last_name(node))
        if has_feature or self._fewest_devices(node, truth):
            return Guard.AVAILABLE
        return Guard.ON_CUDA if self.device_check(node) == truth else Guard.NONE

    def _implied_by_parts(self, node: ast.BoolOp, truth: bool) -> Guard:
        holds_for_all = isinstance(node.op, ast.And) == truth
        if holds_for_all:
            return reduce(operator.or_, (self.implied(value, truth) for value in node.values))
        # One of several accelerators is still an accelerator.
        own = [value for value in node.values if not self._says_other_accelerator(value, truth)]
        guards = [self.implied(value, truth) for value in own]
        return reduce(operator.and_, guards) if guards else Guard.NONE

    def _says_other_accelerator(self, node: ast.AST, truth: bool) -> bool:
        if operand := negated(node):
            return self._says_other_accelerator(operand, not truth)
        return truth and self.is_other_accelerator(node)

    def _after(self, statement: ast.AST) -> Guard:
        if isinstance(statement, ast.If) and leaves(statement.body):
            return self.implied(statement.test, False)
        return Guard.NONE

    def _place(self, node: ast.AST, parent: ast.AST) -> tuple[str, Guard]:
        """The parent's block that holds a statement, and what the statements before it leave."""
        if parent not in self._blocks:
            places = {}
            for name in ("body", "orelse", "finalbody"):
                guard = Guard.NONE
                for statement in getattr(parent, name, ()):
                    places[statement] = (name, guard)
                    guard |= self._after(statement)
            self._blocks[parent] = places
        return self._blocks[parent].get(node, ("", Guard.NONE))

    def _under(self, node: ast.AST, parent: ast.AST) -> Guard:
        block, guard = self._place(node, parent) if isinstance(node, ast.stmt) else ("", Guard.NONE)
        if isinstance(parent, ast.If | ast.IfExp) and node is not parent.test:
            guard |= self.implied(parent.test, block == "body" or node is parent.body)
        elif isinstance(parent, ast.BoolOp):
            for earlier in parent.values[: parent.values.index(node)]:  # type: ignore[arg-type]
                guard |= self.implied(earlier, isinstance(parent.op, ast.And))
        elif isinstance(parent, Function) and block == "body" and self.is_gated(parent, top=True):
            guard |= Guard.AVAILABLE
        return guard

    def guard(self, node: ast.AST) -> Guard:
        """What the code around the node, within its unit, has made sure of."""
        guard = Guard.NONE
        for parent in self._file.ancestors(node):
            if node not in self._steps:
                self._steps[node] = self._under(node, parent)
            if (step := self._steps[node]) is not Guard.NONE:
                guard |= step
            node = parent
        return guard

    def is_only_for_cuda(self, decorator: ast.AST) -> bool:
        """It is `onlyCUDA`, or `onlyOn("cuda")`."""
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        name = self._file.qualified(callee).rpartition(".")[2]
        if name == "onlyOn" and isinstance(decorator, ast.Call) and decorator.args:
            listed = getattr(decorator.args[0], "elts", decorator.args[:1])
            return any(map(self.names_cuda, listed)) and "cpu" not in map(string, listed)
        return name == self._cuda.only_decorator

    def decorator_guard(self, decorator: ast.AST) -> Guard:
        if condition := skip_condition(decorator):
            return self.implied(*condition)
        needs_cuda = (
            self.gate_asks(decorator)
            or self._vocabulary.decorator_needs_cuda(last_name(decorator))
            or self.is_only_for_cuda(decorator)
        )
        return Guard.AVAILABLE if needs_cuda else Guard.NONE

    def is_gated(self, function: Function, *, top: bool = False) -> bool:
        """It does nothing without CUDA: by a decorator or, unless `top`, by its first checks."""
        if any(Guard.AVAILABLE in self.decorator_guard(each) for each in function.decorator_list):
            return True
        return not top and self.opening_gate(function) is not None

    def opening_gate(self, function: Function) -> ast.If | None:
        """An `if` that leaves at once without CUDA, or that holds the whole body."""
        body = [s for s in function.body if not (isinstance(s, ast.Expr) and string(s.value))]
        for statement in body:
            if isinstance(statement, ast.If):
                guard = self._after(statement)
                if len(body) == 1 and not statement.orelse:
                    guard |= self.implied(statement.test, True)
                asks_own_device = _OWN_DEVICE.search(self._file.text(statement.test))
                if Guard.AVAILABLE in guard or (Guard.ON_CUDA in guard and asks_own_device):
                    return statement
            elif not _is_preamble(statement):
                break
        return None
