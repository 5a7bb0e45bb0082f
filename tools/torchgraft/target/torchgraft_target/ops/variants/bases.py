"""Chooses the calls that are worth varying."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..calls import Call, Operand
from ..judge.inputs import rebuilt
from ..varying.editing import is_valid

# For each unit of effort: the calls that are varied in every way, and those that are in a few.
BASES, KINDS = 10, 40
LARGEST_BASE = 4096  # elements


def _kind_of(call: Call) -> str:
    def form(value: Any) -> Any:
        if isinstance(value, Operand):
            return value.values.dim()
        return (value > 0) - (value < 0) + (value == 1) if type(value) in (int, float) else value

    return repr(rebuilt(call.arguments, form))


def bases_among(calls: Iterable[Call], effort: int) -> list[Call]:
    """Returns the calls that are worth varying: valid, not tiny, and as unlike as can be."""

    def richness(call: Call) -> tuple[bool, int]:
        tensors = [each.values for each in call.operands]
        is_plain = all(1 < each.numel() <= LARGEST_BASE for each in tensors)
        return is_plain, sum(min(size, 4) - 1 for each in tensors for size in each.shape)

    kinds: dict[str, Call] = {}
    for call in sorted(calls, key=richness, reverse=True):
        if all(0 < each.values.numel() <= 16 * LARGEST_BASE for each in call.operands):
            kinds.setdefault(_kind_of(call), call)

    def features(call: Call) -> set[str]:
        pairs = zip(call.op.parameters, call.arguments, strict=True)
        return {each.name + _kind_of(replace(call, arguments=[value])) for each, value in pairs}

    waiting = {place: (call, features(call)) for place, call in enumerate(kinds.values())}
    chosen: list[Call] = []
    seen: set[str] = set()
    while waiting and len(chosen) < KINDS * effort:
        best = max(waiting, key=lambda p: (richness(waiting[p][0])[0], len(waiting[p][1] - seen)))
        call, own = waiting.pop(best)
        if is_valid(call):
            chosen.append(call)
            seen |= own
    return chosen
