"""Checks a merge by indentation alone, so it holds for any language and any kind of block.

A merge by lines cannot tell near-identical blocks apart: the entries of a table, the tests of a
C++ file, or the `with` blocks of one test. Python's functions are followed by name elsewhere.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import pairwise

from torchgraft.patching.diffs.writer import Edit, edits_of
from torchgraft.source.landmarks import indent_of

_NEAREST = 64  # blocks that are compared with one
_WORD = re.compile(rb"\w+|[^\w\s,]")
_NO_OPENER = re.compile(rb"\s*(?:$|[)\]}#]|//)")
_DEFINITION = re.compile(rb"\s*(?:(?:async )?def|class) ")
# A call at the margin, as of `instantiate_tests(TestA)` or `TEST(Ops, Sum) {`, or a key of a dict.
_CLAIM = re.compile(rb"""[\w.:]+\(.*\w.*\)(?= *[{;]?\s*$)| +(?:"[^"]+"|'[^']+'|[\w.]+\.\w+)(?=:)""")


class _Blocks:
    """A file's blocks, found by indentation. A block is known by the row that opens it."""

    def __init__(self, content: bytes) -> None:
        self.lines = content.split(b"\n")
        self.pairs = cache(self._pairs)

    @cached_property
    def _nesting(self) -> tuple[list[int | None], dict[int, int]]:
        """The block around each row, and the row at which each block ends."""
        outer: list[int | None] = []
        around: list[tuple[int, int]] = []
        ends = {}
        for row, line in enumerate(self.lines):
            if _NO_OPENER.match(line):
                outer.append(around[-1][1] if around else None)
                continue
            indent = indent_of(line)
            while around and around[-1][0] >= indent:
                ends[around.pop()[1]] = row
            outer.append(around[-1][1] if around else None)
            # A brace on a line of its own belongs to the line above it.
            is_brace = line.rstrip() == b"{" and row
            around.append((indent, row - 1 if is_brace else row))
        return outer, ends | {row: len(self.lines) for _, row in around}

    @cached_property
    def _rows(self) -> dict[bytes, list[int]]:
        found: dict[bytes, list[int]] = {}
        for row, line in enumerate(self.lines):
            found.setdefault(line.strip(), []).append(row)
        return found

    def around(self, row: int) -> list[int]:
        """Returns the blocks around a row, from the inside out."""
        blocks, outer = [], self._nesting[0][row]
        while outer is not None and outer not in blocks:
            blocks.append(outer)
            outer = self._nesting[0][outer]
        return blocks

    def anchor(self, edit: Edit) -> int | None:
        """Returns the first line that an edit removes, or the neighbour of those that it adds."""
        first = next((line for line in edit.added if line.strip()), b"")
        rows = range(edit.row, edit.row + len(edit.removed)) or range(edit.row - 1, -1, -1)
        row = next((row for row in rows if not _NO_OPENER.match(self.lines[row])), None)
        if row is None or edit.removed:
            return row
        beside = (
            n for n in (row, *self.around(row)) if indent_of(self.lines[n]) <= indent_of(first)
        )
        return next(beside, None)

    def blocks_of(self, edit: Edit, anchor: int) -> list[int]:
        """Returns the blocks that hold the edit, up to the Python definition that it is in."""
        is_first = not edit.removed and indent_of(edit.added[0]) > indent_of(self.lines[anchor])
        blocks = [anchor] * is_first + self.around(anchor)
        outermost = max((n for n, b in enumerate(blocks) if self._is_definition(b)), default=None)
        return [block for block in blocks[:outermost] if not self._is_definition(block)]

    def _is_definition(self, block: int) -> bool:
        return bool(_DEFINITION.match(self.lines[block]))

    def siblings_with(self, line: bytes, block: int) -> set[int]:
        """Returns the other blocks beside this one that have such a line in them."""
        rows, outer = self._rows.get(line.strip(), []), self._nesting[0]
        middle = bisect_left(rows, block)
        near = rows[max(0, middle - _NEAREST // 2) : middle + _NEAREST // 2]
        found = {each for row in near for each in (row, *self.around(row))}
        return {each for each in found - {block} if outer[each] == outer[block]}

    def _pairs(self, block: int) -> Counter[tuple[bytes, bytes]]:
        """Counts a block's words two by two, so that their order matters."""
        lines = self.lines[block : self._nesting[1].get(block, block + 1)]
        code = b"\n".join(line for line in lines if not _NO_OPENER.match(line))
        return Counter(pairwise(_WORD.findall(code.replace(b"'", b'"'))))

    def is_named_alone(self, block: int) -> bool:
        """Tells whether no block beside this one opens with the same line."""
        outer = self._nesting[0]
        same = self._rows[self.lines[block].strip()]
        return sum(outer[row] == outer[block] for row in same) == 1

    def label(self, block: int) -> str:
        two = b" ".join(line.strip() for line in self.lines[block : block + 2])
        text = self.lines[block].strip() if self.is_named_alone(block) else two
        return f"`{text.decode(errors='replace')[:70]}`"

    def claim(self, row: int) -> tuple[bytes, ...]:
        found = _CLAIM.match(self.lines[row])
        around = (self.lines[block].strip() for block in self.around(row))
        return (found[0].strip(), *around) if found else ()

    def most_beside(self, claim: tuple[bytes, ...]) -> int:
        """Returns the highest number of times that one block makes this claim."""
        rows = (
            row for text, rows in self._rows.items() if text.startswith(claim[0]) for row in rows
        )
        blocks = Counter(self._nesting[0][row] for row in rows if self.claim(row) == claim)
        return max(blocks.values(), default=0)


def _distance(one: Counter[tuple[bytes, bytes]], other: Counter[tuple[bytes, bytes]]) -> int:
    return (one - other).total() + (other - one).total()


def _is_same_block(base: _Blocks, meant: int, target: _Blocks, hit: int, line: bytes) -> bool:
    """Tells whether `hit` is more like `meant` than like its twins, and no other block is nearer."""
    has_name = base.lines[meant].strip() == target.lines[hit].strip()
    if has_name and base.is_named_alone(meant) and target.is_named_alone(hit):
        return True
    old, new = base.pairs(meant), target.pairs(hit)
    if not (own := _distance(old, new)):
        return True
    twins = (base.pairs(each) for each in base.siblings_with(line, meant))
    rivals = (target.pairs(each) for each in target.siblings_with(line, hit))
    return all(twin == old or _distance(twin, new) > own for twin in twins) and all(
        _distance(rival, old) >= own for rival in rivals
    )


def _key(edit: Edit) -> tuple[bytes, ...]:
    return (b"".join(b"".join(edit.removed).split()), b"".join(b"".join(edit.added).split()))


def _wrong_blocks(base: _Blocks, meant: Edit, target: _Blocks, made: Edit) -> Iterator[str]:
    old, new = base.anchor(meant), target.anchor(made)
    if old is None or new is None:
        return
    blocks = zip(base.blocks_of(meant, old), target.blocks_of(made, new), strict=False)
    for block, hit in blocks:
        if not _is_same_block(base, block, target, hit, base.lines[old]):
            yield f"a change lands in {target.label(hit)}, and was made for {base.label(block)}"


def _stray(base: _Blocks, meant: list[Edit], target: _Blocks, made: list[Edit]) -> str:
    sources: dict[tuple[bytes, ...], list[Edit]] = {}
    for edit in meant:
        sources.setdefault(_key(edit), []).append(edit)
    passed: Counter[tuple[bytes, ...]] = Counter()
    for edit in (each for each in made if any(_key(each))):
        # Where the patch makes one change in many places, they are mostly still in order.
        alike, turn = sources.get(_key(edit), []), passed[_key(edit)]
        passed[_key(edit)] += 1
        near = [*alike[turn : turn + _NEAREST], *alike[max(0, turn - _NEAREST) : turn]]
        problems = (next(_wrong_blocks(base, each, target, edit), "") for each in near)
        if (first := next(problems, "")) and all(problems):
            return first
    return ""


def _doubled(base: _Blocks, edited: bytes, target: _Blocks, merged: bytes, made: list[Edit]) -> str:
    added = {found[0] for edit in made for line in edit.added if (found := _CLAIM.match(line))}
    if not added:
        return ""
    fresh = {line for line in set(target.lines) - set(base.lines) if line.startswith((*added,))}
    mine, result = _Blocks(edited), _Blocks(merged)
    for claim in {target.claim(row) for row, line in enumerate(target.lines) if line in fresh}:
        if claim and result.most_beside(claim) > max(e.most_beside(claim) for e in (mine, target)):
            return f"both sides add `{claim[0].decode(errors='replace')}`"
    return ""


# A merge by lines is asked about twice: when it is screened, and when it is checked.
@lru_cache(maxsize=1)
def nesting_problem(base: bytes, edited: bytes, target: bytes, merged: bytes) -> str:
    """Names a change that the merge has made in a twin of its block, or has made twice."""
    meant, made = edits_of([(base, edited), (target, merged)])
    old, new = _Blocks(base), _Blocks(target)
    return _stray(old, meant, new, made) or _doubled(old, edited, new, merged, made)
