"""Follows a test out of its file, and back into it."""

import builtins
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from torchgraft.adapt.helpers.index import Definition, HelperIndex, Importer
from torchgraft.adapt.helpers.summary import ClassSummary, Piece, Summary
from torchgraft.backends.capabilities import Capability
from torchgraft.source.fixtures import ANY_FIXTURE
from torchgraft.source.outline import Outline
from torchgraft.source.syntax import dotted
from torchgraft.source.units import Class, Test, Unit


@dataclass
class Outside:
    """What a test reaches in other files."""

    pieces: list[Piece] = field(default_factory=list)
    # Units of its own file that only those pieces lead to, such as a method that a base calls.
    units: list[Unit] = field(default_factory=list)

    @property
    def obstacle(self) -> str:
        piece = next((each for each in self.pieces if each.traits.obstacle), None)
        return f"{piece.name} in {piece.path}: {piece.traits.obstacle}" if piece else ""

    @property
    def patched_files(self) -> set[str]:
        return {each.path for each in self.pieces if each.traits.is_patched}

    @property
    def needs(self) -> set[Capability]:
        return {need for each in self.pieces for need in each.traits.needs}

    @property
    def chooses_device(self) -> bool:
        return any(each.traits.chooses_device for each in self.pieces)

    @property
    def uses_device(self) -> bool:
        return any(each.traits.uses_device for each in self.pieces)


