"""Merges one list of items, such as the statements of a block, from its three versions."""

from collections.abc import Sequence
from typing import Protocol

from torchgraft.patching.merging.items import Item, ItemKind, decorator_kind, reindented
from torchgraft.patching.merging.lines import (
    has_markers,
    merge_lines,
    release_conflict,
    trivial_merge,
)
from torchgraft.patching.merging.matching import match_items, without_moves
from torchgraft.source.syntax import DefinitionNode


class ItemMerger(Protocol):
    """Says what becomes of one item."""

    def item(self, base: Item, edited: Item, target: Item) -> bytes: ...

    def removed_by_edit(self, base: Item, target: Item) -> bytes: ...

    def removed_upstream(self, base: Item, edited: Item, replacements: Sequence[Item]) -> bytes: ...

    def added_by_both(self, edited: Item, target: Item) -> bytes: ...


def _text(items: Sequence[Item]) -> bytes:
    return b"".join(item.gap + item.text for item in items)


def _are_rivals(one: Item, other: Item) -> bool:
    """Tells whether two added items are each side's own version of one thing."""
    if not (one.node and other.node) or other.is_import:
        return False
    if one.kind == ItemKind.DECORATOR:
        return decorator_kind(one.node) == decorator_kind(other.node)
    return bool(one.name) and one.name == other.name


