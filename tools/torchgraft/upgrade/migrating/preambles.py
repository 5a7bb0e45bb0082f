"""Finds the statements that many hand patches add to the opening of their files."""

import ast
import builtins
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from torchgraft.adapt.settings.file_settings import Preamble
from torchgraft.source.logical_lines import Line, first_statement, logical_lines, opening_lines
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.upgrade.migrating.imports import Code, Imported, imported_by

_FEWEST_FILES = 2
_CONTINUATIONS = (b"else", b"elif", b"except", b"finally")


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
    groups: list[list[Line]] = []
    for line in lines[first_statement(lines) :]:
        word = line.code.split(b":")[0].split(b" ")[0]
        if groups and (line.indent or word in _CONTINUATIONS):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [
        (group, _statement(b"".join([group[0].code, *(line.text for line in group[1:])])))
        for group in groups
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


class _Opening:
    """The opening of one hand-patched file."""

    def __init__(self, upstream: bytes, by_hand: bytes, local_modules: Collection[str]) -> None:
        self._local_modules, self._by_hand = local_modules, by_hand
        self._old = [statement for _, statement in _opening(upstream)]
        self._all = [statement for _, statement in _opening(by_hand)]
        self._old_keys = {each.key for each in self._old}
        self._old_imports = {name for each in self._old for name in each.imports}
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

    def added_for_effect(self) -> Iterator[_Statement]:
        """Yields the added statements, but for imports that only serve other lines of the patch."""
        code = (
            Code(logical_lines(self._by_hand)[len(opening_lines(self._by_hand)) :])
            if self.added
            else None
        )
        for each in self.added:
            new = [name for name in each.imports if name.name not in self._old_names]
            if not any(name.is_plain or (code and code.reads(name.name)) for name in new):
                yield each

    def _is_barrier(self, other: _Statement, moved: _Statement) -> bool:
        """Tells whether it may matter on which side of `other` a statement is.

        torch's test helpers, and the project's own, ask for the devices while they are imported.
        """
        if not other.imports or (other.binds & moved.binds) - {"torch"}:
            return not (other.imports and other.imports[0].statement.startswith("import "))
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

    def shared(self, texts: Mapping[str, str]) -> Shared:
        """Gives each shared statement the place that does what its own place did, if one does."""
        upstreams = (
            n for n, each in enumerate(self._all) if each.imports and self._is_upstreams(each)
        )
        end = max(upstreams, default=-1) + 1
        sharing = {each.key for each in self.added if each.key in texts}
        top: list[str] = []
        late: list[str] = []
        taken: list[_Statement] = []
        known: set[str] = set()
        for number, each in enumerate(self._all):
            if each.key not in sharing or each in taken:
                continue
            above = [other for other in self._all[:number] if other not in taken]
            between = self._all[end:number] if number >= end else self._all[number + 1 : end]
            between = [
                other for other in between if other not in taken and other.key not in sharing
            ]
            is_top = not (late or any(self._is_barrier(other, each) for other in above))
            if not is_top and any(self._is_barrier(other, each) for other in between):
                sharing.remove(each.key)
                continue
            needed = self._imports_for(number, known if is_top else known | self._old_names)
            if needed is None:
                sharing.remove(each.key)
                continue
            (top if is_top else late).extend(
                [*(name.statement for name in needed), texts[each.key]]
            )
            known |= {*each.binds, *(name.name for name in needed)}
            taken.append(each)
        assigned = (name for each in taken if not each.imports for name in each.binds)
        keys = frozenset(each.key for each in taken)
        return Shared(Preamble(tuple(top), tuple(late)), keys, frozenset(assigned))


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
    texts = {each.key: each.text for each in by_use if counts[each.key] >= _FEWEST_FILES}
    found = {path: opening.shared(texts) for path, opening in openings.items()}
    return {path: each for path, each in found.items() if each.keys - {f"import {package}"}}
