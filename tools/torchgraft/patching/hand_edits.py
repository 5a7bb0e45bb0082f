"""Stores a file's hand edits as a series of diffs over the rules' output, each with its reason."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.header import joined_items
from torchgraft.patching.diffs.model import Change, FileDiff, PatchError
from torchgraft.patching.diffs.reader import parse_patch, patch_bytes
from torchgraft.patching.diffs.writer import change_diffs
from torchgraft.patching.fitting import unapplied
from torchgraft.patching.git_conflicts import Version, fold_versions, versions_of
from torchgraft.patching.merging.merge import Merged
from torchgraft.workspace.atomic import write_file

EDITS_VERSION = 1
_SUFFIX = ".edit"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?# torchgraft hand edits, format (\d+)\r?\n")
_REASON = re.compile(rb"(?m)^# reason: ?(.*?)\r?\n")


@dataclass(frozen=True)
class History:
    """A file's content after the rules, and after each hand edit."""

    states: list[bytes]
    reasons: list[str]

    @property
    def final(self) -> bytes:
        return self.states[-1]

    def then(self, content: bytes, reason: str) -> "History":
        """Adds an edit. One that goes back to an earlier state withdraws the edits since."""
        if content in self.states:
            kept = self.states.index(content)
            return History(self.states[: kept + 1], self.reasons[:kept])
        return History([*self.states, content], [*self.reasons, reason])


class EditConflict(Exception):
    """An error that keeps a hand edit from being stored or applied."""

    def __init__(self, cause: str, marked: bytes | None = None) -> None:
        super().__init__(cause)
        self.marked = marked  # the file with conflict markers, if there is one to show


def edits_path(folder: Path, path: str) -> Path:
    return folder / (path + _SUFFIX)


def edited_paths(folder: Path) -> list[str]:
    found = (file.relative_to(folder).as_posix() for file in folder.rglob(f"*{_SUFFIX}"))
    return sorted(name.removesuffix(_SUFFIX) for name in found)


def _format_line() -> bytes:
    return f"# torchgraft hand edits, format {EDITS_VERSION}\n".encode()


def _parts(data: bytes) -> list[tuple[bytes, bytes]]:
    """Returns the reason and the diff of each edit."""
    first = _FIRST_LINE.match(data)
    top, *rest = _REASON.split(data)
    if not first or top[first.end() :].strip():
        raise PatchError("it must open with its format line, and each edit with `# reason:`")
    if int(first[1]) > EDITS_VERSION:
        raise PatchError(
            f"this is version {int(first[1])} of the hand edits format, and this torchgraft "
            f"knows versions up to {EDITS_VERSION}. Upgrade torchgraft"
        )
    return list(zip(rest[::2], rest[1::2], strict=True))


def _joined_edits(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Merges two files of edits. Each edit names the state that it starts from, so none clashes."""
    old, first, second = (_parts(data) if data else [] for data in (base, ours, theirs))
    if old[:1] != second[:1] and old[:1] == first[:1]:
        first, second = second, first  # the file must open with an edit of the rules' output
    parts = joined_items(old, first, second)
    return _format_line() + b"".join(b"# reason: %b\n%b" % part for part in parts)


def unmarked_edits(version: Version) -> bytes:
    return fold_versions(version, bytes, _joined_edits)


def stored_edits(folder: Path, path: str) -> list[tuple[str, FileDiff]]:
    """Returns a file's edits with their reasons: those of both sides, if git has left a conflict."""
    if not (file := edits_path(folder, path)).is_file():
        return []
    try:
        data = unmarked_edits(versions_of(file, patch_bytes(file)))
        return [
            (why.decode(errors="replace"), d)
            for why, text in _parts(data)
            for d in parse_patch(text).files
        ]
    except PatchError as error:
        raise TorchgraftError(f"{file}: {error}.") from error


def write_edits(folder: Path, path: str, history: History) -> bool:
    """Stores a file's edits, and returns whether anything changed."""
    file = edits_path(folder, path)
    if not history.reasons:
        was_there = file.exists()
        file.unlink(missing_ok=True)
        return was_there
    parts = [_format_line()]
    diffs = change_diffs([Change(path, path, *states) for states in pairwise(history.states)])
    for reason, diff in zip(history.reasons, diffs, strict=True):
        parts += [f"# reason: {' '.join(reason.split())}\n".encode(errors="replace"), diff]
    return write_file(file, b"".join(parts))


def recorded_history(
    edits: Sequence[tuple[str, FileDiff]], patched: bytes | None
) -> History | None:
    """Recovers the rules' old output, by taking the edits back out of the patched file."""
    states = [patched] if patched is not None else []
    try:
        for _, diff in reversed(edits) if states else ():
            states.insert(0, unapplied(states[0], diff))
    except PatchError:
        return None
    return History(states, [reason for reason, _ in edits]) if states else None


def rebased(
    path: str, old: History, base: bytes, merge: Callable[[str, bytes, bytes, bytes], Merged]
) -> History:
    """Carries the edits to another base. One that has nothing left to do is dropped."""
    history = History([base], [])
    for reason, (before, after) in zip(old.reasons, pairwise(old.states), strict=True):
        merged = merge(path, before, after, history.final)
        if merged.conflicts:
            whole = merge(path, old.states[0], old.final, base)
            if not whole.conflicts:
                return History([base], []).then(whole.content, "; ".join(old.reasons))
            cause = f"the hand edit {reason!r} conflicts: {merged.conflicts[0]}"
            raise EditConflict(cause, whole.content)
        history = history.then(merged.content, reason)
    return history
