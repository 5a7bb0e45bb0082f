"""Undoes the ranks and sizes of a call's tensors, and finds the bounds at which they matter."""

from collections.abc import Callable, Iterator
from itertools import product, takewhile

from ...phrases import THE_OVERLOAD, Phrase
from ..traits import broadcast_shape, shown
from ..varying.editing import dense_operands, outputs_of, trusts_its_caller
from ..varying.overloads import family_of, in_other_overloads
from ..varying.sizes import Axis, Slot, axis_of, rank_of, slots_of, with_rank
from ..varying.values import SPECIAL, reals
from .search import SMALL_SIZE, TILE, Search, boundary


def undo_ranks(search: Search) -> None:
    for place, name in search.operands():
        operand = search.operand(place)
        if not operand.values.dim() and operand.on_device:
            higher = [with_rank(search.call, 1, operand), with_rank(search.call, 1)]
            if operand in outputs_of(search.call):  # it has the rank that the inputs give it
                is_told = any(each.phrase is Phrase.ZERO_DIM for each in search.found)
                higher = [] if is_told else [with_rank(search.call, rank_of(search.call) + 1)]
            if search.needs(*higher):
                search.note(name, Phrase.ZERO_DIM)
        elif (shape := broadcast_shape(search.call, operand)) and operand.on_device:
            whole = search.holding(place, operand.values.expand(shape))
            if not trusts_its_caller(search.call) and search.needs(whole):
                search.note(name, Phrase.BROADCAST)
    _undo_high_rank(search, 4)


def _undo_high_rank(search: Search, usual: int) -> None:
    while (rank := rank_of(search.call)) > usual:
        if is_needed := search.needs(with_rank(search.call, rank - 1)):
            names = dense_operands(search.call)
            search.note(
                names[max(names, key=lambda each: each.values.dim())], Phrase.RANK, rank - 1
            )
        if is_needed is not False:
            break


def _name_size(search: Search, axis: Axis, pivot: Slot, name: str, remark: str) -> None:
    """Notes why the call fails at this size, and not at a small one."""

    def fails_at(size: int) -> bool | None:
        return search.fails(axis.resized(search.call, size))

    size = axis.size
    if size % 2 == 0 and fails_at(size + 1) is False:
        tiles = (each for each in (2, 4, 8, 16, 32, TILE) if size % each == 0)
        if tile := next((each for each in tiles if fails_at(size + each)), None):
            search.note(name, Phrase.ALIGNED, tile, remark)
        else:
            search.remarks.append(f"{name} has the size {size} ({remark})")
        return
    tile = _tile(fails_at, size)
    bound = boundary(lambda n: fails_at(n + bool(tile and n % tile == 0)), SMALL_SIZE, size)
    smallest = axis.resized(search.call, bound + 1 + bool(tile and (bound + 1) % tile == 0))
    if search.fails(smallest):
        search.keep(smallest)
    if tile:
        search.note(name, Phrase.UNALIGNED, tile, remark)
    if bound > TILE and _depends_on_elements(search, pivot):
        count = search.operand(pivot[0]).values.numel()
        below = count // (bound + 1) * bound
        power = 1 << (count - 1).bit_length() - 1
        search.note(name, Phrase.ELEMENTS, max(below, power))
    elif bound > SMALL_SIZE or size > TILE:  # or a few more values only make it likelier to show
        search.note(name, Phrase.SIZE_ABOVE, bound, remark)


