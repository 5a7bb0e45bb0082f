"""Gives the edit of a function to the parts that it was split into."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from torchgraft.patching.diffs.model import split_lines
from torchgraft.patching.merging.items import Item, reindented
from torchgraft.patching.merging.lineage import text_without_name
from torchgraft.source.syntax import is_test_function

# The old lines from the first number to the second become these.
_Step = tuple[int, int, list[bytes]]


def _row_in_part(step: _Step, rows: dict[int, int], old: list[bytes], body: int) -> int | None:
    """Returns the row of a part that gets the step. `rows` leads from the old lines to the part's."""
    first, end, _ = step
    if first < end:
        found = [rows.get(row) for row in range(first, end)]
        start = found[0]
        return start if start is not None and found == [*range(start, start + len(found))] else None
    if first < body:  # a decorator
        return next((rows[row] for row in range(first, body) if row in rows), None)
    anchor = first - 1 if old[first - 1].strip() or first == len(old) else first
    return rows[anchor] + first - anchor if anchor in rows else None


def edited_parts(base: Item, edited: Item, parts: Sequence[Item]) -> list[bytes] | None:
    """Gives each part the changes whose lines it has. Returns None if a change has no part to go to."""
    old, mine = (split_lines(each.text) for each in (base, edited))
    opcodes = SequenceMatcher(None, old, mine, autojunk=False).get_opcodes()
    steps = [(a, b, mine[c:d]) for tag, a, b, c, d in opcodes if tag != "equal"]
    signature = base.node.lineno - base.first
    body = base.file.first_line(base.node.body[0]) - base.first
    texts, placed = [], set()
    for part in parts:
        lines = split_lines(part.text)
        was, now = (
            split_lines(reindented(text_without_name(e), e.indent, base.indent))
            for e in (base, part)
        )
        blocks = SequenceMatcher(None, was, now, autojunk=False).get_matching_blocks()
        rows = {block.a + n: block.b + n for block in blocks for n in range(block.size)}
        for index, (first, end, new) in reversed(list(enumerate(steps))):
            # A helper that took over the body is no test, so the test's decorators are not for it.
            if first <= signature < end or (
                first < body and is_test_function(part.node) != is_test_function(base.node)
            ):
                continue
            if (row := _row_in_part(steps[index], rows, old, body)) is not None:
                text = reindented(b"".join(new), base.indent, part.indent)
                lines[row : row + end - first] = [text]
                placed.add(index)
        texts.append(b"".join(lines))
    return texts if len(placed) == len(steps) else None
