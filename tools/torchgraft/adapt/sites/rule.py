"""Defines a rule, what it is given, and what it may answer.

`findings.py` calls the rules. A rule's own file imports these names from `torchgraft.rules`.
"""

import ast
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torchgraft.adapt.sites.spelling import NEUTRAL, device_of, is_method
from torchgraft.backends.capabilities import Capability
from torchgraft.source.edits import Splice
from torchgraft.source.file import SourceFile
from torchgraft.source.guards import Guard, skip_condition

if TYPE_CHECKING:
    from torchgraft.backends.vocabulary import Vocabulary
    from torchgraft.source.cuda_conditions import Conditions
    from torchgraft.source.outline import Outline
    from torchgraft.source.tensors import TensorNames
    from torchgraft.source.units import Unit
    from torchgraft.workspace.releases import Version


def provided(name: str) -> str:
    """Marks a name in an edit's text, so that the patch defines or imports it if the file lacks it."""
    return f"\0{name}\0"


TORCH = provided("torch")
UNITTEST = provided("unittest")
PYTEST = provided("pytest")
DEVICE_TYPE = provided("device_type")
DEVICE_MODULE = provided("device_module")
REQUIRES_ACCELERATOR = provided("requires_accelerator")
ONLY_ACCELERATOR = provided("onlyAccelerator")
COLLECTIVE_BACKEND = provided("collective_backend")


def capability_flag(capability: Capability) -> str:
    """Returns the marked name of a flag that is true if there is an accelerator with this capability."""
    return provided(f"HAS_ACCELERATOR_AND_{capability.upper()}")


def capability_gate(capability: Capability) -> str:
    """Returns the marked name of a decorator that skips a test without such an accelerator."""
    return provided(f"requires_accelerator_and_{capability}")


class Role(Enum):
    """What an edit says about the test that holds it."""

    GATE = auto()  # the test, or a part of it, is skipped without CUDA
    USE = auto()  # it puts something on the device
    MENTION = auto()  # it names the device, as a test may that never touches it
    BRANCH = auto()  # it does something special on CUDA
    OPTIONAL = auto()  # the test is right with or without it


@dataclass(frozen=True)
class Edit:
    """A change of the text. It is made only if the tests that reach it are rewritten."""

    splices: Splice | list[Splice]
    role: Role = Role.USE
    capability: Capability | None = None  # what its new gate asks for, besides a device


@dataclass(frozen=True)
class Left:
    """A site that cannot be rewritten. It keeps every test that reaches it as it is."""

    reason: str


@dataclass(frozen=True)
class Harmless:
    """A site that stays, and keeps no test from being rewritten. No rule looks inside it."""

    reason: str = ""


@dataclass(frozen=True)
class Needs:
    """A site that stays, and works on any accelerator that has a capability.

    A gated test that reaches it is freed, and asks for the capability. Any other test stays.
    """

    capability: Capability


Finding = Edit | Left | Harmless | Needs


@dataclass(frozen=True)
class Site:
    """The surroundings of the node that a rule is shown: its file, its unit and the settings."""

    file: SourceFile
    unit: "Unit"  # the function, method or other statement that holds the node
    version: "Version"  # of torch
    needs_device: bool  # every test that reaches the unit is skipped, or fails, without CUDA
    drop_gates: bool = False
    backend: str | None = None  # the device type of the backend that was asked for
    in_helper: bool = False  # the file is one of torch's shared helpers, under `torch/`
    has_device: bool = False  # the unit is a test whose argument `device` is never the CPU
    spelling: str = NEUTRAL  # of a move
    is_named: bool = False  # the unit is a test that the user named, to move it even in doubt

    @property
    def outline(self) -> "Outline":
        return self.file.outline

    @property
    def conditions(self) -> "Conditions":
        return self.file.conditions

    @property
    def vocabulary(self) -> "Vocabulary":
        """The names of gates, devices and vendors' libraries."""
        return self.file.vocabulary

    @cached_property
    def tensors(self) -> "TensorNames":
        """Which of the unit's values may be tensors, and which are arrays."""
        from torchgraft.source.tensors import TensorNames

        return TensorNames(self.file, self.unit)

    def on_accelerator(self, node: ast.AST) -> bool:
        """Tells whether the node is only reached with an accelerator, so `device_type` is not the CPU."""
        if self.drop_gates:
            return False
        return bool(self.conditions.guard(node) & (Guard.AVAILABLE | Guard.ON_CUDA))

    @property
    def unit_text(self) -> str:
        """The unit's source, with its decorators."""
        file, node = self.file, self.unit.node
        return file.between(file.line_start(file.first_line(node)), file.end(node))

    def gate_around(self, node: ast.AST) -> Guard:
        """Returns what is certain about CUDA, given the skip decorator that holds the node."""
        skips = (each for each in self.file.ancestors(node) if skip_condition(each))
        return next(map(self.conditions.decorator_guard, skips), Guard.NONE)

    def device(self, node: ast.AST) -> str:
        """Returns where the node is to put a tensor: on the test's own device, if it has one."""
        file, function = self.file, self.unit.node
        is_in_body = file.function_of(node) is function and file.start(node) > file.start(function)
        return "device" if self.has_device and is_in_body else DEVICE_TYPE

    @property
    def moved_device(self) -> str:
        """The text of the device that a moved test makes its tensors on."""
        device = device_of(self.spelling)
        return self.quoted(device) if device else DEVICE_TYPE

    @property
    def move_call(self) -> str:
        """The text that moves the tensor or module before it, such as `.to(device_type)`."""
        return self.spelling if is_method(self.spelling) else f".to({self.moved_device})"

    @property
    def cpu_and_device(self) -> str:
        """The text of a list of the CPU and the device, which has the CPU once if they are one."""
        return f"sorted({{{self.quoted('cpu')}, {DEVICE_TYPE}}})"

    def quoted(self, text: str) -> str:
        """Returns a string literal, in the file's own kind of quotes."""
        return f"{self.file.quote}{text}{self.file.quote}"


@dataclass(frozen=True)
class Rewrites:
    """An example of code before and after the rule: a test's body, or whole definitions."""

    before: str
    after: str
    release: str = "2.8"
    backend: str | None = None


@dataclass(frozen=True)
class Keeps:
    """An example of code that must not change."""

    code: str


@dataclass(frozen=True)
class Rule:
    """A rule's function, with the arguments of `@rule`."""

    name: str
    nodes: tuple[type[ast.AST], ...]
    words: str | None
    moves: bool
    look: Callable[[Any, Site], Iterable[Finding]]  # the decorated function
    standalone: bool = False

    @property
    def explanation(self) -> str:
        return inspect.getdoc(self.look) or ""


def rule(
    name: str,
    *nodes: type[ast.AST],
    words: str | None = None,
    moves: bool = False,
    standalone: bool = False,
) -> Callable[[Callable[[Any, Site], Iterable[Finding]]], Rule]:
    """Makes a rule that is shown each node of these types, the outer ones first.

    `words` is a regular expression in lower case. Lines that it does not match are passed over,
    which is faster. With `moves`, the rule is part of `--move` and sees CPU tests only.
    With `standalone`, its edits change nothing where the tests run already, and are made even if
    no test is freed.
    """
    return lambda look: Rule(name, nodes, words, moves, look, standalone)
