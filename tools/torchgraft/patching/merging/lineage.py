"""Says what became of a function in another version: kept, renamed, moved, split or gone.

Upstream's tests are full of twins, so being alike is not enough. A newcomer is a function's heir
only if nothing else explains it as well.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations

from torchgraft.patching.merging.items import Item
from torchgraft.patching.merging.matching import RENAMED_ALIKE, word_similarity, words_of

_SAME_NAME_ALIKE, _CLEAR_LEAD = 0.6, 0.04
# The parts of a function that is gone must hold this share of its lines.
_COVERED = 0.7
_FEWEST_TELLING = 3  # lines
_MOST_PAIRS = 20_000
_CODE = re.compile(rb"(?!#).*?\w")


@dataclass(frozen=True)
class Heir:
    """A function or class of the new version that comes from one of the old."""

    name: str
    item: Item
    path: str = ""  # only if it is in another file

    def __str__(self) -> str:
        return f"{self.name} in {self.path}" if self.path else self.name


@dataclass(frozen=True)
class Descent:
    """What became of one function."""

    heirs: list[Heir] = field(default_factory=list)  # several if it was split, none if it is gone
    is_clear: bool = True  # or else `heirs` are only the candidates


# Finds the newcomers in other files that have a function's name, or are mostly made of these lines.
Elsewhere = Callable[[str, Counter[bytes]], list[Heir]]


def text_without_name(item: Item) -> bytes:
    return re.sub(rb"\b(def|class) +%b\b" % item.node.name.encode(), rb"\1 _", item.text, count=1)


def code_lines(lines: Iterable[bytes]) -> Counter[bytes]:
    return Counter(line for line in map(bytes.strip, lines) if _CODE.match(line))


def _body_lines(item: Item) -> Counter[bytes]:
    return code_lines(item.lines(item.file.first_line(item.node.body[0]), item.last).splitlines())


def _bare(name: str) -> str:
    return name.rpartition(".")[2]


def _shared_name_length(heir: Heir, origin: str) -> int:
    """Scores how much of its name the heir owes to `origin`, as `test_sum_empty` does to `test_sum`."""
    return len(_bare(origin)) * (f"_{_bare(origin)}_" in f"_{_bare(heir.name)}_")


class Lineage:
    """Compares the functions of two versions. `of(name)` says what became of one."""

    def __init__(
        self, old: Mapping[str, Item], new: Mapping[str, Item], elsewhere: Elsewhere | None = None
    ) -> None:
        self._old, self._new = old, new
        self._elsewhere = elsewhere or (lambda name, lines: [])
        self._words = cache(lambda item: words_of(text_without_name(item)))
        self._lines = cache(_body_lines)
        self.of = cache(self._descent)

    @cached_property
    def _newcomers(self) -> list[Heir]:
        return [Heir(name, item) for name, item in self._new.items() if name not in self._old]

    @cached_property
    def _changed(self) -> list[str]:
        new = self._new
        return [n for n, item in self._old.items() if n not in new or new[n].text != item.text]

    @cached_property
    def _has_too_many_pairs(self) -> bool:
        """Whether there are too many pairs, so that only functions with related names are compared."""
        return len(self._changed) * len(self._newcomers) > _MOST_PAIRS

    @cached_property
    def _old_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self._old:
            found.setdefault(_bare(name), []).append(name)
        return found

    def _name_sources(self, heir: Heir) -> list[str]:
        """Returns the old functions that a new one is named after."""
        words = _bare(heir.name).split("_")
        runs = ("_".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2))
        return [name for run in runs for name in self._old_by_name.get(run, ())]

    @cached_property
    def _named_after(self) -> dict[str, list[Heir]]:
        found: dict[str, list[Heir]] = {}
        for heir in self._newcomers:
            for name in self._name_sources(heir):
                found.setdefault(name, []).append(heir)
        return found

    def _newcomers_for(self, name: str, lines: Counter[bytes]) -> list[Heir]:
        here = self._named_after.get(name, []) if self._has_too_many_pairs else self._newcomers
        return [*here, *self._elsewhere(name, lines)]

    def _other_sources(self, heir: Heir, name: str) -> list[str]:
        others = (*self._name_sources(heir), *(() if self._has_too_many_pairs else self._changed))
        return [other for other in dict.fromkeys(others) if other != name]

    def _likeness(self, one: Item, other: Item) -> float:
        return word_similarity(self._words(one), self._words(other))

    def _lost_lines(self, name: str) -> Counter[bytes]:
        kept = self._lines(self._new[name]) if name in self._new else Counter()
        return self._lines(self._old[name]) - kept

    def _comes_from_another(self, heir: Heir, name: str) -> bool:
        """Tells whether the heir's text, or else its name, shows that it comes from another function."""
        own = self._likeness(self._old[name], heir.item)
        for other in self._other_sources(heir, name):
            lead = self._likeness(self._old[other], heir.item) - own
            if lead > 0 or (
                lead == 0 and _shared_name_length(heir, other) > _shared_name_length(heir, name)
            ):
                return True
        return False

    def _is_contested(self, heir: Heir, name: str) -> bool:
        """Tells whether another function has lost the same lines, and could as well have become it."""
        own, taken = self._likeness(self._old[name], heir.item), self._lines(heir.item)
        return any(
            self._lost_lines(other) & taken
            and self._likeness(self._old[other], heir.item) >= own
            and _shared_name_length(heir, other) >= _shared_name_length(heir, name)
            and not self._has_namesake(other, but=heir)
            for other in self._other_sources(heir, name)
        )

    def _namesakes(self, name: str, newcomers: Sequence[Heir]) -> list[Heir]:
        item = self._old[name]
        same = (each for each in newcomers if each.item.node.name == item.node.name)
        return [each for each in same if self._likeness(item, each.item) >= _SAME_NAME_ALIKE]

    def _has_namesake(self, name: str, but: Heir) -> bool:
        if name in self._new:
            return False
        found = self._namesakes(name, self._newcomers_for(name, Counter()))
        return any(each != but for each in found)

    def _is_whole(self, heir: Heir, item: Item) -> bool:
        """Tells whether the heir is all of the function, if with some other lines, and not just a part."""
        lines, own = self._lines(item), self._lines(heir.item)
        is_as_long = (lines - own).total() <= (own - lines).total()
        return is_as_long and self._likeness(item, heir.item) >= RENAMED_ALIKE

    def _is_part(self, heir: Heir, item: Item, lost: Counter[bytes]) -> bool:
        own = self._lines(heir.item)
        # In all the other files, some newcomer is always a little alike.
        is_far = heir.path and not _shared_name_length(heir, item.node.name)
        needed = max(own.total(), _FEWEST_TELLING) if is_far else own.total() / 2
        return bool(lost & own) and (own & self._lines(item)).total() >= needed

    def _nearest_twin(self, name: str) -> float:
        if self._has_too_many_pairs:
            return 0
        others = (item for other, item in self._old.items() if other != name)
        return max((self._likeness(self._old[name], item) for item in others), default=0)

    def _renamed(self, name: str, whole: Sequence[Heir]) -> Descent:
        item, twin = self._old[name], self._nearest_twin(name)
        best, *others = sorted(whole, key=lambda each: -self._likeness(item, each.item))
        first = self._likeness(item, best.item)
        second = self._likeness(item, others[0].item) if others else 0
        # One that is no more like it than its old twins were may be just one more of them.
        is_the_copy = first == 1 and second < 1 and second <= twin
        is_likest = not best.path and first - max(second, twin) > _CLEAR_LEAD
        is_named = not (others or best.path) and _shared_name_length(best, name)
        if (is_the_copy or is_likest or is_named) and not self._is_contested(best, name):
            return Descent([best])
        return Descent([best, *others], is_clear=False)

    def _moved(self, name: str, newcomers: Sequence[Heir]) -> Descent:
        """Finds the function under its own name in another class or file. The nearer place wins."""
        item, found = self._old[name], self._namesakes(name, newcomers)
        found = [
            each for each in found if each.name == name or not self._comes_from_another(each, name)
        ]
        for preferred in (lambda each: each.name == name, lambda each: not each.path):
            found = list(filter(preferred, found)) or found
        exact = [each for each in found if self._likeness(item, each.item) == 1]
        found = exact if len(exact) == 1 else found
        is_contested = any(each.name != name and self._is_contested(each, name) for each in found)
        return Descent(found, is_clear=len(found) < 2 and not is_contested)

    def _are_its_parts(self, name: str, parts: Sequence[Heir], lost: Counter[bytes]) -> bool:
        """Tells whether each part took a line that no other did, and could be no other function's."""
        takers = Counter(line for each in parts for line in self._lines(each.item) & lost)
        return all(
            any(takers[line] == 1 for line in self._lines(each.item))
            and not self._is_contested(each, name)
            for each in parts
        )

    def _with_parts(self, name: str, main: Heir | None, newcomers: Sequence[Heir]) -> Descent:
        item = self._old[name]
        lost = self._lines(item) - (self._lines(main.item) if main else Counter())
        takers = [each for each in newcomers if each != main and self._is_part(each, item, lost)]
        alike = (e for e in newcomers if not main and self._likeness(item, e.item) >= RENAMED_ALIKE)
        related = [
            e for e in dict.fromkeys((*takers, *alike)) if not self._comes_from_another(e, name)
        ]
        # A helper that has taken over all of the body is a part too.
        called = self._words(main.item) if main else ()
        whole = [
            e for e in related if self._is_whole(e, item) and _bare(e.name).encode() not in called
        ]
        parts = [each for each in related if each not in whole]
        taken = lost & sum((self._lines(each.item) for each in parts), Counter[bytes]())
        is_split = bool(parts) and taken.total() >= _COVERED * lost.total()
        is_clear = is_split and self._are_its_parts(name, parts, lost)
        if main and is_split:
            return Descent([main, *parts], is_clear)
        if main:  # which may be another function that has taken over the name
            own = self._likeness(item, main.item)
            copies = [e for e in whole if own < RENAMED_ALIKE and self._likeness(item, e.item) == 1]
            return Descent([main, *copies], is_clear=not copies)
        if is_split and len(parts) > 1:
            return Descent([*parts, *whole], is_clear and not whole)
        alike_parts = [e for e in parts if self._likeness(item, e.item) >= RENAMED_ALIKE]
        return self._renamed(name, [*whole, *alike_parts]) if whole or alike_parts else Descent()

    def _descent(self, name: str) -> Descent:
        item, lost = self._old[name], self._lost_lines(name)
        if name in self._new and not lost:
            return Descent([Heir(name, self._new[name])])
        newcomers = self._newcomers_for(name, self._lines(item))
        if name in self._new:
            return self._with_parts(name, Heir(name, self._new[name]), newcomers)
        moved = self._moved(name, newcomers)
        if not moved.is_clear:
            return moved
        return self._with_parts(name, next(iter(moved.heirs), None), newcomers)

    def successor(self, name: str) -> Heir | None:
        """Returns the function that it has clearly become, or its first part."""
        descent = self.of(name)
        return descent.heirs[0] if descent.heirs and descent.is_clear else None
