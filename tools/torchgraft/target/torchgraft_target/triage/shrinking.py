"""Makes a call's inputs smaller and simpler, for as long as its fault remains."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ..errors import same_words
from ..ops.calls import Call, Operand, is_inexact, is_plain_array
from ..ops.differences import Difference, Kind
from ..ops.judge import Flaw
from ..ops.memory import memory_length, memory_of, span, view_like
from ..ops.scripts import memory_key
from ..ops.varying.editing import dense_operands, indices_of, with_operands
from ..ops.varying.sizes import axes_among, slots_of

_LONGEST_LITERAL = 48
_TILE = 64
_ONLY_OF_NEW_RESULTS = (Kind.GRADIENT, Kind.DTYPE, Kind.DEVICE)
_TAIL = 8  # elements that stay after a view, for a kernel that writes whole blocks


def _cuts(call: Call, lengths: Callable[[int], Sequence[int]]) -> Iterator[Call]:
    """Yields the call with one of its sizes cut to a length, the largest size first."""
    shapes = [each.values.shape for each in dense_operands(call)]
    sizes = {slot: shapes[slot[0]][slot[1]] for slot in slots_of(call)}
    longer = (slot for slot, size in sizes.items() if min(lengths(size)) < size)
    for axis in axes_among(call, sorted(longer, key=lambda slot: -sizes[slot])):
        shorter = [length for length in dict.fromkeys(lengths(axis.size)) if length < axis.size]
        yield from (axis.resized(call, length) for length in shorter)
        yield axis.resized(call, shorter[-1], start=axis.size - shorter[-1])


def _smaller_sizes(call: Call) -> Iterator[Call]:
    return _cuts(call, lambda size: (1, 2, (size + 1) // 2))


def _moderate_sizes(call: Call) -> Iterator[Call]:
    """Cuts large sizes, but keeps what is left of each after whole tiles."""
    return _cuts(
        call, lambda size: [size % _TILE + _TILE * max(n, 1) for n in (1, size // _TILE // 2)]
    )


def _shorter_lists(call: Call) -> Iterator[Call]:
    lists = [value for value in call.arguments if isinstance(value, list)]
    for count in {len(each) for each in lists if len(each) > 1 and isinstance(each[0], Operand)}:
        for part in (slice(0, 1), slice(0, count // 2), slice(count // 2, None)):
            arguments = [
                value[part] if isinstance(value, list) and len(value) == count else value
                for value in call.arguments
            ]
            yield replace(call, arguments=arguments)


def _views_of_one_memory(call: Call) -> list[list[Operand]]:
    groups: dict[object, list[Operand]] = {}
    for operand in dense_operands(call):
        groups.setdefault(memory_key(operand), []).append(operand)
    return list(groups.values())


def _in_memory(
    call: Call, views: list[Operand], memory: torch.Tensor, start: int = 0, recipe: str = ""
) -> Call:
    """Returns the call with those views in other memory, which stands for theirs from `start` on."""
    tensors = {
        each: view_like(each.values, memory, each.values.storage_offset() - start) for each in views
    }
    return with_operands(
        call, {each: replace(each, values=tensors[each], recipe=recipe) for each in views}
    )


def _less_memory(call: Call, views: list[Operand]) -> Iterator[Call]:
    memory, tensors = memory_of(views[0].values), [each.values for each in views]
    first = min(each.storage_offset() for each in tensors)
    end = max(each.storage_offset() + span(each) for each in tensors)
    for start, stop in dict.fromkeys([(first, end), (max(first - 1, 0), end), (0, end + _TAIL)]):
        if len(kept := memory[start:stop]) < len(memory):
            yield _in_memory(call, views, kept.clone(), start)


def _recipes(memory: torch.Tensor, is_index: bool) -> Iterator[str]:
    """Yields expressions for memory that is like this one, the simplest first."""
    count, dtype = len(memory), memory.dtype
    seeded = "generator=torch.Generator().manual_seed(0)"
    if not is_inexact(dtype):
        low, high = (int(each) for each in memory.long().aminmax())
        yield f"torch.randint({low}, {max(high, low + 1) + (is_index and high > low)}, [{count}], {seeded}).to({dtype})"
        return
    yield f"torch.linspace(0.5, 2, {count}).to({dtype})"
    numbers = (memory.real if memory.is_complex() else memory).float().nan_to_num(0, 0, 0)
    low, high = numbers.aminmax()
    yield f"({low:.3g} + {high - low:.3g} * torch.rand({count}, {seeded})).to({dtype})"


def _simpler_values(call: Call, views: list[Operand]) -> Iterator[Call]:
    memory = memory_of(views[0].values)
    if len(memory) > _LONGEST_LITERAL:
        for recipe in _recipes(memory, views[0] in indices_of(call)):
            yield _in_memory(call, views, eval(recipe), recipe=recipe)
    elif memory.dtype in (torch.float32, torch.float64):
        yield _in_memory(call, views, memory.round(decimals=1))


def with_recipes(call: Call, longest: int) -> Call:
    """Returns the call with values like its own in place of each literal that would be longer."""
    for place, views in enumerate(_views_of_one_memory(call)):
        if memory_length(views[0].values) > longest:
            *_, call = _simpler_values(call, _views_of_one_memory(call)[place])
    return call


@dataclass
class Shrinker:
    call: Call
    difference: Difference
    try_call: Callable[[Call], Difference | None]
    tries: int
    asked: int = 0  # how often `fails` was

    def _is_hidden_by(self, found: Difference) -> bool:
        """Returns whether an error, or a wrong shape, keeps the values from being compared."""
        known = self.difference
        is_refused = found.kind is Kind.UNSUPPORTED and known.kind is not found.kind
        return is_refused or (found.flaw, known.flaw) == (Flaw.SHAPE, Flaw.VALUES)

    def _is_same_fault(self, found: Difference) -> bool:
        known = self.difference
        if (found.kind, found.cpu_refuses) != (known.kind, known.cpu_refuses):
            return False
        # Another error is another fault, or a call that shrinking has made invalid.
        is_error = isinstance(found.got, str) and not found.is_random
        is_other = is_error and not (
            same_words(found.got, known.got) and found.expected == known.expected
        )
        return not is_other

    def fails(self, call: Call) -> bool | None:
        """Returns whether the call fails too. With `out=`, only values and errors can be wrong."""
        self.asked += 1
        if call.op is not self.call.op:
            return self.difference.kind in _ONLY_OF_NEW_RESULTS or bool(self.try_call(call))
        if not (found := self.try_call(call)):
            return False
        return None if self._is_hidden_by(found) else self._is_same_fault(found)

    def accepts(self, call: Call) -> bool:
        self.tries -= 1
        found = self.try_call(call) if self.tries >= 0 else None
        if not found or self._is_hidden_by(found) or not self._is_same_fault(found):
            return False
        self.call, self.difference = call, found
        return True

    def _repeat(self, moves: Callable[[Call], Iterator[Call]]) -> None:
        is_dense = all(is_plain_array(each.values) for each in self.call.operands)
        while is_dense and self.tries > 0 and not self.difference.cpu_refuses:
            if not any(map(self.accepts, moves(self.call))):
                break

    def moderate(self) -> None:
        """Makes a large call cheap to repeat."""
        self._repeat(_shorter_lists)
        self._repeat(_moderate_sizes)

    def cut_sizes(self) -> None:
        self._repeat(_smaller_sizes)

    def simplify(self) -> None:
        """Makes the call short to write. It keeps every shape, and needs no tries to be left."""
        for moves in (_less_memory, _simpler_values):
            for place in range(len(_views_of_one_memory(self.call))):
                self.tries = max(self.tries, 3)
                any(map(self.accepts, moves(self.call, _views_of_one_memory(self.call)[place])))
