"""Finds the statements that many hand patches add to the opening of their files."""

import ast
import builtins
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from torchgraft.adapt.settings.file_settings import Preamble
from torchgraft.adapt.writing.preamble import imported_modules
from torchgraft.source.logical_lines import Line, first_statement, opening_lines, top_statements
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.upgrade.migrating.imports import Imported, imported_by, reads

FEWEST_FILES = 2


@dataclass(frozen=True)
class _Statement:
    key: str  # the same for every layout
    text: str
    binds: frozenset[str]
    reads: frozenset[str]
    imports: tuple[Imported, ...]


@lru_cache(maxsize=4096)
def _statement(code: bytes) -> _Statement:
    tree = parse(code)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    imports = imported_by(code)
    own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    own |= {
        n.asname or n.name.partition(".")[0] for n in ast.walk(tree) if isinstance(n, ast.alias)
    }
    binds = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    reads = {node.id for node in names} - binds - own - vars(builtins).keys()
    text = code.decode(errors="replace").replace("\r\n", "\n").strip()
    binds |= {each.name for each in imports}
    return _Statement(ast.unparse(tree), text, frozenset(binds), frozenset(reads), imports)


def _opening(content: bytes) -> list[tuple[list[Line], _Statement]]:
    """Returns the statements above the first function or class, each with its lines."""
    lines = opening_lines(content)
    return [
        (group, _statement(b"".join([group[0].code, *(line.text for line in group[1:])])))
        for group in top_statements(lines[first_statement(lines) :])
    ]


def without_preamble(content: bytes, keys: Collection[str]) -> bytes:
    """Returns a hand-patched file without the statements of its preamble. Raises UnreadableSource."""
    lines = opening_lines(content)
    pieces = [line.text for line in lines[: first_statement(lines)]]
    for group, statement in _opening(content):
        pieces += [group[0].lead] if statement.key in keys else (line.text for line in group)
    return b"".join(pieces) + content[sum(len(line.text) for line in lines) :]


@dataclass(frozen=True)
class Shared:
    """What one file has of the shared statements."""

    preamble: Preamble
    keys: frozenset[str]  # of the statements that its patch need no longer add
    assigned: frozenset[str]  # the variables that they set

    @property
    def below_imports(self) -> list[str]:
        after_one = (text for _, text in self.preamble.after_import_of)
        return [*after_one, *self.preamble.after_imports, *self.preamble.before_definitions]


class _Place(NamedTuple):
    """Where an adapter can put a statement."""

    number: int  # of the statements above it
    key: int  # the number of its field in `Preamble`
    module: str = ""


