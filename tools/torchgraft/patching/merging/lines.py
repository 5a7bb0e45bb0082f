"""Merges by lines, through git, and marks what conflicts."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.git import run_git
from torchgraft.patching.diffs.model import with_line_end

_EDITED, _BASE, _TARGET = "the patch", "the old release", "the new release"
_CONFLICT = re.compile(
    rb"(?ms)^<{7} the patch[^\n]*\n(.*?)^\|{7} the old release[^\n]*\n(.*?)"
    rb"^={7}\r?\n(.*?)^>{7} the new release[^\n]*\n"
)
_MARKER = re.compile(
    rb"(?m)^(<{7} (the patch|one side)|\|{7} (the old release|what both started from)"
    rb"|>{7} (the new release|the other side))"
)


def has_markers(content: bytes) -> bool:
    return bool(_MARKER.search(content))


def conflict_sides(content: bytes) -> list[tuple[bytes, bytes, bytes]]:
    return _CONFLICT.findall(content)


def with_target_side(content: bytes) -> bytes:
    return _CONFLICT.sub(lambda conflict: conflict[3], content)


def without_conflicts(content: bytes) -> bytes:
    return _CONFLICT.sub(b"", content)


def _lines_missing(lines: list[bytes], others: list[bytes]) -> int:
    return len([line for line in lines if line not in others])


def _describe_change(before: bytes, after: bytes) -> str:
    old, new = before.splitlines(), after.splitlines()
    parts = []
    for verb, count in (("removes", _lines_missing(old, new)), ("adds", _lines_missing(new, old))):
        if count:
            parts.append(f"{verb} 1 line" if count == 1 else f"{verb} {count} lines")
    return " and ".join(parts) or ("reorders these lines" if old != new else "keeps this")


def _between_markers(base: bytes, edited: bytes, target: bytes, names: tuple[str, ...]) -> bytes:
    parts = (
        f"<<<<<<< {names[0]} {_describe_change(base, edited)}\n".encode(),
        with_line_end(edited),
        f"||||||| {names[1]}\n".encode(),
        with_line_end(base),
        b"=======\n",
        with_line_end(target),
        f">>>>>>> {names[2]} {_describe_change(base, target)}\n".encode(),
    )
    return b"".join(parts)


def release_conflict(base: bytes, edited: bytes, target: bytes) -> bytes:
    """Writes a conflict between the patch and the new release. Each marker says what that side did."""
    return _between_markers(base, edited, target, (_EDITED, _BASE, _TARGET))


def team_conflict(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Writes a conflict between the work of two people on one release."""
    names = ("one side", "what both started from", "the other side")
    return _between_markers(base, ours, theirs, names)


def describe_conflict(sides: tuple[bytes, bytes, bytes]) -> str:
    edited, base, target = sides
    return f"{_EDITED} {_describe_change(base, edited)}; {_TARGET} {_describe_change(base, target)}"


def trivial_merge(base: bytes, edited: bytes, target: bytes) -> bytes | None:
    """Returns the result, if at most one side changed anything."""
    if edited in (base, target):
        return target
    return edited if base == target else None


def merge_lines(
    base: bytes,
    edited: bytes,
    target: bytes,
    show: Callable[[bytes, bytes, bytes], bytes] = release_conflict,
) -> tuple[bytes, bool]:
    """Returns the merged text, and whether git found no conflict. `show` writes each conflict."""
    if (plain := trivial_merge(base, edited, target)) is not None:
        return plain, True
    if b"\0" in base + edited + target:
        return show(base, edited, target), False
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in (("edited", edited), ("base", base), ("target", target)):
            Path(scratch, name).write_bytes(content)
        labels = [word for label in (_EDITED, _BASE, _TARGET) for word in ("-L", label)]
        arguments = ("merge-file", "-p", "--diff3", *labels, "edited", "base", "target")
        status, output, errors = run_git(Path(scratch), *arguments, user_config=False)
    if not 0 <= status < 128:
        raise TorchgraftError(f"git merge-file failed: {errors}")
    if not status:
        return output, True
    return _CONFLICT.sub(lambda sides: show(sides[2], sides[1], sides[3]), output), False
