"""The state of a search for a trigger: the call that still fails, and what it was seen to need."""

import time
from collections.abc import Callable, Iterator

import torch

from ...phrases import Phrase, Trait
from ..calls import Call, Operand
from ..traits import has_trait
from ..varying import layouts
from ..varying.editing import (
    dense_operands,
    is_valid,
    misfit_outputs,
    with_tensors,
)

_SECONDS = 60  # after which a search tries nothing more
SMALL_SIZE, TILE = 3, 64


# Says whether a call shows the fault. None if a fault of another kind hides the answer.
Fails = Callable[[Call], bool | None]


def boundary(fails_at: Callable[[int], bool | None], passing: int, failing: int) -> int:
    """Returns the largest number that is not known to fail. Limits lie at powers of two."""
    while failing - passing > 1:
        low, high = passing.bit_length(), (failing - 1).bit_length()
        if low < high:
            middle = 1 << (low + high - 1) // 2
        elif passing.bit_count() == 1:
            middle = passing + 1
        else:
            middle = failing - 1 if failing.bit_count() == 1 else (passing + failing) // 2
        if (fails := fails_at(middle)) is None and middle + 1 < failing:
            middle += 1
            fails = fails_at(middle)
        if fails is None:
            break
        passing, failing = (passing, middle) if fails else (middle, failing)
    return passing


class Search:
    """Tries changed calls. One that still fails takes the call's place."""

    def __init__(self, call: Call, fails: Fails, tries: int) -> None:
        self.call, self._fails, self._tries = call, fails, tries
        self._deadline = time.monotonic() + _SECONDS
        self._refits = is_valid(call)  # or an `out=` of the wrong shape may be the trigger
        self.found: dict[Trait, str] = {}  # each with a remark
        self.remarks: list[str] = []  # what is needed, but is no trait

    def _fitted(self, call: Call) -> Call:
        """Gives each `out=` the shape of its result, which changes with an option or a rank."""
        misfits = misfit_outputs(call) if self._refits else {}
        fitting = {
            out: layouts.laid_like(ones, out.values)
            for out, ones in misfits.items()
            if out.values.numel()
        }
        return with_tensors(call, fitting) if fitting else call

    def keep(self, call: Call) -> None:
        self.call = self._fitted(call)

    def fails(self, call: Call | None, but: Trait | None = None) -> bool | None:
        """Returns None if the call says nothing: it is invalid, or has lost a needed trait."""
        if not call or self._tries <= 0 or time.monotonic() > self._deadline:
            return None
        call = self._fitted(call)
        if not (
            all(has_trait(call, each) for each in self.found if each != but) and is_valid(call)
        ):
            return None
        self._tries -= 1
        return self._fails(call)

    def needs(self, *undone: Call | None) -> bool | None:
        """Returns whether the first valid one of those calls passes."""
        for call in undone:
            if call and (fails := self.fails(call)) is not None:
                if fails:
                    self.keep(call)
                return not fails
        return None

    def note(self, argument: str, phrase: Phrase, value: object = "", remark: str = "") -> None:
        self.found.setdefault(Trait(argument, phrase, str(value)), remark)

    def operands(self) -> Iterator[tuple[int, str]]:
        """Yields the place and the name of each tensor. The tensors themselves are replaced."""
        return enumerate(list(dense_operands(self.call).values()))

    def operand(self, place: int) -> Operand:
        return list(dense_operands(self.call))[place]

    def having(self, place: int, tensor: torch.Tensor | None) -> Call | None:
        return None if tensor is None else with_tensors(self.call, {self.operand(place): tensor})

    def holding(self, place: int, values: torch.Tensor) -> Call | None:
        return self.having(place, layouts.laid_like(values, self.operand(place).values))
