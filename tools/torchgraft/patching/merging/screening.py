"""Accepts the plain cases among clean merges by lines, without building a syntax tree.

It asks what `checks` asks. Whatever it doubts is left to that module, which decides.
"""

import re
from collections import Counter
from collections.abc import Sequence

from torchgraft.source.scopes import undefined_names

Sections = Counter[tuple[bytes, bytes]]
# A definition with the decorators above it, or the opening of an entry such as `OpInfo("sum",`.
_OPENING = re.compile(
    rb"""(?m)^(?:( *)@.*\n(?:\1[ @#)].*\n|[ \t\r]*\n)*?)?( *)(?:(?:async )?def|class) (\w+)"""
    rb"""|^( {4}| {8})[A-Za-z]\w*\(\s*["']([\w.]+)["'],"""
)
_AT_THE_MARGIN = re.compile(rb"\w+(?= *[:=])")
_ASSIGNMENT = re.compile(rb"(\w+) *=[^=]")


def _sections(source: bytes) -> Sections:
    """Returns the text from each opening to the next, under the dotted name of what it opens."""
    found: Sections = Counter()
    stack: list[tuple[int, bytes]] = []
    name, start = b"", 0
    for match in _OPENING.finditer(source):
        found[name, source[start : match.start()]] += 1
        depth = len(match[2] if match[3] else match[4])
        stack = [*(each for each in stack if each[0] < depth), (depth, match[3] or match[5])]
        name, start = b".".join(part for _, part in stack), match.start()
    found[name, source[start:]] += 1
    return found


def _changed_lines(before: Sections, after: Sections) -> list[Sections]:
    removed, added = (
        Counter(
            (name, line)
            for name, text in side.elements()
            for line in text.splitlines()
            if line.strip()
        )
        for side in (before - after, after - before)
    )
    return [removed - added, added - removed]


def _are_related(edited: bytes, changed: bytes, gone: set[bytes]) -> bool:
    """Tells whether two changes are in one function, or in a class's set-up and a member that it lost."""
    ours, theirs = edited.split(b"."), changed.split(b".")
    depth = 1 if ours[0][:1].islower() or ours[0][:1] == b"_" else 2  # a function, or a method
    holds_for_class = not any(name.startswith(b"test") for name in ours)
    return ours[:depth] == theirs[:depth] or (holds_for_class and changed in gone)


def _overlap(ours: Sequence[Sections], theirs: Sequence[Sections], gone: set[bytes]) -> bool:
    """Tells whether both sides have changed one definition, or set one name outside of any."""
    edited, changed = (
        {name for lines in side for name, _ in lines} - {b""} for side in (ours, theirs)
    )
    by_top: dict[bytes, list[bytes]] = {}
    for name in changed:
        by_top.setdefault(name.partition(b".")[0], []).append(name)
    for name in edited:
        if any(
            _are_related(name, other, gone) for other in by_top.get(name.partition(b".")[0], ())
        ):
            return True
    mine, new = (
        {match[0] for _, line in side[1] if (match := _AT_THE_MARGIN.match(line))}
        for side in (ours, theirs)
    )
    return not mine.isdisjoint(new)


def has_same_changes(base: bytes, edited: bytes, target: bytes, merged: bytes) -> bool:
    """Tells whether the merge changes the target's definitions just as the edit changed the base's."""
    old, mine, new, result = map(_sections, (base, edited, target, merged))
    return _changed_lines(old, mine) == _changed_lines(new, result)


def is_plainly_sound(base: bytes, edited: bytes, target: bytes, merged: bytes) -> bool:
    old, mine, new, result = map(_sections, (base, edited, target, merged))
    meant = _changed_lines(old, mine)
    gone = {name for name, _ in old} - {name for name, _ in new}
    if meant != _changed_lines(new, result) or _overlap(meant, _changed_lines(old, new), gone):
        return False
    overrides = {match[1] for _, line in meant[1] if (match := _ASSIGNMENT.match(line))}
    for name in overrides:
        imports = re.compile(rb"(?m)^(?:from .*\b%b\b| +%b,?\r?$)" % (name, name))
        if imports.findall(base) != imports.findall(target):
            return False
    try:
        names = undefined_names(merged)
        return not (names and names - undefined_names(target))
    except SyntaxError:
        return False
