"""Joins what two people made of one file. Each line that either wrote stays, or it is a conflict."""

import re
from collections import Counter
from difflib import SequenceMatcher

from torchgraft.patching.diffs.model import split_lines
from torchgraft.patching.merging import lines
from torchgraft.patching.merging.merge import Merged, MergeMethod, merge_file

_FIRST_CONFLICT = re.compile(rb"(?ms)^<{7} [^\n]*\n(.*?)^\|{7} .*?^={7}\r?\n(.*?)^>{7} ")
_LONGEST_QUOTE = 80


def line_counts(content: bytes) -> Counter[bytes]:
    return Counter(filter(None, map(bytes.strip, content.splitlines())))


def line_distance(one: bytes, other: bytes) -> int:
    """Returns how many lines only one of them has."""
    first, second = line_counts(one), line_counts(other)
    return (first - second).total() + (second - first).total()


def _extends(base: bytes, smaller: bytes, larger: bytes) -> bool:
    """Tells whether `larger` makes the change that `smaller` makes, with more new lines."""
    rest = iter(larger.splitlines())
    is_within = all(line in rest for line in smaller.splitlines())
    old = line_counts(base)
    return (
        is_within
        and bool(line_counts(smaller) - old)
        and old - line_counts(smaller) == old - line_counts(larger)
    )


def _block(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    if _extends(base, ours, theirs):
        return theirs
    return ours if _extends(base, theirs, ours) else lines.team_conflict(base, ours, theirs)


def side_by_side(ours: bytes, theirs: bytes) -> bytes:
    """Marks every difference as a conflict, for when no ancestor says who changed what."""
    first, second = split_lines(ours), split_lines(theirs)
    parts = []
    opcodes = SequenceMatcher(None, first, second).get_opcodes()
    for kind, start, end, other_start, other_end in opcodes:
        one, other = b"".join(first[start:end]), b"".join(second[other_start:other_end])
        parts.append(one if kind == "equal" else lines.team_conflict(b"", one, other))
    return b"".join(parts)


def join_versions(
    path: str, base: bytes, ours: bytes, theirs: bytes, by_rules: bytes = b""
) -> bytes:
    """Merges two people's versions, with markers where they clash.

    A line of `theirs` that `by_rules` has too is the rules' work, and may give way.
    """
    if (plain := lines.trivial_merge(base, ours, theirs)) is not None:
        return plain
    if not base:
        return side_by_side(ours, theirs)
    by_lines, clean = lines.merge_lines(base, ours, theirs, _block)
    if lines.has_markers(b"\n".join((base, ours, theirs))) or not (
        clean or lines.has_markers(by_lines)
    ):
        return by_lines
    merged = merge_file(path, base, ours, theirs)
    if merged.conflicts:
        return merged.content if clean else by_lines
    old, kept = line_counts(base), line_counts(merged.content)
    our_loss, their_loss = (line_counts(side) - old - kept for side in (ours, theirs))
    met_a_rule = their_loss and not their_loss - line_counts(by_rules)
    return merged.content if met_a_rule or not (our_loss or their_loss) else by_lines


def over_rules(path: str, old_output: bytes, edited: bytes, new_output: bytes) -> Merged:
    """Moves an edit onto new output of the rules. Unlike an upgrade, it never drops a word of it."""
    merged = merge_file(path, old_output, edited, new_output)
    if merged.conflicts or merged.method == MergeMethod.LINES:
        return merged
    old, mine, new, result = (
        Counter(re.findall(rb"\w+", text))
        for text in (old_output, edited, new_output, merged.content)
    )
    by_lines, clean = lines.merge_lines(old_output, edited, new_output)
    if clean or (mine - old).keys() <= {*(result - new), *(new - old)}:
        return merged
    return Merged(by_lines, conflicts=[first_clash(by_lines)])


def first_clash(content: bytes) -> str:
    """Names the lines of the first conflict in a file with markers."""
    if not (found := _FIRST_CONFLICT.search(content)):
        return "it has conflict markers"

    def quoted(side: bytes, other: bytes) -> str:
        line = next(iter(line_counts(side) - line_counts(other) or line_counts(side)), b"")
        return f"`{line.decode(errors='replace')[:_LONGEST_QUOTE]}`" if line else "no line"

    number = content.count(b"\n", 0, found.start()) + 1
    return (
        f"{quoted(found[1], found[2])} clashes with {quoted(found[2], found[1])} at line {number}"
    )