def _tile(fails_at: Callable[[int], bool | None], size: int) -> int | None:
    """Returns the number whose multiples pass, if there is one."""
    aligned = (size // TILE + 1) * TILE
    if size % TILE == 0 or fails_at(aligned) is not False or not fails_at(aligned + 1):
        return None
    return next((each for each in (2, 4, 8, 16, 32) if fails_at(aligned + each) is False), TILE)


def _depends_on_elements(search: Search, pivot: Slot) -> bool:
    """Returns whether the call also fails with half that size, and more of another dimension."""
    call, axis = search.call, axis_of(search.call, pivot)
    if not axis:
        return False
    halved = axis.resized(call, axis.size // 2 + 1)
    slots = (slot for slot in slots_of(call) if slot[0] == pivot[0] and slot not in axis.slots)
    other = next(filter(None, (axis_of(halved, slot) for slot in slots)), None)
    wider = other.resized(halved, 2 * other.size) if other else with_rank(halved, rank_of(call) + 1)
    return bool(search.fails(wider))


def _axes(search: Search, wanted: Callable[[int], bool]) -> Iterator[tuple[Axis, Slot, str, str]]:
    """Yields each axis of a wanted size, largest first, with the words for where it is."""
    seen: set[Slot] = set()

    def size_of(slot: Slot) -> int:
        return int(search.operand(slot[0]).values.size(slot[1]))

    for slot in sorted(slots_of(search.call), key=size_of, reverse=True):
        if slot not in seen and wanted(size_of(slot)) and (axis := axis_of(search.call, slot)):
            seen |= axis.slots
            operand = search.operand(slot[0])
            is_last = slot[1] == operand.values.dim() - 1
            where = "its last dimension" if is_last else f"dimension {slot[1]}"
            yield axis, slot, dense_operands(search.call)[operand], where


def undo_sizes(search: Search) -> None:
    for axis, _, name, where in _axes(search, lambda size: size < 2):
        if search.needs(axis.resized(search.call, SMALL_SIZE), axis.resized(search.call, 2)):
            search.note(name, Phrase.SIZE_ONE if axis.size else Phrase.EMPTY, remark=where)
    for place, name in search.operands():
        operand = search.operand(place)
        is_stuck = not operand.values.numel() and operand not in outputs_of(search.call)
        if is_stuck and not any(each.phrase is Phrase.EMPTY for each in search.found):
            search.note(name, Phrase.EMPTY)  # no call without that could be made
    for axis, pivot, name, where in _axes(search, lambda size: size > SMALL_SIZE + 1):
        if any(each.phrase is Phrase.ELEMENTS for each in search.found):
            break
        # A cut may lose the few values that fail, so others are tried before the size is blamed.
        is_by_value = search.remarks or any(each.phrase in SPECIAL for each in search.found)
        starts = _starts_of_cuts(search, axis)
        cuts = (search.needs(axis.resized(search.call, SMALL_SIZE, each)) for each in starts)
        answers = list(takewhile(lambda is_needed: is_needed is not False, cuts))
        if len(answers) == len(starts) and any(answers) and (axis.size > TILE or not is_by_value):
            _name_size(search, axis, pivot, name, where)


def _starts_of_cuts(search: Search, axis: Axis) -> list[int]:
    """Returns where to cut an axis: at the values that the fault needs, and at both ends."""
    starts, last = [], axis.size - SMALL_SIZE
    for trait, (place, dim) in product(search.found, axis.slots):
        operand = search.operand(place)
        if trait.phrase in SPECIAL and dense_operands(search.call)[operand] == trait.argument:
            special = SPECIAL[trait.phrase](reals(operand.values), float(trait.value or 0))
            starts += [min(each, last) for each in special.nonzero()[:1, dim].tolist()]
    return list(dict.fromkeys([*starts, 0, last]))


def undo_the_usual(search: Search) -> None:
    """Looks for a trait that most calls have, so that the few which pass are not condemned."""
    if search.found or search.remarks or trusts_its_caller(search.call):
        return
    _undo_high_rank(search, 2)
    for axis, _, name, where in _axes(search, lambda size: not search.found):

        def fails_at(size: int, axis: Axis = axis) -> bool | None:
            return search.fails(axis.resized(search.call, size))

        if tile := _tile(fails_at, axis.size):
            search.note(name, Phrase.UNALIGNED, tile, where)
        elif axis.size < TILE and fails_at(TILE + 1) is False:
            bound = boundary(lambda size: fails_at(size) is False, axis.size, TILE + 1)
            search.note(name, Phrase.SIZE_BELOW, bound + 1, where)
    call = search.call
    if not search.found and rank_of(call) == 1 and search.fails(with_rank(call, 2)) is False:
        search.note(next(iter(dense_operands(call).values())), Phrase.ONE_DIM)
    if not search.found and call.op.overload:
        others = [each for each in family_of(call.op) if each.name == call.op.name]
        if any(search.fails(each) is False for each in in_other_overloads(call, others)):
            search.note(THE_OVERLOAD, Phrase.EQUAL, shown(call.op.overload))
