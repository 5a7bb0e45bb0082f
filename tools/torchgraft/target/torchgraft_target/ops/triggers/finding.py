"""Runs the steps of a search in their order, and puts what they found into words."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...errors import error_line
from ...phrases import ANY_ARGUMENT, STRIDED, THE_CALL, Phrase, Trait
from ..call_words import argument_in_words
from ..calls import Call
from ..traits import has_trait, operand_has
from ..varying.editing import cpu_outcome, dense_operands
from .of_arguments import undo_form, undo_options
from .of_sizes import undo_ranks, undo_sizes, undo_the_usual
from .of_tensors import undo_layouts, undo_places_and_dtypes, undo_sharing, undo_values
from .search import Fails, Search

_RARE = (
    *(Phrase.EMPTY, Phrase.ZERO_DIM, Phrase.SIZE_ABOVE, *STRIDED, Phrase.OFFSET, Phrase.ON_CPU),
    *(Phrase.NAN, Phrase.INFINITY, Phrase.ZEROS, Phrase.SIZE_ONE, Phrase.OTHER_DTYPE),
)


@dataclass(frozen=True)
class Trigger:
    call: Call  # it still fails, and has lost the traits that it does not need
    traits: tuple[str, ...] = ()  # with none, no input was found that passes
    words: str = ""

    @property
    def needs_strides(self) -> bool:
        """Whether the same call is right if its inputs are contiguous."""
        phrases = tuple(each.value for each in STRIDED)
        return any(each.endswith(phrases) for each in self.traits)


_STEPS = (
    *(undo_sharing, undo_places_and_dtypes, undo_layouts, undo_values, undo_ranks),
    *(undo_sizes, undo_options, undo_form, undo_the_usual),
)


def _trigger(call: Call, found: dict[Trait, str], remarks: Iterable[str] = ()) -> Trigger:
    words = [f"{trait} ({remark})" if remark else str(trait) for trait, remark in found.items()]
    return Trigger(call, tuple(map(str, found)), ", and ".join([*words, *remarks]))


def find_trigger(call: Call, fails: Fails, tries: int = 150) -> Trigger:
    """Returns the traits without which the call passes. It asks `fails` at most `tries` times."""
    if isinstance(refusal := cpu_outcome(call), Exception):
        return _trigger(call, {Trait(THE_CALL, Phrase.REFUSED): error_line(refusal)[:150]})
    search = Search(call, fails, tries)
    for step in _STEPS:
        # A dtype such as float8 lacks the ops that some changes need. The other steps still count.
        with contextlib.suppress(RuntimeError):
            step(search)
    return _trigger(search.call, search.found, search.remarks)


def contrast(call: Call, passing: Sequence[Call]) -> Trigger:
    """Returns what a call has that none of the passing ones has. It is for a call that kills."""
    if isinstance(cpu_outcome(call), Exception):
        return find_trigger(call, bool, tries=0)
    found: dict[Trait, str] = {}
    for operand, name in dense_operands(call).items() if passing else ():
        sizes = (each.values.shape for other in passing for each in dense_operands(other))
        largest = max((size for shape in sizes for size in shape), default=0)
        for phrase in _RARE:
            trait = Trait(name, phrase, str(largest) if phrase is Phrase.SIZE_ABOVE else "")
            anywhere = replace(trait, argument=ANY_ARGUMENT)
            if operand_has(call, operand, phrase, largest) and not any(
                has_trait(each, anywhere) for each in passing
            ):
                found[trait] = "no input that passed was so"
                break
    return _trigger(call, found)


def after_call(earlier: Call, call: Call) -> Trigger:
    """Returns the trigger of a call that fails only after another one."""
    before = {
        each.name: argument_in_words(value) for each, value in earlier.op.paired(earlier.arguments)
    }
    now = {each.name: argument_in_words(value) for each, value in call.op.paired(call.arguments)}
    changes = [
        f"{key} was {before[key]}, and now is {now[key]}"
        for key in now
        if before.get(key, now[key]) != now[key]
    ]
    remark = "; ".join(changes) or "it had the same shapes"
    return _trigger(call, {Trait(THE_CALL, Phrase.FOLLOWS): remark})