class OutsideReach:
    """Follows the tests of one file into other files. With no index, nothing is known of those."""

    def __init__(
        self,
        outline: Outline,
        index: HelperIndex | None,
        replaced: Callable[[Unit], Collection[str]],
    ) -> None:
        """`replaced` gives the names that rules have answered for, and that are not followed."""
        self._outline, self._index, self._replaced = outline, index, replaced
        self._lineages: dict[Class, list[ClassSummary]] = {}
        self._named: dict[Unit | Piece, list[Piece]] = {}

    def find(self, name: str) -> Definition | None:
        """Returns the definition of an imported name, if its file can be read."""
        return self._index.imported(self._outline.file, name) if self._index and name else None

    def is_gate_of_the_package(self, name: str) -> bool:
        """Tells whether the name asks for CUDA in the project's own package, which gets no patch."""
        return bool(self._index and self._index.asks_for_cuda(self._outline.file, name))

    def bases(self, owner: Class | None) -> list[ClassSummary]:
        """Returns a class's ancestors in other files."""
        if not (owner and self._index):
            return []
        if owner not in self._lineages:
            direct = (self.find(dotted(base)) for c in owner.lineage for base in c.node.bases)
            classes = (each for each in direct if isinstance(each, ClassSummary))
            every = [each for first in classes for each in self._index.lineage(first)]
            self._lineages[owner] = list(dict.fromkeys(every))
        return self._lineages[owner]

    def has_choosing_base(self, owner: Class | None) -> bool:
        paths = {each.path for each in self.bases(owner)}
        return any(self._index and self._index.summary(path).chooses_device for path in paths)

    def _pieces_of(self, found: Definition | None, attributes: Collection[str]) -> Iterator[Piece]:
        assert self._index
        if isinstance(found, Summary):
            for name in sorted(attributes):
                inner = self._index.defined(found, name)
                yield from () if isinstance(inner, Summary) else self._pieces_of(inner, attributes)
        elif isinstance(found, ClassSummary):
            lineage = self._index.lineage(found)
            is_test_class = any(each.has_tests or "setUp" in each.members for each in lineage)
            for each in lineage:
                for name, pieces in each.members.items():
                    yield from pieces if name in attributes or not is_test_class else ()
        elif found:
            yield from found

    def _definitions(self, user: Unit | Piece) -> Iterator[Definition | None]:
        assert self._index
        if isinstance(user, Piece):
            summary = self._index.summary(user.path)
            names = (name for name in sorted(user.names) if not hasattr(builtins, name))
            yield from (self._index.defined(summary, name) for name in names)
            return
        outline = self._outline
        for name in sorted(user.names.difference(self._replaced(user))):
            is_own = name in outline.class_named or name in outline.globals
            if name in outline.file.imports or not (is_own or hasattr(builtins, name)):
                yield self.find(name)

    def _registrations(self, found: Definition | None) -> list[Piece]:
        """Returns the process groups that the definition's file registers."""
        assert self._index
        first = found[0] if isinstance(found, list) and found else found
        if not isinstance(first, Piece | ClassSummary | Summary):
            return []
        return self._index.summary(first.path).registrations

    def _named_by(self, user: Unit | Piece) -> list[Piece]:
        if user not in self._named:
            self._named[user] = [
                piece
                for found in self._definitions(user)
                for piece in (*self._pieces_of(found, user.attributes), *self._registrations(found))
            ]
        return self._named[user]

    def _inherited(self, name: str, owner: Class | None) -> Iterator[Piece]:
        """Yields the definitions that `self.name` leads to, as far as they call `super()`."""
        own = owner.lookup(name) if owner else []
        if own and not any(name in unit.own_attributes for unit in own):
            return
        for each in self.bases(owner):
            pieces = each.members.get(name, [])
            yield from pieces
            if pieces and not any(name in piece.own_attributes for piece in pieces):
                return

    def _members(self, user: Unit | Piece, owner: Class | None) -> Iterator[Unit | Piece]:
        if not owner:
            return
        if isinstance(user, Unit):
            is_method = user.owner is None or user.owner in owner.lineage
        else:
            is_method = user.owner is None or user.owner in (c.name for c in self.bases(owner))
        for name in sorted(user.own_attributes) if is_method else ():
            yield from self._inherited(name, owner)
            if isinstance(user, Piece):
                yield from self._outline.reach(owner.lookup(name), owner)

    @cached_property
    def _fixtures(self) -> dict[str, list[Piece]]:
        """The fixtures of each `conftest.py` above the file, and those that either of them imports."""
        assert self._index
        file, index = self._outline.file, self._index
        conftests = index.conftests(file.path)
        pieces = [piece for each in conftests for piece in each.fixtures]
        importers: list[Importer] = [file, *conftests]
        for each in importers:
            for module in filter(None, (index.module(each.path, m) for m in each.star_imports)):
                pieces += module.fixtures
            names = (name for name, full in each.imports.items() if not full.startswith("torch."))
            for found in (index.imported(each, name) for name in names):
                pieces += found if isinstance(found, list) else ()
        by_name: dict[str, list[Piece]] = {}
        for piece in (each for each in pieces if each.fixture):
            by_name.setdefault(piece.fixture, []).append(piece)
        return by_name

    def _requested(self, user: Unit | Piece, owner: Class | None) -> Iterator[Unit | Piece]:
        for name in sorted(self._fixtures if ANY_FIXTURE in user.requests else user.requests):
            own = self._outline.fixtures_named(name, owner)
            if isinstance(user, Piece):
                yield from self._outline.reach(own, owner)
            if not own or any(name in unit.requests for unit in own):
                yield from self._fixtures.get(name, ())
                members = (each.members.get(name, ()) for each in self.bases(owner))
                yield from (piece for pieces in members for piece in pieces if piece.fixture)

    @cached_property
    def _autouse(self) -> list[Piece]:
        return [each for pieces in self._fixtures.values() for each in pieces if each.is_autouse]

    def of(self, test: Test) -> Outside:
        if not self._index:
            return Outside()
        implicit = [piece for base in self.bases(test.owner) for piece in base.implicit]
        found: dict[Unit | Piece, None] = dict.fromkeys([*test.reach, *implicit, *self._autouse])
        queue = list(found)
        for user in queue:
            inner = (*self._members(user, test.owner), *self._requested(user, test.owner))
            for each in (*self._named_by(user), *inner):
                if each not in found:
                    found[each] = None
                    queue.append(each)
        further = queue[len(test.reach) :]
        return Outside(
            [each for each in further if isinstance(each, Piece)],
            [each for each in further if isinstance(each, Unit)],
        )
