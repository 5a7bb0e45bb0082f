"""The state of one run of some code, which every part of the interpreter is given."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from torchgraft.review.behaviour.calls import Call
from torchgraft.review.behaviour.known_names import KnownNames
from torchgraft.review.behaviour.trace import Event, EventKind, Trace
from torchgraft.review.behaviour.values import (
    CPU,
    UNKNOWN,
    Class,
    Closure,
    Device,
    Scope,
    Unsure,
    joined,
)
from torchgraft.source.file import SourceFile
from torchgraft.source.source_tree import SourceTree

# A condition or a decorator with such a word may be a gate.
_MAY_BE_A_GATE = re.compile(
    r"(?i)cuda|gpu|device|accel|backend|cpu|triton|nccl|avail|support|^(TEST|HAS|RUN|IS)_|fake"
)


class Skipped(Exception):
    """The test is skipped, by the decorator, call or `if` that `node` is."""

    def __init__(self, node: ast.AST) -> None:
        self.node = node


class BlockExit(Exception):
    """A block is left by `return`, `raise`, `break` or `continue`."""

    def __init__(self, by: type[ast.stmt]) -> None:
        self.by = by


class OutOfSteps(Exception):
    """The run has evaluated as many expressions as it may."""


@dataclass
class ImportEffects:
    """What importing a file has done, beside defining its names."""

    files: dict[str, Scope] = field(default_factory=dict)  # the globals of each that it imports
    # The classes that `instantiate_device_type_tests` was given, each with that call.
    instantiated: dict[Class, Call] = field(default_factory=dict)
    handed_over: set[Class] = field(default_factory=set)  # to code that may make tests of them
    values_of_torch: dict[str, Any] = field(default_factory=dict)  # by full name, once looked up
    runs_tests: bool = False  # as a script


@dataclass
class State(ABC):
    file: SourceFile  # the one under review
    tree: SourceTree | None  # the files beside it
    names: KnownNames
    effects: ImportEffects
    # What the file has put in the place of imported things, by their full names.
    replaced: dict[str, Any]
    steps: int
    default_device: Device | None = CPU
    # No condition has an answer, and a loop runs once, so that every line is reached. See `flow`.
    takes_every_branch: bool = False
    places: dict[ast.AST, Device | None] | None = None  # of each expression, if they are wanted
    trace: Trace = field(default_factory=Trace)
    maybe: int = 0  # the open blocks that may not run
    doubt: int = 0  # those of them that may be gates, and the blocks that expect an error
    caller: ast.AST | None = None  # the place in `file` that led into another file
    # The functions that are running, each with the values that it may have returned so far.
    stack: list[tuple[Closure, list[Any]]] = field(default_factory=list)
    # For each `change` that may not happen: where, the earlier value, and what stands for unknown.
    unsure_changes: list[tuple[dict[str, Any], str, Any, Any]] = field(default_factory=list)
    current_index: int | Unsure = 0
    has_ranks: bool = False
    raises: str = ""  # the name of the `assertRaises` or `assertRaisesRegex` around the code
    is_in_decorator: bool = False  # where to exit is to skip, as upstream's distributed tests do

    @abstractmethod
    def value(self, node: ast.AST, scope: Scope) -> Any:
        """Evaluates an expression."""

    @abstractmethod
    def run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Runs a block of statements."""

    def note(self, kind: EventKind, node: ast.AST, **words: object) -> Unsure:
        """Adds an event to the trace, unless the code is in doubt."""
        if not self.doubt:
            self.trace.events.append(Event(kind, self.caller or node, words))
        return UNKNOWN

    def withdraw(self, *services: str) -> None:
        """Drops the events about these services, as the test sees to them in another way too."""
        events = self.trace.events
        events[:] = [each for each in events if each.words.get("what") not in services]

    def note_for_flow(self, kind: EventKind, node: ast.AST, **words: object) -> None:
        """Adds an event that is a likely mistake, but does not make the test fail for sure."""
        if self.takes_every_branch:
            self.note(kind, node, **words)

    def note_wrong_type(self, kind: EventKind, node: ast.AST, **words: object) -> None:
        """Does as `note_for_flow`, unless a question about a value's type may guard the node."""
        if not (self.takes_every_branch and self.stack):
            return
        self.file.nodes(self.stack[-1][0].node)  # which notes the parents
        branches = (n for n in self.file.ancestors(node) if isinstance(n, ast.If | ast.IfExp))
        if not any(re.search("is_tensor|isinstance", self.file.text(n.test)) for n in branches):
            self.note(kind, node, **words)

    def may_be_a_gate(self, text: str) -> bool:
        return bool(_MAY_BE_A_GATE.search(text) or self.names.vocabulary.names_a_device(text))

    def _is_gate(self, condition: ast.AST | None, scope: Scope) -> bool:
        if not condition or self.takes_every_branch:
            return False
        return self.may_be_a_gate(scope.file.text(condition))

    def change(self, holder: dict[str, Any], name: str, value: Any, unknown: Any = UNKNOWN) -> None:
        """Sets a part of an object. In a block that may not run, that holds until the block ends."""
        if self.maybe:
            self.unsure_changes.append((holder, name, holder.get(name, UNKNOWN), unknown))
        holder[name] = value

    def join_changes(self, first: int) -> None:
        """Keeps only what is true whether or not the changes from number `first` on happened."""
        for holder, name, earlier, unknown in self.unsure_changes[first:]:
            either = joined(earlier, holder[name])
            holder[name] = unknown if either is UNKNOWN else either
        del self.unsure_changes[first:]

    @contextmanager
    def uncertain(self, *, doubt: bool) -> Iterator[None]:
        """Surrounds code that may not run. With `doubt`, its events are not noted."""
        self.maybe, self.doubt = self.maybe + 1, self.doubt + doubt
        first_change = len(self.unsure_changes)
        try:
            yield
        finally:
            self.maybe, self.doubt = self.maybe - 1, self.doubt - doubt
            self.join_changes(first_change)

    def perhaps(self, condition: ast.AST | None, scope: Scope) -> AbstractContextManager[None]:
        """Surrounds code under a condition whose value is not known."""
        return self.uncertain(doubt=self._is_gate(condition, scope))

    def may_have_left(self, condition: ast.AST | None, scope: Scope) -> None:
        """Puts the rest of the function under a condition, one of whose branches leaves it."""
        self.maybe += 1
        if self._is_gate(condition, scope):
            self.doubt += 1
            self.trace.may_stop_early = True
