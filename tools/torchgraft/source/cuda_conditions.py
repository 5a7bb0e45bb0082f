"""Works out what a condition says about CUDA, and which conditions guard a piece of code."""

import ast
import operator
import re
from functools import reduce

from torchgraft.backends.torch_names import GPU_TYPE_VARIABLE
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.source.gate_definitions import GateDefinitions, ImportedGates
from torchgraft.source.guards import Guard, leaves, negated, skip_condition
from torchgraft.source.outline import Outline
from torchgraft.source.syntax import Function, callee_of, last_name, string, without_docstring

_OWN_DEVICE = re.compile(r"\bdevice(_type)?\b")


def _is_preamble(statement: ast.stmt) -> bool:
    """Tells whether the statement may stand above a function's opening gate."""
    if isinstance(statement, ast.Expr):
        value = statement.value
        called = last_name(value.value if isinstance(value, ast.Await) else value)
        return "setup" in called.lower()
    return isinstance(statement, ast.Import | ast.ImportFrom)


class Conditions(GateDefinitions):
    """A file's gates, and the guard at each of its nodes. Reach it as `SourceFile.conditions`."""

    def __init__(
        self,
        outline: Outline,
        vocabulary: Vocabulary | None = None,
        imported_gates: ImportedGates | None = None,
    ) -> None:
        """`vocabulary` takes the place of the file's own. `outline` has noted each node's parent."""
        super().__init__(outline.file, vocabulary, imported_gates)
        # Remembered, so that a long block costs no more than its length.
        self._steps: dict[ast.AST, Guard] = {}
        self._blocks: dict[ast.AST, dict[ast.AST, tuple[str, Guard]]] = {}

    def names_cuda(self, node: ast.AST | None) -> bool:
        """Tells whether the node is `"cuda"`, `"cuda:1"` or Inductor's name for the GPU."""
        if text := string(node):
            return self._cuda.is_device_string(text)
        return last_name(node) == GPU_TYPE_VARIABLE

    def device_check(self, node: ast.AST) -> bool | None:
        """Returns True for checks like `d == "cuda"`, False for `d != "cuda"`, and None for all else."""
        if isinstance(node, ast.Attribute):
            return True if node.attr == self._cuda.tensor_attribute else None
        if isinstance(node, ast.Call) and last_name(node) == "startswith" and node.args:
            return True if self.names_cuda(node.args[0]) else None
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
            # Beside a text, Inductor's name for the GPU is the device that is asked about.
            is_asked = not string(node.left) and string(node.comparators[0])
            if (self.names_cuda(node.left) and not is_asked) or (
                equality and self.names_cuda(node.comparators[0])
            ):
                return isinstance(node.ops[0], ast.Eq | ast.In)
        return None

    def implied(self, node: ast.AST, truth: bool) -> Guard:
        """Returns what holds when the condition has this value."""
        if operand := negated(node):
            return self.implied(operand, not truth)
        if isinstance(node, ast.BoolOp):
            return self._implied_by_parts(node, truth)
        if count := self.devices_asked(node):
            if truth:
                return Guard.AVAILABLE
            return Guard.ABSENT if count == 1 else Guard.NONE
        has_feature = truth and self._vocabulary.is_cuda_feature(last_name(node))
        if has_feature or self._fewest_devices(node, truth)[0]:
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

    def _after(self, statement: ast.AST) -> Guard:
        if isinstance(statement, ast.If) and leaves(statement.body):
            return self.implied(statement.test, False)
        return Guard.NONE

    def _place(self, node: ast.AST, parent: ast.AST) -> tuple[str, Guard]:
        """Returns the parent's block that holds a statement, and what the statements before it leave."""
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
        """Returns what the code around the node, within its unit, has made sure of."""
        guard = Guard.NONE
        for parent in self._file.ancestors(node):
            if node not in self._steps:
                self._steps[node] = self._under(node, parent)
            if (step := self._steps[node]) is not Guard.NONE:
                guard |= step
            node = parent
        return guard

    def is_only_for_cuda(self, decorator: ast.AST) -> bool:
        """Tells whether the decorator is `onlyCUDA`, or `onlyOn("cuda")`."""
        name = self._file.qualified(callee_of(decorator)).rpartition(".")[2]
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
        """Tells whether a function needs CUDA: by a decorator or, unless `top`, by its first checks."""
        if any(Guard.AVAILABLE in self.decorator_guard(each) for each in function.decorator_list):
            return True
        return not top and self.opening_gate(function) is not None

    def opening_gate(self, function: Function) -> ast.If | None:
        """Returns an `if` that leaves at once without CUDA, or that holds the whole body."""
        body = without_docstring(function.body)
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
