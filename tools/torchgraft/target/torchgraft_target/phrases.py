"""The phrases in which a trigger, or a limit's `when`, says what an argument has.

A *trait* is the name of an argument and one phrase, as `self has NaN` or `beta is 0`.
"""

import functools
import re
from dataclasses import dataclass
from enum import Enum

ANY_ARGUMENT = "any"
# These two stand where the name of an argument does.
THE_CALL, THE_OVERLOAD = "call", "overload"


class Phrase(Enum):
    """`#` stands for a number, and `*` for any value. The first that fits a text is meant."""

    NOT_CONTIGUOUS = "is not contiguous"
    SLICE = "is a strided slice"
    TRANSPOSED = "is transposed"
    CHANNELS_LAST = "is channels last"
    EXPANDED = "is expanded"
    OFFSET = "has a storage offset"
    UNIT_STRIDE = "has an unusual stride where its size is 1"
    LAZY = "is a conjugate or negative view"
    ON_CPU = "is on the CPU"
    REPEATED = "is the same tensor as another argument"
    OTHER_DTYPE = "has another dtype than the other inputs"
    DTYPE = "has the dtype *"
    NAN = "has NaN"
    INFINITY = "has infinity"
    NEGATIVE_ZERO = "has a negative zero"
    ZEROS = "has zeros"
    NEGATIVES = "has negative values"
    LARGE = "has magnitudes above #"
    SMALL = "has magnitudes below #"
    HALVES = "has values halfway between two integers"
    WHOLE = "has whole numbers"
    TIES = "has repeated values"
    EMPTY = "is empty"
    ZERO_DIM = "is 0-dim"
    ONE_DIM = "is 1-dim"
    RANK = "has more than # dimensions"
    BROADCAST = "is broadcast"
    SIZE_ONE = "has a size of 1"
    SIZE_ABOVE = "has a size above #"
    SIZE_BELOW = "has a size below #"
    ELEMENTS = "has more than # elements"
    UNALIGNED = "has a size that is no multiple of #"
    ALIGNED = "has a size that is a multiple of #"
    IN_PLACE = "works in place"
    REFUSED = "is refused by the CPU"
    FOLLOWS = "follows a similar call"
    GIVEN = "is given"
    NEGATIVE = "is negative"
    FRACTION = "is no whole number"
    UNEVEN = "has unequal items"
    ABOVE = "is above #"
    OTHER_THAN = "is not *"
    EQUAL = "is *"


_ALL = list(Phrase)
OF_TENSORS = _ALL[: _ALL.index(Phrase.IN_PLACE)]
STRIDED = _ALL[: _ALL.index(Phrase.OFFSET)]


@dataclass(frozen=True)
class Trait:
    argument: str
    phrase: Phrase
    value: str = ""  # what stands for `#` or `*`

    def __str__(self) -> str:
        return f"{self.argument} {re.sub('[#*]', lambda _: self.value, self.phrase.value)}"

    def implies(self, other: "Trait") -> bool:
        """Returns whether each call with this trait has the other one too."""
        if other.argument not in (self.argument, ANY_ARGUMENT):
            return False
        if other.phrase is Phrase.NOT_CONTIGUOUS:
            return self.phrase in STRIDED
        return (self.phrase, self.value) == (other.phrase, other.value)


_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# As Python writes it, so that a misspelt phrase is not taken for a value.
_VALUE = rf"{_NUMBER}j?|-?inf|nan|None|True|False|torch\.\w+|'.*'|\[.*\]|\(.*\)"


@functools.cache
def read_trait(text: str) -> Trait | None:
    """Returns the trait that the text spells, or None if it spells none."""
    argument, _, rest = text.partition(" ")
    for phrase in Phrase:
        pattern = phrase.value.replace("*", f"({_VALUE})").replace("#", f"({_NUMBER})")
        if argument.isidentifier() and (found := re.fullmatch(pattern, rest)):
            return Trait(argument, phrase, "".join(found.groups()))
    return None
