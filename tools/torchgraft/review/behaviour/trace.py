"""The record of what one test does on one machine."""

import ast
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from torchgraft.backends.accelerator import Accelerator


@dataclass(frozen=True)
class Machine:
    """A machine that tests are imagined to run on."""

    accelerator: Accelerator | None
    built_for: Accelerator | None = None  # as a CUDA wheel on a machine with no GPU is
    cards: int = 8
    has_every_device: bool = False  # the name of any accelerator means its own

    @property
    def device_type(self) -> str:
        return self.accelerator.device_type if self.accelerator else "cpu"

    @property
    def label(self) -> str:
        return self.device_type.upper()

    @property
    def description(self) -> str:
        if self.built_for:
            return "a CUDA build of torch and no GPU"
        return f"the {self.label}" if self.accelerator else "no accelerator"


class EventKind(Enum):
    ABSENT_DEVICE = auto()  # it uses a device that the machine lacks
    WRONG_FORM = auto()  # a callee refuses this form of device
    NO_SUCH_FUNCTION = auto()  # the device's module lacks it
    NO_ACCELERATOR = auto()  # it takes for granted that there is one
    NOT_GENERATED = auto()  # it needs what `instantiate_device_type_tests` gives
    MIXED = auto()  # one op gets tensors of two devices
    FAILS = auto()  # an assertion is false
    NEVER_EQUAL = auto()  # two forms of device are compared
    ALWAYS_TRUE = auto()  # a function or a decorator is used as a condition
    CANNOT_FAIL = auto()  # it asserts that something is not on CUDA
    OTHER_DEVICE = auto()  # state or a service of another device than the tensors'
    CPU_ONLY = auto()  # a method for CPU tensors gets one of the device
    NOT_IN_EVERY_MODULE = auto()  # only some devices' modules have it
    CUDA_TEXT = auto()  # it expects a text that names CUDA
    CUDA_SWITCH = auto()  # it changes a setting that only CUDA reads
    SHARED_DEVICE = auto()  # all ranks use one device
    MASKED = auto()  # mixed devices raise the error that the test expects
    BROKEN_DECORATOR = auto()  # applying it raises
    # Only `Flow` notes the rest.
    TOGETHER = auto()  # code that is not followed gets values of two devices
    LOST_LEAF = auto()  # a move makes a tensor no leaf; or then its `.grad` is `read`
    RETAINED_GRAD = auto()  # `retain_grad` makes up for such a move
    DROPPED_MOVE = auto()  # the result of a move is not used
    MOVED_CONTAINER = auto()  # a list, a tuple or a dict is moved


@dataclass(frozen=True)
class Event:
    """Something that a check may report. `words` fill in the fields of its message."""

    kind: EventKind
    node: ast.AST
    words: dict[str, object] = field(default_factory=dict)

    @property
    def origins(self) -> list[ast.AST]:
        """The other nodes that have a part in it, such as those that made its tensors."""
        return [each for each in self.words.values() if isinstance(each, ast.AST)]


@dataclass
class Trace:
    """The record of one run of a test, or of the import of its file."""

    skipped_by: ast.AST | None = None
    events: list[Event] = field(default_factory=list)
    assertions: set[ast.AST] = field(default_factory=set)  # those that it may reach
    # For each condition, how often it held, did not hold, or was not known.
    conditions: dict[ast.AST, Counter[bool | None]] = field(default_factory=dict)
    # The types of the devices that it puts values on, each with the first place.
    devices: dict[str, ast.AST] = field(default_factory=dict)
    # For each op, whether each of its calls last computed on an accelerator. None if that is not known.
    ops: dict[str, dict[ast.AST, bool | None]] = field(default_factory=dict)
    mixes_on_purpose: bool = False  # it expects the error of two devices in one op
    uses_second_card: bool = False
    may_use_any_device: bool = False  # some device of it is not known
    is_complete: bool = True  # it was followed to its end
    may_be_skipped: bool = False  # by a gate whose answer is not known
    may_stop_early: bool = False  # at such a gate in its body

    def is_never_met(self, condition: ast.AST) -> bool:
        return set(self.conditions.get(condition, ())) == {False}

    def may_be_met(self, condition: ast.AST) -> bool:
        return bool(set(self.conditions.get(condition, ())) - {False})
