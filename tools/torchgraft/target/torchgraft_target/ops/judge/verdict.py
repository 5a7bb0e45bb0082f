"""What the judge answers."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NoReturn


class Answer(Enum):
    SAME = "same"
    CLOSE = "close"  # it differs only as a sound kernel may
    WRONG = "wrong"
    UNKNOWN = "unknown"


class Flaw(Enum):
    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    RAISED = "raised"  # only the device did
    NOT_RAISED = "not raised"  # only the CPU did
    INPUT = "input"  # the call changed one
    MEMORY = "memory"  # it wrote outside its tensors


@dataclass(frozen=True, eq=False)
class Verdict:
    """For wrong values, `assert_close(got, expected, rtol=rtol, atol=atol)` fails too."""

    answer: Answer
    why: str = ""
    flaw: Flaw | None = None
    path: tuple[Any, ...] = ()  # into the results, or into (arguments, keywords)
    in_inputs: bool = False
    expected: Any = None
    got: Any = None
    index: int = 0  # of the worst element, in the flattened tensor
    rtol: float = 0.0
    atol: float = 0.0
    is_signless: bool = False  # the signs of these vectors are the device's choice
    is_random: bool = False
    left_on_cpu: bool = False  # a result is, which is right for a few ops
    is_own_error: bool = False  # it is unknown because the judge itself failed

    @property
    def is_wrong(self) -> bool:
        return self.answer is Answer.WRONG

    @property
    def is_sound(self) -> bool:
        return self.answer in (Answer.SAME, Answer.CLOSE)

    def __bool__(self) -> NoReturn:
        raise TypeError("a verdict may be unknown: ask `is_wrong` or `is_sound`")


def unknown(reason: str) -> Verdict:
    return Verdict(Answer.UNKNOWN, f"could not compare, because {reason}")
