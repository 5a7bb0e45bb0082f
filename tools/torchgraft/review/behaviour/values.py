"""The values that an expression may have. Strings, numbers, lists and the like stand for themselves."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

from torchgraft.source.file import SourceFile


class Unsure(Enum):
    """A value that is not known, or of which only the role is known."""

    UNKNOWN = "unknown"
    RANK = "rank"  # the number of this process among those of a test
    OF_THE_TEST = "test"  # the index of a test's `device` argument, which is also run as the CPU


UNKNOWN, RANK = Unsure.UNKNOWN, Unsure.RANK
RANK_TEXT = "<rank>"  # in a string that it was formatted into
INDEX_TEXT = "<index>"  # the same for a number that is not known


@dataclass(frozen=True)
class Device:
    type: str
    index: int | Unsure | None = None

    def __str__(self) -> str:
        index = RANK_TEXT if isinstance(self.index, Unsure) else self.index
        return self.type if index is None else f"{self.type}:{index}"


CPU = Device("cpu")


@dataclass(frozen=True)
class Tensor:
    device: Device | None
    origin: ast.AST  # where it came to be on that device
    has_dims: bool = False  # a 0-dim CPU tensor may meet any device
    is_state: bool = False  # a parameter or a buffer, which moves with its module
    is_leaf: bool = False  # of autograd's graph, and it requires a gradient
    lost_leaf: ast.AST | None = None  # the move that made it no leaf any more

    @property
    def is_on_accelerator(self) -> bool:
        return self.device not in (None, CPU)

    @property
    def binds_device(self) -> bool:
        """Whether its device is known, and the other operands of an op must share it."""
        return self.device is not None and (self.has_dims or self.device != CPU)

    def derived(self, has_dims: bool = False) -> "Tensor":
        """Returns a tensor that is computed from this one."""
        return Tensor(self.device, self.origin, has_dims)


@dataclass(eq=False)
class Object:
    """A value with attributes that can be set. If it is a module, `.to()` changes it in place."""

    origin: ast.AST
    device: Device | None
    attributes: dict[str, Any] = field(default_factory=dict)
    has_weights: bool = False  # its input must be on its device

    @property
    def is_module(self) -> bool:
        return True


@dataclass(eq=False, kw_only=True)
class Layer(Object):
    """One of torch's own modules, such as `nn.Linear`."""

    name: str


@dataclass(frozen=True)
class Generator:
    device: Device | None


@dataclass(frozen=True)
class Imported:
    """An imported or built-in thing, of which only the full name is known."""

    name: str

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True)
class Method:
    """A method or an attribute of a value, whose source is not at hand."""

    receiver: Any
    name: str


@dataclass(frozen=True)
class Gate:
    """A decorator that skips: always, or only the copy of a test that is made for `on`."""

    skips: bool | Unsure
    node: ast.AST
    on: str = ""


@dataclass(frozen=True)
class Only:
    """A decorator that skips all copies of a test but those for some device types."""

    types: tuple[str, ...]


@dataclass(eq=False)
class Decorated:
    """Stands for the test that a decorator is given, and notes whether that is called."""

    is_reached: bool | Unsure = False


@dataclass(eq=False)
class Scope:
    file: SourceFile
    names: dict[str, Any] = field(default_factory=dict)
    outer: "Scope | None" = None
    # In one of torch's helpers: the statements that bind each name, which run when it is first read.
    unrun: dict[str, Sequence[ast.stmt]] = field(default_factory=dict)

    def holder(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope and name not in scope.names and name not in scope.unrun:
            scope = scope.outer
        return scope


@dataclass(frozen=True)
class Closure:
    """A function whose source is at hand. A method has its class, and may be bound."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    owner: "Class | None" = None
    instance: Any = None

    @property
    def decorators(self) -> list[ast.expr]:
        return getattr(self.node, "decorator_list", [])


@dataclass(eq=False)
class Class:
    """A class whose source is at hand."""

    node: ast.ClassDef
    scope: Scope
    bases: list[Any]
    members: dict[str, Any] | None = None  # its body is run when one is first needed

    @cached_property
    def lineage(self) -> list["Class"]:
        """The class and its known ancestors, in the order in which members are looked up."""
        own = [base for base in self.bases if isinstance(base, Class)]
        chain = [self, *(ancestor for base in own for ancestor in base.lineage)]
        return list(dict.fromkeys(reversed(chain)))[::-1]

    @cached_property
    def imported_bases(self) -> list[str]:
        """The last names of the ancestors that are not followed."""
        bases = (base for each in self.lineage for base in each.bases)
        return [getattr(base, "last", "?") for base in bases if not isinstance(base, Class)]


@dataclass(eq=False, kw_only=True)
class Instance(Object):
    """An instance of a class whose source is at hand, such as a test case or a test's own module."""

    kind: Class

    @property
    def is_module(self) -> bool:
        return "Module" in self.kind.imported_bases


_PLAIN = (str, bool, int, float, type(None), Device)


def is_known(value: Any) -> bool:
    """Whether a value is plain and known, so that it can be compared for sure."""
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    if isinstance(value, Device):
        return not isinstance(value.index, Unsure)
    has_hole = isinstance(value, str) and (RANK_TEXT in value or INDEX_TEXT in value)
    return isinstance(value, _PLAIN) and not has_hole


def is_opaque(value: Any) -> bool:
    """Whether a value may be anything, a tensor too."""
    return value is UNKNOWN or isinstance(value, Imported | Method)


def flattened(values: Iterable[Any]) -> list[Any]:
    """Returns the values, with the items of each list, tuple and dict in its place."""
    found = []
    for each in values:
        if isinstance(each, (list, tuple, dict)):
            found += flattened(each.values() if isinstance(each, dict) else each)
        else:
            found.append(each)
    return found


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    return [each for each in flattened(values) if isinstance(each, Tensor)]


def truth(value: Any) -> bool | None:
    """Returns `bool(value)`, or None if that is not known."""
    if isinstance(value, Unsure | Tensor | Imported | Method | Object):
        return None
    if isinstance(value, list | tuple | dict) and UNKNOWN in value and len(value) == 1:
        return None  # it stands for any number of items
    return bool(value)


def joined(one: Any, other: Any) -> Any:
    """Returns what is known after either of two branches."""
    if one is other:
        return one
    if isinstance(one, Tensor) and isinstance(other, Tensor) and one != other:
        device = one.device if one.device == other.device else None
        return Tensor(device, one.origin, one.has_dims and other.has_dims)
    return one if type(one) is type(other) and one == other else UNKNOWN
