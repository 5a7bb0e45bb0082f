"""Applies a diff to a text that it was not made for, with markers where it does not fit."""

from collections import defaultdict
from difflib import SequenceMatcher

from torchgraft.patching.diffs.model import (
    ADDED,
    REMOVED,
    FileDiff,
    Hunk,
    PatchError,
    UnclearPlace,
    split_lines,
)
from torchgraft.patching.hunks import apply_hunks
from torchgraft.patching.merging.lines import release_conflict
from torchgraft.patching.merging.merge import merge_file


def apply_without_fuzz(content: bytes, hunks: list[Hunk], made_for: str) -> bytes:
    patched = apply_hunks(content, hunks, made_for)
    if patched.fuzzy:
        raise PatchError("the lines around it have changed")
    return patched.content


def _likeliest_place(lines: list[bytes], hunk: Hunk) -> tuple[int, int, bool]:
    """Returns the rows that a hunk most likely replaces, and whether no other place is as likely.

    Each old line of the hunk votes for where it starts, and a rare line counts most.
    """
    old, rows = hunk.side(without=ADDED), defaultdict(list)
    for row, line in enumerate(lines):
        rows[line].append(row)
    votes: dict[int, float] = defaultdict(float, {min(hunk.old_start, len(lines)): 0})
    for index, line in enumerate(old):
        for row in rows[line]:
            votes[max(0, row - index)] += 1 / len(rows[line])
    start = max(votes, key=lambda row: (votes[row], -abs(row - hunk.old_start)))
    is_clear = list(votes.values()).count(votes[start]) == 1
    # Lines may have come or gone within it, so its ends are where its outer lines are.
    first = max(0, start - len(old) // 2)
    window = lines[first : start + len(old) * 3 // 2]
    blocks = SequenceMatcher(None, old, window, autojunk=False).get_matching_blocks()[:-1]
    if not blocks:
        return start, start + len(old), False
    top, bottom = blocks[0], blocks[-1]
    return max(0, first + top.b - top.a), first + bottom.b + len(old) - bottom.a, is_clear


def _fitted_hunk(diff: FileDiff, content: bytes, hunk: Hunk) -> bytes:
    lines = split_lines(content)
    start, end, is_clear = _likeliest_place(lines, hunk)
    try:
        return apply_without_fuzz(content, [hunk], diff.old_blob)
    except PatchError as error:
        if isinstance(error, UnclearPlace) or not is_clear:
            sides = (hunk.side(without=ADDED), hunk.side(without=REMOVED), lines[start:end])
            return b"".join([*lines[:start], release_conflict(*map(b"".join, sides)), *lines[end:]])
    before, after = (
        b"".join([*lines[:start], *hunk.side(without=mark), *lines[end:]])
        for mark in (ADDED, REMOVED)
    )
    return merge_file(diff.path, before, after, content).content


def apply_with_markers(content: bytes, diff: FileDiff) -> bytes:
    try:
        return apply_without_fuzz(content, diff.hunks, diff.old_blob)
    except PatchError:
        # From the end, so that each hunk's line numbers still hold.
        for hunk in reversed(diff.hunks):
            content = _fitted_hunk(diff, content, hunk)
        return content


def unapplied(content: bytes, diff: FileDiff) -> bytes:
    """Takes a diff back out of the content that it gave. Raises PatchError if that needs fuzz."""
    return apply_without_fuzz(content, [hunk.reversed() for hunk in diff.hunks], diff.new_blob)