class ItemLists:
    """Merges the three versions of one list of items. The result follows the target's order."""

    def __init__(
        self,
        structure: ItemMerger,
        base: Sequence[Item],
        edited: Sequence[Item],
        target: Sequence[Item],
    ) -> None:
        self.structure, self.base, self.edited, self.target = structure, base, edited, target
        self.mine = without_moves(match_items(base, edited), base, edited)
        self.new = match_items(base, target, renames=False)
        self.origin = {
            partner: item for pairs in (self.mine, self.new) for item, partner in pairs.items()
        }
        self.position = {item: index for index, item in enumerate(target)}
        self.indent = next((item.indent for item in target if item.node), None)
        self.inserted: dict[int, list[tuple[Item, bytes]]] = {}
        self.contested: dict[Item, bytes] = {}  # both sides added it, or upstream moved it

    def _place(self, item: Item | None) -> int | None:
        """Returns where the target has an item of the edited version."""
        partner = self.new.get(self.origin[item]) if item in self.origin else None
        return self.position[partner] if partner else None

    def _bounds(self, index: int) -> tuple[int, int]:
        """Returns the target's items between the nearest neighbours that it still has."""
        before = (self._place(item) for item in reversed(self.edited[:index]))
        after = (self._place(item) for item in self.edited[index + 1 :])
        low = next((place + 1 for place in before if place is not None), 0)
        high = next((place for place in after if place is not None), len(self.target))
        return low, max(low, high)

    def _fresh(self, low: int, high: int) -> list[Item]:
        return [item for item in self.target[low:high] if item not in self.origin]

    def _neighbours_lost(self, index: int) -> list[Item]:
        """Returns items of the base around an addition that the edit or upstream took away."""
        known = [i for i, item in enumerate(self.edited) if self._place(item) is not None]
        above = [self.origin[self.edited[i]] for i in known if i < index][-1:]
        below = [self.origin[self.edited[i]] for i in known if i > index][:1]
        start = self.base.index(above[0]) + 1 if above else 0
        end = self.base.index(below[0]) if below else None
        return [item for item in self.base[start:end] if item.node]

    def _is_order_free(self, item: Item) -> bool:
        return (
            item.kind != ItemKind.STATEMENT
            or item.is_import
            or isinstance(item.node, DefinitionNode)
        )

    def _addition(self, index: int, item: Item) -> tuple[int, bytes]:
        low, high = self._bounds(index)
        fresh = self._fresh(low, high)
        everywhere = self._fresh(0, len(self.target)) if self._is_order_free(item) else fresh
        if any(other.meaning == item.meaning for other in everywhere):
            return low, b""
        text = item.text
        if item.node and self.indent is not None:
            text = reindented(text, item.indent, self.indent)
        text = item.gap + text
        added = self._fresh(0, len(self.target))
        if rival := next((other for other in added if _are_rivals(item, other)), None):
            self.contested[rival] = self.structure.added_by_both(item, rival)
            return low, b""
        if item.node and (same := [other for other in added if other.meaning == item.meaning]):
            # Upstream has this statement at another place. Only a person knows if one is enough.
            self.contested[same[0]] = release_conflict(b"", b"", same[0].text)
            return low, release_conflict(b"", text, b"")
        rewritten = [each for each in self._neighbours_lost(index) if each not in self.new]
        code = [other for other in fresh if other.node]
        # Both sides put something else in the place of one item, or the order would be a guess.
        replaced = [each for each in rewritten if each not in self.mine and not each.is_import]
        unsure = not self._is_order_free(item) and (rewritten or code) and item.indent
        if item.node and not item.is_import and ((replaced and code) or unsure):
            return low, release_conflict(
                b"".join(e.text for e in rewritten), text, b"".join(o.text for o in code)
            )
        # What stood right above the next item, such as its comment, stays there.
        following = self.edited[index + 1] if index + 1 < len(self.edited) else None
        is_heading = not item.node and following and not following.blank_above
        leads_a_kept_item = is_heading and self._place(following) is not None
        if isinstance(item.node, DefinitionNode) or leads_a_kept_item:
            return high, text
        return low, text

    def _without_partner(self, base: Item, edited: Item, instead: Sequence[Item]) -> bytes:
        """Merges an item that upstream has removed, or has moved past its neighbours."""
        is_edited_code = base.node and base.text != edited.text and not base.is_import
        added = self._fresh(0, len(self.target)) if is_edited_code else []
        same = [other for other in added if other.meaning == base.meaning]
        if not same:
            return self.structure.removed_upstream(base, edited, instead)
        if len(same) > 1 or same[0] in self.contested:
            return release_conflict(base.text, edited.text, b"")
        self.contested[same[0]] = self.structure.item(base, edited, same[0])
        return b""

    def _collect_insertions(self) -> None:
        last = 0
        for index, item in enumerate(self.edited):
            origin = self.origin.get(item)
            if origin in self.new:
                last = 0
                continue
            if origin:
                place, high = self._bounds(index)
                text = self._without_partner(origin, item, self._fresh(place, high))
            else:
                place, text = self._addition(index, item)
            last = max(last, place) if text else last  # additions keep their order
            self.inserted.setdefault(last, []).append((item, text))

    def _reordered(self) -> bool:
        order = [
            self.base.index(self.origin[item])
            for item in self.edited
            if item in self.origin and item.node
        ]
        return order != sorted(order)

    def _is_in_all(self, item: Item) -> bool:
        origin = self.origin.get(item, item)
        return origin in self.mine and origin in self.new

    def _stretches(self, side: Sequence[Item]) -> dict[Item | None, list[Item]]:
        """Returns the code that follows each item which all three versions have, by the base's item."""
        stretches: dict[Item | None, list[Item]] = {None: []}
        current = stretches[None]
        for item in side:
            if self._is_in_all(item):
                current = stretches[self.origin.get(item, item)] = []
            elif not item.is_outer_definition:
                current.append(item)
        return stretches

    def _with_whole_conflicts(self, pieces: Sequence[tuple[Item, bytes]]) -> bytes:
        """Joins the pieces. A conflict takes in all that either side has there, so none is left below it."""
        texts = dict(pieces)
        old, mine, new = map(self._stretches, (self.base, self.edited, self.target))
        for anchor in old:
            items = [*mine[anchor], *new[anchor]]
            loose = (item for item in items if item not in self.contested)
            if clashing := next((i for i in loose if has_markers(texts.get(i, b""))), None):
                texts |= dict.fromkeys(items, b"")
                texts[clashing] = release_conflict(
                    *(_text(side[anchor]) for side in (old, mine, new))
                )
        return b"".join(texts[item] for item, _ in pieces)

    def _in_target(self, item: Item) -> bytes:
        origin = self.origin.get(item)
        if not origin:
            text = self.contested.get(item, item.text)
        elif origin in self.mine:
            text = self.structure.item(origin, self.mine[origin], item)
        else:
            text = self.structure.removed_by_edit(origin, item)
        gap = self.mine[origin].gap if origin in self.mine and origin.gap == item.gap else item.gap
        return gap + text if text else b""

    def merged(self) -> bytes:
        old, mine, new = map(_text, (self.base, self.edited, self.target))
        if (plain := trivial_merge(old, mine, new)) is not None:
            return plain
        if self._reordered():
            return merge_lines(old, mine, new)[0]
        self._collect_insertions()
        pieces: list[tuple[Item, bytes]] = []
        for index, item in enumerate(self.target):
            pieces += [*self.inserted.get(index, ()), (item, self._in_target(item))]
        return self._with_whole_conflicts([*pieces, *self.inserted.get(len(self.target), ())])
