"""The calls of a test or a script that deserve a second look, in memory that does not grow."""

from collections import deque
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from typing import Any

from ..messages import Site
from ..ops.calls import Call, Operand, has_gaps, is_plain_array, leaves
from ..ops.differences import Difference
from ..ops.memory import memory_length
from ..ops.scripts import is_writable

_LARGEST_UNPROVEN = 1 << 22  # elements, in a call that has shown no difference yet
_LARGEST_EARLIER = 1 << 17
_KEPT_OF_A_KIND, _KEPT_OF_A_CRASH = 4, 64
_STEPS = 2
_FIRST_CALLS, _LATEST_CALLS = 2, 3


class Doubt(Enum):
    DEPARTED = auto()
    UNCOMPARED = auto()  # it is random, or it ran under a transform
    GRADIENT = auto()
    OTHER_ERROR = auto()  # both refused it, in different words
    CRASHED = auto()  # a call of this op has killed a worker


@dataclass(frozen=True)
class Sample:
    call: Call
    doubt: Doubt
    difference: Difference | None = None  # as it was seen
    earlier: tuple[Call, ...] = ()  # those that may have left a state behind
    site: Site | None = None
    repeats: bool = False  # it differed again when it was made once more on the spot


def _elements(call: Call) -> int:
    tensors = (each.values for each in call.operands)
    return max((memory_length(t) if is_plain_array(t) else t.numel() for t in tensors), default=0)


def signature(call: Call) -> str:
    """Returns a text that is equal for calls that differ only in their tensors' values."""

    def brief(value: Any) -> Any:
        if not isinstance(value, Operand):
            return value if isinstance(value, int | float | str) else type(value)
        values = value.values
        layout = (values.stride(), values.storage_offset()) if has_gaps(values) else ()
        return values.dtype, tuple(values.shape), layout, value.on_device

    return repr([call.op.overload, *(brief(value) for _, value in leaves(call.arguments))])


def without_dropout(call: Call) -> Call:
    """Returns a call whose values can be compared, for an op such as `lstm` that also drops out."""
    pairs = call.op.paired(call.arguments)
    drops = [
        each.name.startswith("dropout") and isinstance(p, float) and p > 0 for each, p in pairs
    ]
    arguments = [
        0.0 if is_rate else value for is_rate, value in zip(drops, call.arguments, strict=True)
    ]
    return replace(call, arguments=arguments) if any(drops) else call


def with_few_steps(call: Call) -> Call:
    """Cuts the sequence of a recurrent op. The judge would take minutes to bound a long one."""
    batch_first = call.argument("batch_first")
    if not (isinstance(batch_first, bool) and call.argument("hx") is not None):
        return call
    sequence = call.arguments[0]
    first_steps = sequence.values[:, :_STEPS] if batch_first else sequence.values[:_STEPS]
    return call.replacing(sequence, replace(sequence, values=first_steps.clone()))


class SampleChoice:
    """Takes a few calls of each kind, which differ in shape or in a number such as a probability."""

    def __init__(self) -> None:
        self._taken: dict[Any, set[object]] = {}

    def takes(self, call: Call, doubt: Doubt) -> bool:
        tensors = [operand.values for operand in call.operands]
        is_unproven = doubt in (Doubt.UNCOMPARED, Doubt.GRADIENT)
        if is_unproven and (
            _elements(call) > _LARGEST_UNPROVEN or not all(t.numel() for t in tensors)
        ):
            return False
        strided = any(map(has_gaps, tensors))
        wanted = tuple(each.requires_grad for each in call.operands if doubt is Doubt.GRADIENT)
        taken = self._taken.setdefault(
            (call.op.function, call.dtype, doubt, strided, wanted), set()
        )
        if len(taken) >= (_KEPT_OF_A_CRASH if doubt is Doubt.CRASHED else _KEPT_OF_A_KIND):
            return False
        known = len(taken)
        taken.add(known if doubt is Doubt.DEPARTED else signature(call))
        return len(taken) > known


class History:
    """Keeps each op's first and latest calls, since a kernel may keep a cache or reuse a buffer."""

    def __init__(self) -> None:
        self._numbers = count()
        self._first: dict[str, list[tuple[int, Call]]] = {}
        self._latest: dict[str, deque[tuple[int, Call]]] = {}
        self._of_any_op: deque[tuple[int, Call]] = deque(maxlen=_LATEST_CALLS)

    def add(self, call: Call) -> None:
        op, entry = call.op, (next(self._numbers), call)
        if op.gives_views or _elements(call) > _LARGEST_EARLIER or not is_writable(call):
            return
        self._of_any_op.append(entry)
        self._latest.setdefault(op.name, deque(maxlen=_LATEST_CALLS)).append(entry)
        if len(first := self._first.setdefault(op.name, [])) < _FIRST_CALLS:
            first.append(entry)

    def before(self, call: Call) -> tuple[Call, ...]:
        """Returns those that matter to this call, in their order."""
        name = call.op.name
        kept = dict([*self._first.get(name, ()), *self._latest.get(name, ()), *self._of_any_op])
        return tuple(kept[number] for number in sorted(kept))
