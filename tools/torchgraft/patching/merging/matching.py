"""Finds each item of one version in another."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from torchgraft.patching.merging.imports import names_of
from torchgraft.patching.merging.items import Item, ItemKind
from torchgraft.source.syntax import DefinitionNode, Function, Import

_ALIKE, RENAMED_ALIKE = 0.55, 0.85
_MOST_PAIRS = 2500


def words_of(text: bytes) -> Counter[bytes]:
    return Counter(re.findall(rb"\w+|[^\w\s]", text.replace(b"'", b'"')))


def word_similarity(one: Counter[bytes], other: Counter[bytes]) -> float:
    """Returns the share of words that the two have in common."""
    return 2 * (one & other).total() / max(one.total() + other.total(), 1)


def _text_similarity(one: bytes, other: bytes) -> float:
    return word_similarity(words_of(one), words_of(other))


def _by_name(items: Sequence[Item]) -> dict[str, Item]:
    counts = Counter(item.name for item in items)
    return {item.name: item for item in items if item.name and counts[item.name] == 1}


def _may_be_one(old: Item, new: Item) -> bool:
    if not (old.node and new.node):
        return False
    if type(old.node) is not type(new.node) and old.kind != ItemKind.DECORATOR:
        return False
    if isinstance(old.node, Import) and names_of(old) == names_of(new):
        return True  # its module has moved
    have_other_names = old.name and new.name and old.name != new.name
    return isinstance(old.node, DefinitionNode) or not have_other_names


def _changed_pairs(old: Sequence[Item], new: Sequence[Item]) -> list[tuple[Item, Item]]:
    """Pairs the items of a changed stretch: the most alike first, in order, and never in a tie."""
    if len(old) * len(new) > _MOST_PAIRS:
        return []
    scores = {
        (i, j): _text_similarity(a.text, b.text)
        for i, a in enumerate(old)
        for j, b in enumerate(new)
        if _may_be_one(a, b)
    }
    chosen: list[tuple[int, int]] = []
    for (i, j), score in sorted(scores.items(), key=lambda pair: -pair[1]):
        is_renamed = isinstance(old[i].node, DefinitionNode) and old[i].name != new[j].name
        needed = RENAMED_ALIKE if is_renamed else _ALIKE
        in_order = all((i - a) * (j - b) > 0 for a, b in chosen)
        tied = len(old) != len(new) and any(
            s == score and (a == i) != (b == j) for (a, b), s in scores.items()
        )
        if score >= needed and in_order and not tied:
            chosen.append((i, j))
    return [(old[i], new[j]) for i, j in chosen]


def without_moves(
    pairs: dict[Item, Item], old: Sequence[Item], new: Sequence[Item]
) -> dict[Item, Item]:
    """Unpairs the imports and decorators that changed their place: they count as removed and added."""
    left = [item for item in old if item in pairs]
    origin = {partner: item for item, partner in pairs.items()}
    right = [origin[item] for item in new if item in origin]
    blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    staying = {item for block in blocks for item in left[block.a : block.a + block.size]}
    return {item: pairs[item] for item in left if item in staying or not _is_unordered(item)}


def _is_unordered(item: Item) -> bool:
    return item.kind == ItemKind.DECORATOR or isinstance(item.node, Import)


def _is_outer_function(item: Item) -> bool:
    return item.is_outer_definition and isinstance(item.node, Function)


def match_items(
    old: Sequence[Item], new: Sequence[Item], *, renames: bool = True
) -> dict[Item, Item]:
    """Pairs the items of two versions: by name where they have one, then by their order.

    Without `renames`, a method or an outer function is known by its name alone.
    """
    named = _by_name(new)
    pairs = {item: named[name] for name, item in _by_name(old).items() if name in named}
    taken = {partner: item for item, partner in pairs.items()}
    # Named pairs stay in the sequences, where they anchor their neighbours.
    left = [item if item in pairs else item.meaning for item in old]
    right = [taken.get(item) or item.meaning for item in new]
    for tag, a, b, c, d in SequenceMatcher(None, left, right, autojunk=False).get_opcodes():
        if tag == "equal":
            pairs.update(zip(old[a:b], new[c:d], strict=True))
        elif tag == "replace":
            loose = [item for item in old[a:b] if item not in pairs]
            loose = [item for item in loose if renames or not _is_outer_function(item)]
            pairs.update(_changed_pairs(loose, [item for item in new[c:d] if item not in taken]))
    # The order of decorators and imports says little.
    spare = {item.meaning: item for item in set(new).difference(pairs.values()) if item.node}
    for item in old:
        if item not in pairs and _is_unordered(item) and item.meaning in spare:
            pairs[item] = spare.pop(item.meaning)
    return pairs