class _Opening:
    """The opening of one hand-patched file."""

    def __init__(self, upstream: bytes, by_hand: bytes, local_modules: Collection[str]) -> None:
        self._local_modules, self._by_hand = local_modules, by_hand
        self._old = [statement for _, statement in _opening(upstream)]
        self._all = [statement for _, statement in _opening(by_hand)]
        self._old_keys = {each.key for each in self._old}
        self._old_imports = {name for each in self._old for name in each.imports}
        self._places = self._possible_places()
        self._old_names = {name for each in self._old for name in each.binds}
        assigned = {name for each in self._old if not each.imports for name in each.binds}
        # What changes one of upstream's statements is no addition.
        self.added = [
            each
            for each in self._all
            if not (self._is_upstreams(each) or each.binds & assigned or "\ufffd" in each.text)
        ]

    def _is_upstreams(self, statement: _Statement) -> bool:
        return statement.key in self._old_keys or not self._old_imports.isdisjoint(
            statement.imports
        )

    def _possible_places(self) -> list[_Place]:
        """Returns the places, those first that are least likely to change in another release."""
        upstreams = [(n + 1, each) for n, each in enumerate(self._all) if self._is_upstreams(each)]
        ends = {module: n for n, each in upstreams for module in imported_modules(each.text)}
        old = {m: n + 1 for n, each in enumerate(self._old) for m in imported_modules(each.text)}
        # An import that the patch has moved up is not where the adapter would look for it.
        steady = [
            m for m, end in ends.items() if sum(n <= end for n, _ in upstreams) >= old.get(m, 0) > 0
        ]
        return [
            _Place(0, 0),
            _Place(max((n for n, each in upstreams if each.imports), default=0), 2),
            _Place(upstreams[-1][0] if upstreams else 0, 3),
            *(_Place(ends[module], 1, module) for module in reversed(steady)),
        ]

    def added_for_effect(self) -> Iterator[_Statement]:
        """Yields the added statements, but for imports that only serve other lines of the patch."""
        below = self._by_hand[sum(len(line.text) for line in opening_lines(self._by_hand)) :]
        for each in self.added:
            new = [name for name in each.imports if name.name not in self._old_names]
            if not any(name.is_plain or reads(below, name.name) for name in new):
                yield each

    def _is_barrier(self, other: _Statement, moved: _Statement) -> bool:
        """Tells whether it may matter on which side of `other` a statement is.

        torch's test helpers, and the project's own, ask for the devices while they are imported.
        """
        if not other.imports:
            return True
        if other.binds & moved.binds and other.imports[0].statement.startswith("from "):
            return True
        module = other.imports[0].module
        is_helper = module.startswith(("torch.testing", ".")) or (
            module.partition(".")[0] in self._local_modules and not other.imports[0].is_plain
        )
        return is_helper or not (self._is_upstreams(other) or other.imports[0].is_plain)

    def _imports_for(self, number: int, known: Collection[str]) -> list[Imported] | None:
        """Returns the imports that a statement needs. None if it reads what no plain import gives."""
        above = self._all[:number]
        needed = []
        for name in sorted(self._all[number].reads.difference(known)):
            source = next((each for each in reversed(above) if name in each.binds), None)
            if not (source and source.imports) or "torch.testing" in source.key:
                return None
            needed += [each for each in source.imports if each.name == name]
        return needed

    def _place(self, number: int, sharing: Collection[str], least: _Place) -> _Place | None:
        """Returns a place for a statement that does what its own does, and is not above `least`."""
        for place in (each for each in self._places if each[:2] >= least[:2]):
            first, last = sorted((place.number, number))
            passed = (each for each in self._all[first:last] if each.key not in sharing)
            if not any(self._is_barrier(each, self._all[number]) for each in passed):
                return place
        return None

    def shared(self, texts: Mapping[str, str]) -> Shared:
        """Gives each shared statement a place. One that can have none stays a hand edit."""
        sharing = {each.key for each in self.added if each.key in texts}
        placed: dict[str, _Statement] = {}
        fields: tuple[list[Any], ...] = ([], [], [], [])
        known: set[str] = set()
        last = self._places[0]
        for number, each in enumerate(self._all):
            if each.key not in sharing or (each.imports and each.key in placed):
                continue
            place = None if each.key in placed else self._place(number, sharing, last)
            above = self._all[: place.number] if place else []
            known.update(*(other.binds for other in above if other.key in self._old_keys))
            if not place or (needed := self._imports_for(number, known)) is None:
                return self.shared({key: texts[key] for key in sharing - {each.key}})
            for text in (*(name.statement for name in needed), texts[each.key]):
                fields[place.key].append((place.module, text) if place.module else text)
            known |= {*each.binds, *(name.name for name in needed)}
            placed[each.key], last = each, place
        assigned = (name for each in placed.values() if not each.imports for name in each.binds)
        return Shared(Preamble._make(map(tuple, fields)), frozenset(placed), frozenset(assigned))


def find_preambles(
    files: Mapping[str, tuple[bytes, bytes]], local_modules: Collection[str], package: str | None
) -> dict[str, Shared]:
    """Returns what each file has of the statements that several patches add.

    `files` has upstream's content and the hand-patched one. `package` is the backend's, which `run`
    imports, so that a file needs no preamble for that alone.
    """
    openings = {}
    for path, (upstream, by_hand) in files.items():
        with suppress(UnreadableSource, RecursionError):
            openings[path] = _Opening(upstream, by_hand, local_modules)
    added = [each for opening in openings.values() for each in {*opening.added_for_effect()}]
    counts, spellings = Counter(each.key for each in added), Counter(added)
    by_use = sorted(spellings, key=lambda each: (spellings[each], each.text))
    texts = {each.key: each.text for each in by_use if counts[each.key] >= FEWEST_FILES}
    found = {path: opening.shared(texts) for path, opening in openings.items()}
    return {path: each for path, each in found.items() if each.keys - {f"import {package}"}}
